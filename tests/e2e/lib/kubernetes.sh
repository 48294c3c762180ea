# shellcheck shell=bash
# A one-node, dual-stack cluster of real etcd, kube-apiserver and kube-proxy. There is no kubelet, which
# would change the machine's cgroups and sysctls: kubelet_chains and pods.sh stand in for it.
. tests/lib/control-plane.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/pods.sh

SERVICES_IPV4=10.96.0.0/16
SERVICES_IPV6=fd00:96::/112
# A short sync period, since it is also how long kube-proxy takes to notice a flush.
KUBE_PROXY_FLAGS=(
    --proxy-mode=iptables --hostname-override=node "--cluster-cidr=$POD_RANGES" --iptables-sync-period=2s
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
    --oom-score-adj=0 --iptables-localhost-nodeports=false
)

need_kubernetes() {
    need_pods
    need_kubernetes_programs etcd kube-apiserver kube-proxy kubectl
}

# make_node BACKEND: a host that forwards, with kubelet's chains in BACKEND.
make_node() {
    make_host "$1"
    kubelet_chains "$1"
    enable_forwarding
    ip route add $SERVICES_IPV4 dev eth0
    ip route add $SERVICES_IPV6 dev eth0
}

# Starts etcd and kube-apiserver on loopback, registers the node, and sets KUBECONFIG.
start_cluster() {
    start_api_server 127.0.0.1 --advertise-address="$HOST_IPV4" \
        --service-cluster-ip-range=$SERVICES_IPV4,$SERVICES_IPV6
    kubectl create --validate=false -f - <<END
apiVersion: v1
kind: Node
metadata: {name: node}
status:
  addresses: [{type: InternalIP, address: "$HOST_IPV4"}, {type: InternalIP, address: "$HOST_IPV6"}]
END
}

# A cluster whose service `web` leads to the pod `server`, and does not yet answer the pod `client`.
make_unproxied_service() {
    start_cluster
    make_pod client
    make_pod server
    serve server
    set_service web server
    not answers server client "$(cluster_ip web 4)"
}

# start_kube_proxy writable|read-only: in a fresh container. `stop_daemon kube-proxy` ends it.
start_kube_proxy() {
    start_daemon kube-proxy tests/e2e/lib/container "$1" \
        kube-proxy --kubeconfig="$KUBECONFIG" "${KUBE_PROXY_FLAGS[@]}"
}

# set_service NAME POD: makes a dual-stack service whose port 80 leads to POD, or moves it there.
set_service() {
    kubectl apply --validate=false -f - <<END
apiVersion: v1
kind: Service
metadata: {name: $1}
spec: {ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv4, IPv6], ports: [{port: 80}]}
$(endpoint_slice "$1" "$2" 4)
$(endpoint_slice "$1" "$2" 6)
END
}

# endpoint_slice SERVICE POD 4|6
endpoint_slice() {
    cat <<END
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: $1-ipv$3, labels: {kubernetes.io/service-name: $1}}
addressType: IPv$3
ports: [{name: "", port: $POD_PORT}]
endpoints: [{addresses: ["$(pod_address "$2" "$3")"], nodeName: node}]
END
}

# cluster_ip SERVICE 4|6
cluster_ip() { kubectl get service "$1" -o "jsonpath={.spec.clusterIPs[$(($2 == 6))]}"; }
