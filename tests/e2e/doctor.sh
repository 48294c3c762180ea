# shellcheck shell=bash
# With real traffic: a fault breaks it, doctor names the fault, and the printed fix fixes it.
. tests/e2e/lib/kubernetes.sh
. tests/e2e/lib/firewalld.sh
. tests/e2e/lib/doctor.sh

prepare() {
    need_kubernetes
    need_firewalld
    need_firewalld_2
    need sysctl:procps
    unpack_debs prometheus prometheus
}

# bridge_netfilter BACKEND: the server's reply crosses the bridge without being translated back.
bridge_netfilter() {
    local family
    make_node "$1"
    sysctl -w net.bridge.bridge-nf-call-ip{,6}tables=0
    start_cluster
    make_bridge_pod client
    make_bridge_pod server
    serve server
    set_service web server
    start_kube_proxy writable
    for family in 4 6; do
        wait_until 30 answers server host "$(cluster_ip web $family)"
        not answers server client "$(cluster_ip web $family)"
    done

    fix bridge-netfilter fail
    for family in 4 6; do wait_until 10 answers server client "$(cluster_ip web $family)"; done
    # The server reaches itself through its service only once its port is in hairpin mode.
    not answers server server "$(cluster_ip web 4)"
    expect_contains forward-path hairpin "$(check forward-path summary)"
    bridge link set dev veth-server hairpin on
    wait_until 10 answers server server "$(cluster_ip web 4)"
    # A node that works has nothing left to report.
    expect_equal problems "" "$("$SHIM" doctor | grep -vE '^(ok|skip|backend|walked) ')"
}

# kube_proxys_services MODE: doctor reads the real rules of that mode, and follows a node port.
kube_proxys_services() {
    local family port coverage
    make_node nft
    sysctl -w net.bridge.bridge-nf-call-ip{,6}tables=1
    ip netns add visitor
    ip link set nowhere netns visitor
    printf '%s\n' 'link set nowhere up' 'address add 192.0.2.1/24 dev nowhere' | ip -n visitor -batch -
    ip route add default via 192.0.2.1
    start_cluster
    make_bridge_pod client
    make_bridge_pod server
    bridge link set dev veth-server hairpin on
    serve server
    set_service web server
    kubectl patch service web --patch '{"spec": {"type": "NodePort", "externalTrafficPolicy": "Local"}}'
    port=$(kubectl get service web -o 'jsonpath={.spec.ports[0].nodePort}')
    KUBE_PROXY_FLAGS+=("--proxy-mode=$1")
    start_kube_proxy writable
    for family in 4 6; do wait_until 30 answers server client "$(cluster_ip web $family)"; done
    wait_until 10 answers server visitor "$HOST_IPV4" "$port"
    "$SHIM" doctor --strict
    # `web` counts once for each family. The API's own service has no endpoint here.
    coverage=$("$SHIM" doctor --format json | jq -c '.coverage | [.pods, .services, .endpoints, .node_ports]')
    expect_equal "pods, services, endpoints and node ports" "[2,2,2,1]" "$coverage"

    iptables -A FORWARD -s "${POD_RANGES%,*}" -j ACCEPT
    iptables -P FORWARD DROP
    not answers server visitor "$HOST_IPV4" "$port"
    expect_contains forward-path "node port $port/tcp" "$(check forward-path summary)"
    iptables -P FORWARD ACCEPT

    iptables -t raw -A PREROUTING -d "$(cluster_ip web 4)" -j NOTRACK
    not answers server client "$(cluster_ip web 4)"
    expect_contains forward-path "rule 1 of PREROUTING in ip raw" "$(check forward-path summary)"
}

# A client on the pod bridge and a server beyond it, where only IPv4 gets through.
expect_ipv6_is_named() {
    wait_until 10 answers server client "$(pod_address server 4)" "$POD_PORT"
    wait_until 10 answers server host "$(pod_address server 6)" "$POD_PORT"
    not answers server client "$(pod_address server 6)" "$POD_PORT"
    expect_equal "forward-path and ipv6-parity" "fail warn" "$(check forward-path status) $(check ipv6-parity status)"
}

