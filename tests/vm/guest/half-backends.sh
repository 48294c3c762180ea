# shellcheck shell=bash
# Kernels that have only part of a backend, and callers that can use only one. An empty pod with no
# /lib/modules must get the backend that carries its traffic.

# passes_over BACKEND LACK REASON: `explain` says why, and a NAT rule works in the other backend.
passes_over() {
    local other
    other=$(other_than "$1")
    expect_equal "what was passed over" "$1 $2" \
        "$(iptables-shim explain --json | jq -r '.passed_over | .backend + " " + .lacks')"
    explains "$other" "$3"
    nat_lands "$other"
    # The trial was paid once.
    chooses "$other" remembered
}

without_net_raw() { setpriv --bounding-set=-net_raw /tests/vm/guest/run "$@"; }

# The kernel loads a legacy table's module on demand, but never these.
load_legacy() { modprobe -a ip_tables ip6_tables; }

scenario_no_nft_compat() {
    remove_modules nft_compat
    load_legacy
    in_bare_pod passes_over nft nft_compat kernel
}

scenario_no_iptable_nat() {
    remove_modules 'ip*table_nat'
    modprobe -a iptable_filter nf_tables
    in_bare_pod passes_over legacy iptable_nat default
}

# A VPN container needs ip6tables too.
scenario_legacy_for_ipv4_alone() {
    remove_modules ip6_tables 'ip6table_*'
    modprobe -a iptable_filter iptable_nat
    in_bare_pod passes_over legacy ip6_tables default
}

scenario_no_nft_chain_nat() {
    remove_modules nft_chain_nat
    load_legacy
    modprobe -a iptable_filter iptable_nat nft_compat
    in_bare_pod passes_over nft nft_chain_nat kernel
}

scenario_no_nft_chain_nat_and_the_rest_built_in() {
    remove_modules nft_chain_nat
    modprobe -a ip{,6}table_{filter,nat} nft_compat
    in_bare_pod as_built_in 'nfnetlink|nf_tables|nft_compat|ip6?_tables|ip6?table_[a-z]+' \
        passes_over nft nft_chain_nat kernel
}

scenario_legacy_pod_without_net_raw() {
    node legacy
    in_bare_pod without_net_raw passes_over legacy CAP_NET_RAW default
}

# A caller that needs no nat is still served.
scenario_no_nf_tables_and_no_iptable_nat() {
    remove_nft
    remove_modules 'ip*table_nat'
    load_legacy
    in_bare_pod iptables_filters_in legacy
}

iptables_filters_in() {
    iptables -A OUTPUT -d 127.0.0.2 -j DROP
    expect_contains "the $1 backend" 127.0.0.2 "$(real "$1" iptables -S)"
    ping -c 1 -W 5 127.0.0.1
    not ping -c 1 -W 1 127.0.0.2
}

# Such a /proc has no list of modules and no boot ID.
with_only_processes_in_proc() {
    mount -t proc -o subset=pid proc /proc
    [ ! -e /proc/modules ] || fail "/proc is whole"
    prints "$1" stand_in iptables -S
    explains "$1" "${2:-remembered}"
}

scenario_legacy_pod_with_a_subset_of_proc() {
    node legacy
    if [[ $(uname -r) == 5.10.* ]]; then
        # It hides the files in /proc/self/net too, so only asking shows that nft is unused.
        in_pod with_only_processes_in_proc legacy
        in_container with_only_processes_in_proc legacy kubelet
    else
        no_trace in_pod with_only_processes_in_proc legacy
        no_trace in_container with_only_processes_in_proc legacy kubelet
        nft_is_untouched
    fi
}
