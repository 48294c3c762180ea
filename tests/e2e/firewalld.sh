# shellcheck shell=bash
# Real firewalld deletes every Kubernetes chain when it reloads, kubelet's hint among them. kube-proxy
# must put its rules back in the same backend. It never deletes its own chains, so an untouched other
# backend shows that none was ever there.
. tests/e2e/lib/kubernetes.sh
. tests/e2e/lib/firewalld.sh
. tests/e2e/lib/strays.sh

prepare() {
    need_kubernetes
    need_firewalld
}

# serve_behind_firewalld BACKEND FIREWALLD_BACKEND IMAGE: the service web leads to the pod `first`.
serve_behind_firewalld() {
    local pod
    make_node "$1"
    start_firewalld "$2" "$POD_RANGES"
    # Starting flushed them too.
    kubelet_chains "$1"
    start_cluster
    for pod in client first second; do make_pod $pod; done
    serve first
    serve second
    set_service web first
    WEB_ADDRESSES=("$(cluster_ip web 4)" "$(cluster_ip web 6)")
    start_kube_proxy "$3"
    expect_web_reaches first
}

# expect_web_reaches POD
expect_web_reaches() {
    local address
    for address in "${WEB_ADDRESSES[@]}"; do wait_until 45 answers "$1" client "$address"; done
    expect_other_untouched
}

reload_firewalld() {
    firewall-cmd --reload
    not has_chain "$BACKEND" KUBE-IPTABLES-HINT
    not has_chain "$BACKEND" KUBE-KUBELET-CANARY
}

# If kube-proxy polls in the middle of a reload, it restores its rules before the flush has ended, and
# then finds its canary in place. Another reload makes it notice.
reload_under_kube_proxy() {
    local address
    reload_firewalld
    if ! (for address in "${WEB_ADDRESSES[@]}"; do wait_until 20 answers first client "$address"; done); then
        expect_other_untouched
        reload_firewalld
    fi
    expect_web_reaches first
}

# reload BACKEND FIREWALLD_BACKEND IMAGE
reload() {
    serve_behind_firewalld "$@"

    say "Reloading under a running kube-proxy"
    reload_under_kube_proxy
    kubelet_chains "$BACKEND"

    # Stopped first, so that its successor finds neither a cache nor any of its rules.
    say "Reloading, then starting kube-proxy in a fresh container"
    stop_daemon kube-proxy
    reload_firewalld
    not has_chain "$BACKEND" KUBE-SERVICES
    start_kube_proxy "$3"
    expect_web_reaches first

    say "Moving the service once kubelet's chains are back"
    kubelet_chains "$BACKEND"
    set_service web second
    expect_web_reaches second
}

# reload_beside_stray_rules BACKEND: with its nftables backend firewalld leaves no marker chain in iptables, so
# only the cache outweighs the stray rules.
reload_beside_stray_rules() {
    serve_behind_firewalld "$1" nftables writable
    add_stray_rules
    reload_under_kube_proxy
}

# outweighs_stray_rules BACKEND: on a host without kubelet.
outweighs_stray_rules() {
    make_host "$1"
    enable_forwarding
    start_firewalld iptables
    expect_shim_follows_daemon FORWARD 4 6
}

# Each backend meets both of firewalld's, and both kinds of image.
add_case reload legacy nftables read-only
add_case reload legacy iptables writable
add_case reload nft nftables writable
add_case reload nft iptables read-only
for backend in legacy nft; do
    add_case reload_beside_stray_rules $backend
    add_case outweighs_stray_rules $backend
done
