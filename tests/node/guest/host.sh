# shellcheck shell=bash
# What a case can do on the node, through `on_node`.

. tests/lib/recipes.sh

# On a k3s node the tests' own calls find the real binaries here.
PATH=$PATH:/opt/k3s
readonly K3S_DATA_DIR=/var/lib/elsewhere

# install_iptables BACKEND: the host's own iptables, as Debian's alternatives make it.
install_iptables() {
    local name
    for name in "${NAMES[@]}"; do
        ln -s "/usr/sbin/${name/tables/tables-$1}" "/etc/alternatives/$name"
        ln -s "/etc/alternatives/$name" "/usr/sbin/$name"
    done
}

# make_k3s_host DETECTED: a host without iptables, on which k3s has the recipe and has never started.
make_k3s_host() {
    : >/run/throwaway-host
    install_k3s "$1"
    remove_hosts_iptables
    apply_k3s_recipe /opt/shim/iptables-shim
    echo "data-dir: $K3S_DATA_DIR" >/etc/rancher/k3s/config.yaml
}

# as_service COMMAND...: on a k3s host, with the environment that the recipe and k3s give it.
as_service() { if [ -e "$K3S_DROP_IN" ]; then k3s_service -- "$@"; else "$@"; fi; }

# with_k3s_variables COMMAND...: as from a shell in which the recipe's variables are set.
with_k3s_variables() {
    local variables
    mapfile -t variables < <(sed -n 's/^Environment=//p' "$K3S_DROP_IN")
    env "${variables[@]}" "$@"
}

start_containerd() {
    as_service setsid --fork containerd &>/var/log/containerd.log
    wait_until 120 test -S /run/containerd/containerd.sock
    ctr --timeout 0 --connect-timeout 2m --namespace k8s.io images import /images.tar
}

# Containers keep running meanwhile.
restart_containerd() {
    signal TERM containerd
    wait_until 120 not pidof containerd
    as_service setsid --fork containerd &>>/var/log/containerd.log
    wait_until 120 ctr --connect-timeout 10s version
}

# start_kubelet KUBECONFIG_TEXT
start_kubelet() {
    echo "$1" >/etc/kubernetes/kubeconfig
    as_service setsid --fork /opt/kubernetes/kubelet --config=/etc/kubernetes/kubelet.yaml \
        --kubeconfig=/etc/kubernetes/kubeconfig --node-ip="${node_address:?}" &>/var/log/kubelet.log
}

# signal SIGNAL PROGRAM...: each must be running.
signal() {
    local program
    for program in "${@:2}"; do kill "-$1" "$(pidof "$program")"; done
}

# crictl stopp SANDBOX: Debian 12 has no crictl, so this sends containerd the same CRI request.
crictl() {
    local headers
    [[ $# -eq 2 && $1 == stopp && ${#2} -eq 64 ]] || fail "the stand-in for crictl cannot do '$*'"
    # An uncompressed gRPC message of 66 bytes, whose field 1 is the 64 bytes of the id.
    headers=$(printf '\0\0\0\0\x42\x0a\x40%s' "$2" |
        curl --silent --show-error --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock \
            --header 'content-type: application/grpc' --header 'te: trailers' --data-binary @- \
            --dump-header - --output /dev/null http://localhost/runtime.v1.RuntimeService/StopPodSandbox)
    grep ^grpc- <<<"$headers"
    [[ $headers == *'grpc-status: 0'* ]]
}

# flush BACKEND: deletes every rule and chain, as a firewall reload does.
flush() {
    local tool table
    for tool in iptables ip6tables; do
        for table in mangle filter nat; do
            real "$1" $tool --wait -t $table -F
            real "$1" $tool --wait -t $table -X
        done
    done
}

# has_kubelet_chains BACKEND: kubelet has made its chains in both families, down to its last rule.
has_kubelet_chains() {
    local rules
    rules=$(rules_in "$1")
    [ "$(grep -cx -- '-N KUBE-IPTABLES-HINT' <<<"$rules")" -eq 2 ] && grep -q -- '^-A KUBE-FIREWALL' <<<"$rules"
}

# stray_rules BACKEND -A|-D: adds or deletes rules that match no traffic.
stray_rules() { real "$1" iptables --wait "$2" INPUT -s 198.51.100.1,198.51.100.2,198.51.100.3 -j ACCEPT; }

# expect_never_loaded BACKEND: so nothing has written to it, or has even listed its rules.
expect_never_loaded() {
    local modules='nf_tables'
    [ "$1" = nft ] || modules='ip6?table_[a-z]+'
    expect_equal "the loaded modules of $1" "" "$(grep -oE "^$modules " /proc/modules || true)"
}