trust_the_pods() {
    local family
    follow_advice forward-path
    expect_equal forward-path ok "$(check forward-path status)"
    for family in 4 6; do wait_until 10 answers server client "$(pod_address server $family)" "$POD_PORT"; done
}

make_routed_pods() {
    make_node "$1"
    make_bridge_pod client
    make_pod server
    serve server
}

# ipv6_rejected BACKEND FIREWALLD_BACKEND: firewalld trusts the IPv4 pod range alone.
ipv6_rejected() {
    make_routed_pods "$1"
    start_firewalld "$2" "${POD_RANGES%,*}"
    kubelet_chains "$1"
    expect_ipv6_is_named
    trust_the_pods
}

# firewalld_rejects BACKEND FIREWALLD_BACKEND: nothing is trusted, until the advice is followed.
firewalld_rejects() {
    make_routed_pods "$1"
    start_firewalld "$2"
    kubelet_chains "$1"
    not answers server client "$(pod_address server 4)" "$POD_PORT"
    expect_equal "firewalld and forward-path" "warn fail" "$(check firewalld status) $(check forward-path status)"
    trust_the_pods
}

# firewalld_2 BACKEND: it rejects the pods until the advice is followed. After that there is nothing to warn
# of, since a reload leaves iptables alone, until there is a direct rule.
firewalld_2() {
    local family
    make_routed_pods "$1"
    FIREWALLD_2=1 start_firewalld nftables
    expect_equal "the version" 2. "$(firewall-cmd --version | cut -c 1-2)"
    not answers server client "$(pod_address server 4)" "$POD_PORT"
    trust_the_pods
    firewall-cmd --reload
    has_chain "$1" KUBE-IPTABLES-HINT
    for family in 4 6; do wait_until 10 answers server client "$(pod_address server $family)" "$POD_PORT"; done
    expect_equal firewalld ok "$(check firewalld status)"

    firewall-cmd --permanent --direct --add-rule ipv4 filter INPUT 0 -p udp --dport 9 -j DROP
    firewall-cmd --reload
    not has_chain "$1" KUBE-IPTABLES-HINT
    kubelet_chains "$1"
    expect_contains firewalld "each reload deletes" "$(check firewalld summary)"
}

# watch_sees_a_reload BACKEND FIREWALLD_BACKEND
watch_sees_a_reload() {
    make_host "$1"
    start_firewalld "$2"
    kubelet_chains "$1"
    link_names "$SHIM" /run/bin
    /run/bin/iptables --version
    start_daemon watch "$SHIM" watch --json --interval 0.2 -- touch "$WORK/command-ran"
    expect_equal flushed ok "$(check flushed status)"

    firewall-cmd --reload
    wait_until 10 test -e "$WORK/command-ran"
    expect_equal flushed fail "$(check flushed status)"
    kubelet_chains "$1"
    wait_until 10 grep -q restored "$LOGS/watch.log"
    expect_equal events "flushed $1 restored $1" "$(jq -r '.event, .backend' "$LOGS/watch.log" | xargs)"
}

manifests_are_accepted() {
    make_node nft
    start_cluster
    wait_until 10 kubectl get namespace kube-system
    kubectl create --validate=strict --warnings-as-errors -f docs/examples
    kubectl -n kube-system get configmap iptables-doctor-plugin -o json | jq -e '.data[] | fromjson | .rules[0].args == ["doctor"]'
}

metrics_are_accepted() {
    local promtool=$CACHE/debs/prometheus/usr/bin/promtool
    make_node legacy
    "$SHIM" doctor --format prometheus >"$WORK/metrics"
    grep -q '^iptables_shim_check' "$WORK/metrics"
    "$promtool" check metrics <"$WORK/metrics"
}

for backend in legacy nft; do
    add_case bridge_netfilter $backend
    add_case firewalld_2 $backend
done
for case in ipv6_rejected firewalld_rejects watch_sees_a_reload; do
    add_case $case legacy nftables
    add_case $case nft iptables
done
for mode in iptables nftables; do add_case kube_proxys_services $mode; done
add_case manifests_are_accepted
add_case metrics_are_accepted
