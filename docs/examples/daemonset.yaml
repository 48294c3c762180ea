# Runs doctor on every node. A node with a failure, or with rules in the wrong backend, shows as a pod
# that is not ready, and `kubectl describe pod` has doctor's report. The pod's log has watch's events.
# The pod cannot see other containers: `iptables-shim containers` on that node names the writer.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: iptables-doctor
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: iptables-doctor}
  updateStrategy:
    # A pod is unready because of its node, which must not hold up an update.
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: iptables-doctor}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      initContainers:
        # One call in proxy mode records kubelet's backend, which the `flushed` check needs.
        - name: remember
          # Your build of the Dockerfile's `minimal` target.
          image: &image registry.example/iptables-shim:minimal
          command: [iptables, --version]
          securityContext: &security
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
          env: &env
            - {name: IPTABLES_SHIM_HOST_ROOT, value: /host}
          volumeMounts: &mounts
            - {name: cache, mountPath: /run/iptables-shim}
            - {name: lock, mountPath: /run/xtables.lock}
            - {name: lock, mountPath: /host/run/xtables.lock, readOnly: true}
            # The host's own iptables: its link and its version.
            - {name: sbin, mountPath: /host/usr/sbin, readOnly: true}
            - {name: bin, mountPath: /host/usr/bin, readOnly: true}
            - {name: alternatives, mountPath: /host/etc/alternatives, readOnly: true}
            # For the checks `kernel` and `flushed`.
            - {name: modules, mountPath: /host/lib/modules, readOnly: true}
            - {name: cni, mountPath: /host/var/lib/cni, readOnly: true}
            # Where Docker runs, add /etc/docker. Where firewalld does, add /etc/firewalld and
            # /etc/os-release. Where flannel does, add /run/flannel. doctor says what it lacked.
      containers:
        - name: doctor
          image: *image
          command: [iptables-shim, watch]
          readinessProbe:
            exec:
              command: [iptables-shim, doctor, --strict=split-rules]
            periodSeconds: 60
            timeoutSeconds: 50
            failureThreshold: 1
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext: *security
          env: *env
          volumeMounts: *mounts
      volumes:
        - name: cache
          hostPath: {path: /run/iptables-shim, type: DirectoryOrCreate}
        - name: lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
        - name: sbin
          hostPath: {path: /usr/sbin, type: Directory}
        - name: bin
          hostPath: {path: /usr/bin, type: Directory}
        # Remove this volume and its mount where /etc is read-only.
        - name: alternatives
          hostPath: {path: /etc/alternatives, type: DirectoryOrCreate}
        - name: modules
          hostPath: {path: /lib/modules, type: Directory}
        - name: cni
          hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}
