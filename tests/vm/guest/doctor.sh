# shellcheck shell=bash
# Scenarios for the checks of doctor's that need a kernel of their own: `kernel` and `conntrack`.

# diagnoses ID STATUS TEXT [OPTION...]: the check has STATUS, and TEXT in its summary or its fix.
diagnoses() {
    iptables-shim doctor --only "$1" "${@:4}" >/tmp/report || [ $? -eq 1 ]
    expect_equal "the status in '$(</tmp/report)'" "$2" "$(head -n 1 /tmp/report | cut -d ' ' -f 1)"
    expect_contains "the report" "$3" "$(</tmp/report)"
}

# Runs the fix in the last report, which is its indented lines.
run_fix() { sed -n 's/^  *//p' /tmp/report | sh -ex; }

# put_aside MODULE...: as if their package were not installed, until `put_back`.
put_aside() {
    cp -a /lib/modules /tmp/all-modules
    remove_modules "$@"
}

# put_back MODULE
put_back() {
    local file
    file=$(cd /tmp/all-modules && find . -name "$1.ko*")
    cp "/tmp/all-modules/$file" "/lib/modules/$file"
    depmod
}

scenario_doctor_names_what_legacy_lacks() {
    put_aside iptable_nat iptable_raw xt_statistic
    node legacy
    not add_dnat iptables 127.0.0.1
    diagnoses kernel fail "lacks iptable_nat (the nat table), iptable_raw (the raw table), xt_statistic (the statistic extension) for legacy; nft would not work either"
    mkdir /boot
    echo '# CONFIG_IP_NF_NAT is not set' >"/boot/config-$(uname -r)"
    diagnoses kernel fail "built without CONFIG_IP_NF_NAT"
    rm /boot/config-*

    put_back xt_statistic
    diagnoses kernel fail "iptable_raw (the raw table) for legacy; nft would work"
    put_back iptable_nat
    diagnoses kernel warn "lacks iptable_raw"
    diagnoses kernel fail DOCKER_INSECURE_NO_IPTABLES_RAW --for docker
    put_back iptable_raw
    run_fix
    diagnoses kernel ok "Kubernetes and Docker" --for docker
    nat_works legacy iptables 127.0.0.1
    nft_is_untouched
}

scenario_doctor_names_what_nft_lacks() {
    local module
    put_aside nft_compat nft_chain_nat xt_comment xt_owner xt_set ip6t_REJECT
    kubelet_chains nft
    diagnoses kernel fail "lacks nft_compat (every match and target) for nft; legacy would not work either"
    nft add table ip kube-proxy
    diagnoses kernel warn "lacks nft_compat"
    nft delete table ip kube-proxy
    put_back nft_compat
    not iptables -A INPUT -m comment --comment missing
    diagnoses kernel fail "lacks nft_chain_nat (the nat table), xt_comment (the comment extension)"
    put_back xt_comment
    not add_dnat iptables 127.0.0.1
    diagnoses kernel fail "for nft; legacy would work"
    in_container with_empty /lib/modules diagnoses kernel fail "cannot be seen without the host's /lib/modules"
    put_back nft_chain_nat
    diagnoses kernel warn "lacks xt_owner (the owner extension), xt_set (the set extension), ip6t_REJECT (the REJECT extension, for IPv6) for nft"
    for module in xt_owner xt_set ip6t_REJECT; do put_back $module; done
    diagnoses kernel ok "that Kubernetes needs"
    nat_works nft iptables 127.0.0.1
    not_loaded 'ip6?table_.*|ip6?_tables'

    # As Linux 6.17 is, without NETFILTER_XTABLES_LEGACY.
    remove_modules ip_tables
    mkdir /boot
    echo CONFIG_IP_NF_IPTABLES=m >"/boot/config-$(uname -r)"
    IPTABLES_MODE=legacy diagnoses kernel fail "Only nft or another kernel helps"
    not grep modprobe /tmp/report
}

scenario_doctor_fixes_a_full_conntrack_table() {
    node nft
    nat_works nft iptables 127.0.0.1
    diagnoses conntrack ok "connections are tracked"
    # A closed connection is tracked for another two minutes.
    for _ in {1..10}; do prints answer wget -qO- http://127.0.0.1; done
    cat /proc/sys/net/netfilter/nf_conntrack_count >/proc/sys/net/netfilter/nf_conntrack_max
    not timeout 2 wget -qO- http://127.0.0.1
    diagnoses conntrack fail "100% full"
    run_fix
    prints answer wget -qO- http://127.0.0.1
    diagnoses conntrack ok "connections are tracked"
}
