# shellcheck shell=bash
# Each scenario_NAME gets a fresh boot, with no netfilter module loaded and no /usr/sbin/iptables.

readonly NET_ADMIN=+net_admin,+net_raw NO_PRIVILEGE=-all

# boot_options SCENARIO: additions to the kernel's command line.
boot_options() { [ "$1" != legacy_without_ipv6 ] || echo ipv6.disable=1; }

# Both backends are available.

scenario_legacy_host() {
    node legacy
    serves legacy kubelet
    subcommands_leave_no_trace legacy
    nft_is_untouched
}

scenario_legacy_pod() {
    node legacy
    in_pod subcommands_leave_no_trace legacy nothing
    in_pod serves legacy kernel
    in_bare_pod serves legacy kernel
    nft_is_untouched
}

scenario_nft_host() {
    modprobe -a ip_tables ip6_tables
    node nft
    serves nft kubelet
    subcommands_leave_no_trace nft
    legacy_is_untouched
}

scenario_nft_pod() {
    modprobe -a ip_tables ip6_tables
    node nft
    in_pod subcommands_leave_no_trace nft nothing
    in_pod serves nft default
    legacy_is_untouched
}

scenario_legacy_pod_beside_a_native_firewall() {
    node legacy
    native_firewall
    in_pod serves legacy kernel
    not_loaded nft_compat
}

scenario_bare_pod_at_first_boot() {
    in_bare_pod serves nft default only_nft_requests
    not_loaded 'ip6?_tables'
}

scenario_legacy_link_at_first_boot() {
    host_link legacy
    serves legacy host-link
    nft_is_untouched
}

scenario_legacy_without_ipv6() {
    [ ! -e /proc/net/if_inet6 ] || fail "IPv6 is on"
    real legacy iptables -t mangle -N KUBE-IPTABLES-HINT
    chooses legacy kubelet
    # Distributions load these whether or not IPv6 is on.
    modprobe -a ip6table_filter ip6table_mangle
    chooses legacy kubelet
    subcommands_leave_no_trace legacy
    as_user $NET_ADMIN chooses legacy kubelet
    nat_works legacy iptables 127.0.0.1
    nft_is_untouched
}

scenario_cache_bridges_a_flush() {
    node legacy
    real nft iptables -A OUTPUT -d 192.0.2.2,192.0.2.3,192.0.2.4 -j ACCEPT
    chooses legacy kubelet
    # Linux 5.10 has no SO_NETNS_COOKIE, so there the namespace goes by its inode.
    [[ $(uname -r) != 5.10.* ]] || prints "namespace-$(stat -Lc %i-%i /proc/self/ns/net)-$(cut -c -8 /proc/sys/kernel/random/boot_id)" ls /run/iptables-shim
    flush legacy
    serves legacy remembered
    unshare --net /tests/vm/guest/run chooses legacy kernel
    iptables-shim forget
    explains nft rule-count
}

scenario_rule_count() {
    local tool
    for tool in iptables ip6tables; do
        real legacy $tool -N MINE
        real legacy $tool -A MINE -m comment --comment one -j ACCEPT
        real legacy $tool -t mangle -A OUTPUT -j ACCEPT
        real nft $tool -A OUTPUT -j ACCEPT
    done
    expect_contains "the counts" $'\nrules 4 2\n' "$(iptables-shim explain | tr -s ' ')"
    no_trace explains legacy rule-count
    real nft ip6tables -N DOCKER-USER
    serves nft host-daemon
}

move_to_nft() {
    nft_is_untouched
    flush legacy
    node nft
    wait_until 30 grep backend-changed /tmp/events
}

scenario_watch_sees_nf_tables_arrive() {
    node legacy
    watching move_to_nft
}

