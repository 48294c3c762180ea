# Runs doctor on every node. A node with a failure shows as a pod that is not ready, and
# `kubectl describe pod` has doctor's report. The pod's log has watch's events.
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
            # Only `version-skew` and the host's link need this. Drop it with the variable above.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
      containers:
        - name: doctor
          image: *image
          command: [iptables-shim, watch]
          readinessProbe:
            exec:
              command: [iptables-shim, doctor]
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
        - name: host
          hostPath: {path: /, type: Directory}
