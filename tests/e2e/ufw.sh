# shellcheck shell=bash
# On a host without kubelet, the shim follows real ufw, though the other backend has more rules.
# doctor finds that ufw drops pods' traffic, and no fix of its weakens ufw.
. scripts/lib/debs.sh
. tests/e2e/lib/doctor.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/strays.sh

prepare() {
    need_pods
    unpack_debs ufw ufw
}

start_ufw() {
    add_packages ufw
    # As the package's installation does.
    cp /usr/share/ufw/ufw.conf /usr/share/ufw/iptables/*.rules /etc/ufw
    sed -i 's/^IPT_SYSCTL=.*/IPT_SYSCTL=/' /etc/default/ufw
    ufw --force enable
}

# outweighs_stray_rules BACKEND
outweighs_stray_rules() {
    make_host "$1"
    enable_forwarding
    start_ufw
    expect_shim_follows_daemon FORWARD 4 6
}

# drops_pods BACKEND: `ufw enable` lets a ping through, and no connection.
drops_pods() {
    local family advice
    make_host "$1"
    enable_forwarding
    kubelet_chains "$1"
    make_bridge_pod client
    make_bridge_pod server
    serve server
    serve client
    make_machine guest
    start_ufw
    not answers server client "$(pod_address server 4)" "$POD_PORT"
    expect_contains forward-path "DROP policy" "$(check forward-path summary)"
    # The way out is left to the operator, as it opens private networks.
    advice=$(check forward-path fix | sed -n 's/^#   //p')
    run_fix forward-path
    sh -exc "$advice"
    expect_equal forward-path ok "$(check forward-path status)"
    for family in 4 6; do wait_until 10 answers server client "$(pod_address server $family)" "$POD_PORT"; done
    not answers client guest "$(pod_address client 4)" "$POD_PORT"
}

# survives_the_fix_for_strays BACKEND: kubelet uses the other backend, and a pod has written to ufw's.
survives_the_fix_for_strays() {
    local before backend
    make_host "$1"
    kubelet_chains "$OTHER"
    make_machine guest
    start_daemon host socat -U "TCP-LISTEN:$POD_PORT,fork,reuseaddr" "EXEC:echo host"
    wait_until 10 answers host guest $HOST_IPV4 "$POD_PORT"
    start_ufw
    before=$(rules_in "$1")
    for backend in "$1" "$OTHER"; do
        real "$backend" iptables -t nat -N KUBE-SERVICES
        real "$backend" iptables -t nat -A PREROUTING -j KUBE-SERVICES
    done
    expect_equal split-rules fail "$(check split-rules status)"
    run_fix split-rules
    expect_equal "ufw's rules" "$before" "$(rules_in "$1")"
    not answers host guest $HOST_IPV4 "$POD_PORT"
}

for backend in legacy nft; do
    for case in outweighs_stray_rules drops_pods survives_the_fix_for_strays; do add_case $case $backend; done
done
