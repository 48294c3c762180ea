# shellcheck shell=bash disable=SC2154
# The `calls` section of scripts/bench: a whole `iptables --version` on each kind of host.

# As multiples of the real binary alone, in MB, and as a multiple of the baseline.
readonly FIRST_CALL=1.7 LATER_CALL=1.6 PEAK=8 OVER_BASELINE=1.05

# row HOST BACKEND LIMIT: times calls on the host as it is now, which must go to BACKEND. LIMIT is
#   node      first and later calls are held to their limits;
#   flat      later calls are;
#   uneven    the cost cannot be flat, so later calls are held to the baseline's. The caller makes the claim.
row() {
    local real="/run/real-$2/iptables --version" later first=(0 0) peak=0
    local shims=(: "/run/image/iptables --version")
    [ -z "$baseline" ] || shims+=(: "/run/baseline/iptables --version")
    [ "$3" = uneven ] || claim
    [ "$($SHIM detect)" = "$2" ] || die "the shim does not choose $2 with $1"
    mapfile -t later < <("$TOOLS/race" "$rounds" : "$real" : "/run/floor-$2/iptables --version" "${shims[@]}")
    if [ "$3" != uneven ]; then
        mapfile -t first < <("$TOOLS/race" "$rounds" "$FORGET" "$real" "$FORGET" "/run/image/iptables --version")
        peak=$(peak_memory)
    fi
    echo "${first[*]} $peak ${later[*]}" | awk -v head="| $1 | $2" -v kind="$3" -v over="$TOOLS/over" \
        -v most_first=$FIRST_CALL -v most_later=$LATER_CALL -v most_peak=$PEAK -v most_slower=$OVER_BASELINE '
        function cell(format, value) { return value ? sprintf(format, value) : "" }
        {
            first = $1 ? $2 / $1 : 0; peak = $3 / 1000; real = $4; floor = $5 / real; later = $6 / real; old = $7 / real
            if (kind == "node" && first > most_first) print head " | first call" >>over
            if (kind == "node" && peak > most_peak) print head " | peak" >>over
            if (kind != "uneven" && later > most_later) print head " | later calls" >>over
            if (kind == "uneven" && old && later > most_slower * old) print head " | slower than the baseline" >>over
            printf "%s | %.2f | %.2f | %s | %.2f | %s | %s |\n", head, real / 1000, floor, cell("%.2f", first), later,
                cell("%.2f", old), cell("%.1f", peak)
        }'
}

# A first call of each release, on an empty cache.
claim() {
    $FORGET
    /run/image/iptables --version >/dev/null
    [ -z "$baseline" ] || /run/baseline/iptables --version >/dev/null
}

# show_link BACKEND: makes a Debian host's link visible to every later call.
show_link() {
    mkdir -p /run/host/{usr/sbin,etc/alternatives}
    touch "/run/host/usr/sbin/xtables-$1-multi"
    ln -s "xtables-$1-multi" "/run/host/usr/sbin/iptables-$1"
    ln -s "/usr/sbin/iptables-$1" /run/host/etc/alternatives/iptables
    ln -s /etc/alternatives/iptables /run/host/usr/sbin/iptables
    export IPTABLES_SHIM_HOST_ROOT=/run/host
}

# As kube-proxy makes in its nftables mode.
native_chains() { { echo 'add table ip kube-proxy' && seq -f 'add chain ip kube-proxy service-%g' 10000; } | nft -f -; }

# Calico's chains sort after kubelet's.
large_mangle() { plain_rules mangle 100000 100 | sed s/LIST-/cali-/ | real legacy iptables-restore --noflush; }

# node BACKEND RULES
node() {
    kube_proxy_rules "$2" | real "$1" iptables-restore
    kubelet_chains "$1"
    row "node, $2 rules" "$1" node
}

node_with_link() {
    kube_proxy_rules 1000 | real "$1" iptables-restore
    kubelet_chains "$1"
    show_link "$1"
    row "node, the host's link visible" "$1" flat
}

no_kubelet() {
    kube_proxy_rules 10000 | real "$1" iptables-restore
    row "10000 rules, no kubelet" "$1" flat
}

beside_native_chains() {
    native_chains
    kube_proxy_rules 16 | real "$1" iptables-restore
    row "10000 native chains, no kubelet" "$1" flat
    kubelet_chains "$1"
    row "10000 native chains, kubelet" "$1" flat
}

beside_a_native_firewall() {
    {
        echo 'add table ip filter; add chain ip filter input { type filter hook input priority 0; }'
        seq 2000 | sed 's/.*/add chain ip filter h&; add rule ip filter h& tcp dport & accept; add rule ip filter input jump h&/'
    } | nft -f -
    real "$1" iptables -N MINE
    real "$1" iptables -A MINE
    row "a native firewall in ip filter" "$1" flat
}

long_mangle_table() {
    large_mangle
    row "100000 mangle rules, no kubelet" legacy flat
    kubelet_chains legacy
    row "100000 mangle rules, kubelet" legacy flat
}

empty_host() { row empty nft flat; }

tied_count() {
    for backend in legacy nft; do kube_proxy_rules 100000 | real $backend iptables-restore; done
    row "100000 rules in each, no kubelet" nft flat
}

large_legacy_beside_nft() {
    kube_proxy_rules 16 | real nft iptables-restore
    claim
    plain_rules filter 100000 100 | real legacy iptables-restore
    large_mangle
    row "200000 legacy rules beside an nft claim" nft uneven
}

# A reload has emptied legacy, and the link leads to an nft that holds only an empty table.
link_to_the_other_backend() {
    native_chains
    nft add table ip filter
    show_link nft
    kubelet_chains legacy
    claim
    for tool in iptables ip6tables; do real legacy $tool -t mangle -X; done
    row "link to nft, 10000 native chains" legacy uneven
}

empty_beside_native_chains() {
    native_chains
    nft add table ip filter
    claim
    row "empty, 10000 native chains" nft uneven
}

# The slowest later call on a legacy node while 100,000 rules are committed to nft.
during_a_commit() {
    local directory start slowest spent results=()
    kubelet_chains legacy
    claim
    kube_proxy_rules 100000 >/run/rules
    for directory in image ${baseline:+baseline}; do
        real nft iptables-restore </run/rules &
        slowest=0
        while kill -0 $! 2>/dev/null; do
            start=${EPOCHREALTIME/./}
            "/run/$directory/iptables" --version >/dev/null
            spent=$((${EPOCHREALTIME/./} - start))
            ((spent < slowest)) || slowest=$spent
        done
        wait $!
        results+=($((slowest / 1000)))
    done
    echo "| legacy node during an nft commit | ${results[0]} | ${results[1]:-} |"
    ((results[0] < 100)) || echo "a call waited for the nft commit" >>"$TOOLS/over"
}

section_calls() {
    local backend size host
    heading host backend "real, ms" floor "first call" "later calls" "baseline's later calls" "peak, MB"
    for backend in legacy nft; do
        for size in 0 30000 100000; do on_new_host node $backend $size; done
        for host in node_with_link no_kubelet beside_native_chains beside_a_native_firewall; do on_new_host $host $backend; done
    done
    for host in long_mangle_table empty_host tied_count large_legacy_beside_nft link_to_the_other_backend empty_beside_native_chains; do
        on_new_host $host
    done
    [ -n "$baseline" ] || say "NOT CHECKED: the last three rows, whose limit needs --baseline."
    heading host "slowest call, ms" "baseline's, ms"
    on_new_host during_a_commit
}
