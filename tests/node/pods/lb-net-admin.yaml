# As lb.yaml, but with NET_ADMIN alone. Without NET_RAW, iptables-legacy cannot work.
apiVersion: v1
kind: Pod
metadata: {name: lb-net-admin}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  securityContext:
    sysctls: [{name: net.ipv4.ip_forward, value: "1"}]
  containers:
    - name: first
      image: registry.example/iptables-shim:shell
      command:
        - sh
        - -ec
        - |
          iptables -w -I FORWARD -p tcp --dport 80 -j ACCEPT
          iptables -w -t nat -I PREROUTING -p tcp --dport "$PORT" -j DNAT --to 10.96.0.80:80
          iptables -w -t nat -I POSTROUTING -d 10.96.0.80 -p tcp -j MASQUERADE
          iptables --version
          exec sleep inf
      env: [{name: PORT, value: "8083"}]
      ports: [{containerPort: 8083, hostPort: 8083}]
      securityContext:
        capabilities: {drop: [ALL], add: [NET_ADMIN]}
