# shellcheck shell=bash disable=SC2154
# The `calls` section of scripts/bench: a whole `iptables --version` on each kind of host.

# A call may take this many times as long as the baseline's.
readonly OVER_BASELINE=1.05

# row HOST BACKEND [OPTION...]: times calls on the host as it is now, which must go to BACKEND.
#   claimed     the caller has made the claim, which a first call would not. Only later calls are timed.
#   first=WHY   the right answer needs first calls to be slower than the baseline's, and why.
#   later=WHY   the same for later calls.
row() {
    local real="/run/real-$2/iptables --version" option directory is_claimed='' why_first='' why_later=''
    local time_later=(: "$real" : "/run/floor-$2/iptables --version") time_first=("$FORGET" "$real")
    local later first='' peak=0
    for option in "${@:3}"; do
        case $option in
        claimed) is_claimed=1 ;;
        first=*) why_first=${option#*=} ;;
        later=*) why_later=${option#*=} ;;
        *) die "row has no option $option" ;;
        esac
    done
    for directory in image ${baseline:+baseline}; do
        time_later+=(: "/run/$directory/iptables --version")
        time_first+=("$FORGET" "/run/$directory/iptables --version")
    done
    [ -n "$is_claimed" ] || claim
    [ "$($SHIM detect)" = "$2" ] || die "the shim does not choose $2 with $1"
    later=$("$TOOLS/race" "$rounds" "${time_later[@]}" | xargs)
    if [ -z "$is_claimed" ]; then
        first=$("$TOOLS/race" "$rounds" "${time_first[@]}" | xargs)
        peak=$(peak_memory)
    fi
    awk -v head="| $1 | $2" -v first_times="$first" -v later_times="$later" -v peak="$peak" -v over="$TOOLS/over" \
        -v why_first="$why_first" -v why_later="$why_later" -v limit=$OVER_BASELINE '
        function ratio(time, real) { return time ? sprintf("%.2f", time / real) : "" }
        function compare(calls, time, baseline, why) {
            if (!baseline || time <= limit * baseline) return ""
            if (!why) print head " | " calls " are slower than the baseline" >>over
            return calls ": " (why ? why : "OVER THE LIMIT") ". "
        }
        BEGIN {
            split(first_times, first)  # real, shim, baseline
            split(later_times, later)  # real, floor, shim, baseline
            notes = compare("first calls", first[2], first[3], why_first) compare("later calls", later[3], later[4], why_later)
            printf "%s | %.2f | %s | %s | %s | %s | %s | %s | %s|\n", head, later[1] / 1000, ratio(later[2], later[1]),
                ratio(first[2], first[1]), ratio(first[3], first[1]), ratio(later[3], later[1]), ratio(later[4], later[1]),
                peak ? sprintf("%.1f", peak / 1000) : "", notes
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
    row "node, $2 rules" "$1"
}

node_with_link() {
    kube_proxy_rules 1000 | real "$1" iptables-restore
    kubelet_chains "$1"
    show_link "$1"
    row "node, the host's link visible" "$1"
}

no_kubelet() {
    local needs=()
    [ "$1" = nft ] || needs=("first=Docker's DNS chain may be in the long nat table")
    kube_proxy_rules 10000 | real "$1" iptables-restore
    row "10000 rules, no kubelet" "$1" "${needs[@]}"
}

beside_native_chains() {
    native_chains
    kube_proxy_rules 16 | real "$1" iptables-restore
    row "10000 native chains, no kubelet" "$1"
    kubelet_chains "$1"
    row "10000 native chains, kubelet" "$1"
}

beside_a_native_firewall() {
    {
        echo 'add table ip filter; add chain ip filter input { type filter hook input priority 0; }'
        seq 2000 | sed 's/.*/add chain ip filter h&; add rule ip filter h& tcp dport & accept; add rule ip filter input jump h&/'
    } | nft -f -
    real "$1" iptables -N MINE
    real "$1" iptables -A MINE
    row "a native firewall in ip filter" "$1"
}

long_mangle_table() {
    large_mangle
    row "100000 mangle rules, no kubelet" legacy "later=kubelet's chains may have arrived in the long mangle table"
    kubelet_chains legacy
    row "100000 mangle rules, kubelet" legacy
}

empty_host() { row empty nft; }

tied_count() {
    for backend in legacy nft; do kube_proxy_rules 100000 | real $backend iptables-restore; done
    row "100000 rules in each, no kubelet" nft
}

large_legacy_beside_nft() {
    kube_proxy_rules 16 | real nft iptables-restore
    claim
    plain_rules filter 100000 100 | real legacy iptables-restore
    large_mangle
    row "200000 legacy rules beside an nft claim" nft claimed
}

# A reload has emptied legacy, and the link leads to an nft that holds only an empty table.
link_to_the_other_backend() {
    native_chains
    nft add table ip filter
    show_link nft
    kubelet_chains legacy
    claim
    for tool in iptables ip6tables; do real legacy $tool -t mangle -X; done
    row "link to nft, 10000 native chains" legacy claimed
}

empty_beside_native_chains() {
    native_chains
    nft add table ip filter
    claim
    row "empty, 10000 native chains" nft claimed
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
    heading host backend "real, ms" floor "first call" "baseline's" "later calls" "baseline's" "peak, MB" "slower, and why"
    for backend in legacy nft; do
        for size in 0 30000 100000; do on_new_host node $backend $size; done
        for host in node_with_link no_kubelet beside_native_chains beside_a_native_firewall; do on_new_host $host $backend; done
    done
    for host in long_mangle_table empty_host tied_count large_legacy_beside_nft link_to_the_other_backend empty_beside_native_chains; do
        on_new_host $host
    done
    [ -n "$baseline" ] || say "NOT CHECKED: the limit, which needs --baseline."
    heading host "slowest call, ms" "baseline's, ms"
    on_new_host during_a_commit
}
