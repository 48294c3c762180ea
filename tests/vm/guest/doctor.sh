# shellcheck shell=bash
# Scenarios for what needs a kernel of its own: doctor's `kernel` and `conntrack`, and `trace` beside modules.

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
    diagnoses kernel ok "this kernel has no legacy at all"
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
    trace_ends 3 "the conntrack table is full" 127.0.0.1 127.0.0.1:80
    diagnoses conntrack fail "100% full"
    run_fix
    prints answer wget -qO- http://127.0.0.1
    diagnoses conntrack ok "connections are tracked"
}

# trace_ends STATUS TEXT ARGUMENT...: trace has this exit status, and TEXT in its last line.
trace_ends() {
    local status=0
    iptables-shim trace "${@:3}" >/tmp/report || status=$?
    expect_equal "the status after '$(</tmp/report)'" "$1" $status
    expect_contains "the verdict" "$2" "$(tail -n 1 /tmp/report)"
}

scenario_trace_does_not_accept_for_ipvs_or_ebtables() {
    node nft
    ip link add br0 type bridge
    ip link add type veth
    ip link set veth0 master br0
    for link in br0 veth0 veth1; do ip link set $link up; done
    ip address add 10.1.0.1/24 dev br0
    until ip link show br0 | grep -q LOWER_UP; do sleep 0.1; done
    no_trace trace_ends 0 accept 10.1.0.2 10.1.0.1:30080

    modprobe ip_vs_rr
    ipvsadm --add-service --tcp-service 10.1.0.1:30080 --scheduler rr
    ipvsadm --add-service --udp-service '[::1]:53' --scheduler rr
    trace_ends 3 "IPVS serves 10.1.0.1:30080" 10.1.0.2 10.1.0.1:30080
    trace_ends 3 "IPVS serves [::1]:53" --udp ::1 '[::1]:53'
    trace_ends 0 accept --udp 10.1.0.2 10.1.0.1:30080
    trace_ends 0 accept 10.1.0.2 10.1.0.1:30081
    ipvsadm --add-service --fwmark-service 17 --scheduler rr
    iptables -t mangle -A PREROUTING -p tcp --dport 81 -j MARK --set-mark 17
    iptables -t mangle -A PREROUTING -p tcp --dport 82 -j MARK --set-mark 18
    trace_ends 3 "IPVS serves" 10.1.0.2 10.1.0.1:81
    trace_ends 0 accept 10.1.0.2 10.1.0.1:82

    ebtables-legacy -A INPUT -j DROP
    trace_ends 3 ebtables-legacy 10.1.0.2 10.1.0.1:30081
    trace_ends 0 accept 127.0.0.1 127.0.0.1:80
}

scenario_trace_judges_a_native_queue_that_nothing_reads() {
    node nft
    nat_works nft iptables 127.0.0.1
    nft 'table ip ips { chain queued { type filter hook input priority 5; queue num 3; }; }'
    not timeout 2 wget -qO- http://127.0.0.1
    trace_ends 1 "queue 3, which no program reads" 127.0.0.1 127.0.0.1:80
    nft 'flush table ip ips; add rule ip ips queued queue num 3 bypass'
    prints answer wget -qO- http://127.0.0.1
    trace_ends 0 accept 127.0.0.1 127.0.0.1:80
}
