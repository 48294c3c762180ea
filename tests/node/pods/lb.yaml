# Like k3s's klipper-lb: a container for each port forwards it to the service, with rules in the pod's
# own, empty network namespace. NET_ADMIN comes on top of the runtime's default capabilities.
apiVersion: v1
kind: Pod
metadata: {name: lb}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  securityContext:
    sysctls: [{name: net.ipv4.ip_forward, value: "1"}]
  containers:
    - name: first
      image: registry.example/iptables-shim:shell
      command: &forward
        - sh
        - -ec
        - |
          iptables -w -I FORWARD -p tcp --dport 80 -j ACCEPT
          iptables -w -t nat -I PREROUTING -p tcp --dport "$PORT" -j DNAT --to 10.96.0.80:80
          iptables -w -t nat -I POSTROUTING -d 10.96.0.80 -p tcp -j MASQUERADE
          iptables --version
          exec sleep inf
      env: [{name: PORT, value: "8081"}]
      ports: [{containerPort: 8081, hostPort: 8081}]
      securityContext:
        capabilities: {add: [NET_ADMIN]}
    - name: second
      image: registry.example/iptables-shim:shell
      command: *forward
      env: [{name: PORT, value: "8082"}]
      ports: [{containerPort: 8082, hostPort: 8082}]
      securityContext:
        capabilities: {add: [NET_ADMIN]}
