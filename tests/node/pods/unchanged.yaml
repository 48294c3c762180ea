# Somebody else's image, which holds no shim. Its entry script links iptables to the backend in WRONG, and
# then forwards a port of the node to TARGET. The case sets both, and adds what `mounts` prints.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unchanged
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: unchanged}
  template:
    metadata:
      labels: {app.kubernetes.io/name: unchanged}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      containers:
        - name: app
          image: registry.example/iptables-shim:absent
          command:
            - sh
            - -ec
            - |
              ln -sf "iptables-$WRONG" /usr/sbin/iptables
              iptables -w -t nat -A PREROUTING -p tcp --dport 8085 -j DNAT --to "$TARGET"
              exec sleep inf
          securityContext:
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
