# Answers "web" on its hostPort, and through its service.
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels: {app: web}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: registry.example/iptables-shim:shell
      command: [sh, -ec, "echo web >/run/index.html; exec httpd -f -p 8080 -h /run"]
      ports: [{containerPort: 8080, hostPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  clusterIP: 10.96.0.80
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