scenario_doctor_fixes_br_netfilter() {
    node legacy
    ip link add cni0 type bridge
    ip link add type veth
    ip link set veth0 master cni0
    no_trace prints fail bridge_check status
    not_loaded br_netfilter
    sh -exc "$(bridge_check fix)"
    prints ok bridge_check status
    prints br_netfilter cat /etc/modules-load.d/*
    nft_is_untouched
}

# The kernel lacks a backend.

scenario_no_nf_tables() {
    remove_nft
    # The first call of the boot loads nfnetlink too.
    only_nft_requests explains legacy kernel
    chooses legacy kernel at_most_one_request
    node legacy
    in_pod serves legacy kernel
    serves legacy kubelet
}

scenario_no_nfnetlink() {
    remove_nft
    remove_modules nfnetlink
    chooses legacy kernel at_most_one_request
    node legacy
    in_pod serves legacy kernel
    serves legacy kubelet
}

scenario_no_legacy_modules() {
    remove_legacy
    in_pod serves nft default only_nft_requests
    node nft
    serves nft kubelet
}

scenario_legacy_link_without_legacy_modules() {
    remove_legacy
    host_link legacy
    serves nft default only_nft_requests
}

scenario_neither_backend() {
    local backend ours theirs
    remove_legacy
    remove_nft
    backend=$(iptables-shim detect)
    ! ours=$(iptables -t nat -S 2>&1) || fail "iptables succeeded"
    ! theirs=$(real "$backend" iptables -t nat -S 2>&1) || fail "the real binary succeeded"
    expect_equal "the error" "${theirs:?}" "$ours"
}

# The container lacks /sys or /proc.

without_sys_or_proc() {
    node "$1"
    in_container with_empty /proc no_trace right_or_stops "$1" /proc
    in_pod with_empty /proc no_trace right_or_stops "$1" /proc
    in_pod with_empty /sys chooses "$1" "$2"
    in_container with_empty /sys chooses "$1" kubelet
    nat_lands "$1" in_container with_empty /sys
}

scenario_legacy_without_sys_or_proc() {
    without_sys_or_proc legacy kernel
    nft_is_untouched
}

scenario_nft_without_sys_or_proc() {
    modprobe -a ip_tables ip6_tables
    without_sys_or_proc nft default
    legacy_is_untouched
}

# The caller is not root.

scenario_legacy_user_with_net_admin() {
    node legacy
    as_user $NET_ADMIN chooses legacy kubelet
    as_user $NET_ADMIN subcommands_leave_no_trace legacy nothing
    nat_lands legacy as_user $NET_ADMIN
    nft_is_untouched
}

scenario_nft_user_with_net_admin() {
    modprobe -a ip_tables ip6_tables
    node nft
    as_user $NET_ADMIN chooses nft kubelet
    as_user $NET_ADMIN subcommands_leave_no_trace nft nothing
    nat_lands nft as_user $NET_ADMIN
    # With no marker chain in nft, the shim turns to the legacy tables that it can read by name.
    flush nft
    iptables-shim forget
    as_user $NET_ADMIN chooses nft rule-count
    legacy_is_untouched
}

scenario_legacy_user_without_privilege() {
    node legacy
    no_trace as_user $NO_PRIVILEGE chooses legacy kernel
    no_trace as_user $NO_PRIVILEGE reports legacy
    expect_contains "the version" "(legacy)" "$(as_user $NO_PRIVILEGE iptables --version)"
    nft_is_untouched
}

# Modules seem to be built in, which only /proc/kallsyms shows.

scenario_built_in_nfnetlink() {
    modprobe nfnetlink
    node legacy
    in_container as_built_in nfnetlink remembers_built_in legacy kubelet ""
    nat_lands legacy in_container as_built_in nfnetlink
    not_loaded nf_tables
}

scenario_built_in_nf_tables() {
    local built_in='nfnetlink|nf_tables|nft_compat'
    node nft
    real legacy iptables -A OUTPUT -d 192.0.2.2 -j ACCEPT
    in_container as_built_in "$built_in" remembers_built_in nft kubelet "nf_tables nft_compat"
    in_pod as_built_in "$built_in" chooses nft default
    nat_lands nft in_container as_built_in "$built_in"
}

scenario_built_in_legacy_tables() {
    local tables=(ip{6,}table_{filter,mangle,nat})
    modprobe -a "${tables[@]}"
    node legacy
    IPTABLES_SHIM_STATE_DIR=/tmp/cache in_container as_built_in 'ip6?_tables|ip6?table_[a-z]+' \
        as_user $NET_ADMIN remembers_built_in legacy kubelet "${tables[*]::3} ip_tables ${tables[*]:3}"
    nft_is_untouched
}
