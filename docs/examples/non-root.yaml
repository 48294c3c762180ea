# A pod that changes its node's rules without being root, from a shell, with a read-only root and
# `allowPrivilegeEscalation: false`.
#
# Kubernetes gives added capabilities only to a container's first program, and for a user other than
# root only if that file has them too. They are lost at the next exec, and with privilege escalation
# forbidden no file capability brings them back. So `setcap` on the shim does not help a script.
#
# Here the first program is a copy of util-linux's setpriv. It makes the capabilities ambient, so
# everything that it starts inherits them. Add this to an image that has the shim, setpriv and setcap
# (Debian's libcap2-bin), and put no file capability on the shim or on iptables:
#
#   RUN cp /usr/bin/setpriv /usr/local/bin/ && setcap cap_net_admin,cap_net_raw,cap_dac_override+p /usr/local/bin/setpriv
#
# NET_RAW and DAC_OVERRIDE are for legacy nodes. There the lock file has mode 0600 and the list of
# tables 0440, and both are root's. DAC_OVERRIDE also opens every other file that the pod mounts, so
# mount no more than it needs.
#
# A probe or `kubectl exec` does not inherit from the first program. Start it with the same `command`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: iptables-non-root
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: iptables-non-root}
  template:
    metadata:
      labels: {app.kubernetes.io/name: iptables-non-root}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      containers:
        - name: agent
          # Your image, with the RUN line above.
          image: registry.example/iptables-shim:non-root
          command:
            - /usr/local/bin/setpriv
            - --inh-caps=+net_admin,+net_raw,+dac_override
            - --ambient-caps=+net_admin,+net_raw,+dac_override
            - --
          # Your program. This one lists the node's rules, and waits.
          args: [sh, -ec, "iptables --version; iptables --wait -S; iptables-save; exec sleep inf"]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW, DAC_OVERRIDE]}
          volumeMounts:
            - {name: lock, mountPath: /run/xtables.lock}
      volumes:
        - name: lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
