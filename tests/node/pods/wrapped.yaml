# Three pods of somebody else's, whose image holds no shim. Each ends on SIGTERM, so that a case can restart it.
# This one links iptables to the backend in WRONG, and opens a port of the node for its own server.
apiVersion: v1
kind: Pod
metadata:
  name: stray
  labels: {group: wrapped}
spec:
  hostNetwork: true
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: registry.example/iptables-shim:absent
      command:
        - sh
        - -ec
        - |
          ln -sf "xtables-$WRONG-multi" /usr/sbin/iptables
          iptables -w -I INPUT -p tcp --dport 8086 -j ACCEPT
          echo web >/run/index.html
          trap exit TERM
          httpd -f -p 8086 -h /run & wait
      securityContext:
        capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
---
# As k3s generates for klipper-lb: NET_ADMIN alone, with which the backend that it links cannot work.
apiVersion: v1
kind: Pod
metadata:
  name: klipper
  labels: {group: wrapped}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    sysctls: [{name: net.ipv4.ip_forward, value: "1"}]
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: app
      image: registry.example/iptables-shim:absent
      command:
        - sh
        - -c
        - |
          ln -sf xtables-legacy-multi /usr/sbin/iptables
          iptables -w -t nat -I PREROUTING -p tcp --dport 8087 -j DNAT --to 10.96.0.80:80
          iptables -w -t nat -I POSTROUTING -d 10.96.0.80 -p tcp -j MASQUERADE
          trap exit TERM
          sleep inf & wait
      ports: [{containerPort: 8087, hostPort: 8087}]
      securityContext:
        capabilities: {drop: [ALL], add: [NET_ADMIN]}
---
apiVersion: v1
kind: Pod
metadata:
  name: ordinary
  labels: {group: wrapped}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: registry.example/iptables-shim:absent
      command: [sh, -c, "trap exit TERM; sleep inf & wait"]
