apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# The guest has no systemd, no resolver and no registry to pull a collected image from.
cgroupDriver: cgroupfs
resolvConf: ""
imageGCHighThresholdPercent: 100
# Only the test's own network namespace can reach the guest.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# For the load balancer pods, as k3s allows it.
allowedUnsafeSysctls: [net.ipv4.ip_forward]
# Emulation on a busy machine is slow.
runtimeRequestTimeout: 10m
