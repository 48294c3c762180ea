# kube-proxy on the shim, with a read-only root and no volume for the shim's cache.
apiVersion: v1
kind: Pod
metadata: {name: kube-proxy}
spec:
  hostNetwork: true
  automountServiceAccountToken: false
  containers:
    - name: kube-proxy
      image: registry.example/iptables-shim:shell
      command:
        - /opt/kubernetes/kube-proxy
        - --kubeconfig=/kubeconfig
        - --proxy-mode=iptables
        - --cluster-cidr=10.244.0.0/24
        - --conntrack-max-per-core=0
        # This is also how long it takes to notice a flush.
        - --iptables-sync-period=10s
      securityContext: {privileged: true, readOnlyRootFilesystem: true}
      volumeMounts:
        - {name: program, mountPath: /opt/kubernetes, readOnly: true}
        - {name: kubeconfig, mountPath: /kubeconfig, readOnly: true}
        - {name: lock, mountPath: /run/xtables.lock}
  volumes:
    - {name: program, hostPath: {path: /opt/kubernetes}}
    - {name: kubeconfig, hostPath: {path: /etc/kubernetes/kubeconfig}}
    - {name: lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
