# shellcheck shell=bash
# The `doctor` section of scripts/bench: a whole run on a node with many rules and pods.

readonly DOCTOR_RULES=100000 DOCTOR_SECONDS=10 DOCTOR_MEGABYTES=64

# make_pods COUNT: routed pods, as Calico makes them, and an uplink.
make_pods() {
    local pod
    ip netns add pods
    echo 1 >/proc/sys/net/ipv4/ip_forward
    {
        for ((pod = 1; pod <= $1; pod++)); do
            echo "link add cali$pod up type veth peer name pod$pod netns pods"
            echo "route add 10.244.$((pod / 256)).$((pod % 256)) dev cali$pod"
        done
        echo "link add eth0 up type veth peer name far netns pods"
        echo "route add default dev eth0"
    } | ip -batch -
}

# forward_rules COUNT: the worst case for `forward-path`. Every connection passes COUNT rules that it
# may match, in chains of 100, and then meets a DROP policy.
forward_rules() {
    awk -v total="$1" 'BEGIN {
        print "*filter\n:FORWARD DROP"
        for (c = 0; c < total / 100; c++) print ":LIST-" c " -"
        for (r = 0; r < total; r++) {
            if (r % 100 == 0) print "-A FORWARD -j LIST-" r / 100
            else print "-A LIST-" int(r / 100) " -i cali+ -d 11." int(r / 65536) "." int(r / 256) % 256 "." r % 256 " -p tcp --dport 80 -j DROP"
        }
        print "COMMIT"
    }'
}

# diagnosing BACKEND RULESET PODS STATUS: one row. `forward-path` must have STATUS.
diagnosing() {
    local table=0 seconds kilobytes
    "$2" $DOCTOR_RULES | real "$1" iptables-restore
    kubelet_chains "$1"
    make_pods "$3"
    /usr/bin/time -o /run/cost -f '%e %M' "$SHIM" doctor >/run/report || [ $? -eq 1 ]
    grep -q "^$4 *forward-path" /run/report || die "forward-path is not '$4': $(</run/report)"
    read -r seconds kilobytes < <(tail -n 1 /run/cost)
    # The size of the largest legacy table is that of the largest copy that doctor asks the kernel for.
    [ "$1" = nft ] || table=$(strace -qq -e trace=getsockopt "$SHIM" doctor --only lock 2>&1 |
        sed -nE 's/.*GET_ENTRIES.*\[([0-9]+)\]\) = 0/\1/p' | sort -n | tail -n 1)
    awk -v head="| $1 | ${2%_rules} | $3" -v seconds="$seconds" -v peak="$kilobytes" -v table="${table:?}" \
        -v most_seconds=$DOCTOR_SECONDS -v most_megabytes=$DOCTOR_MEGABYTES 'BEGIN {
        peak = peak * 1024 / 1e6; table /= 1e6
        printf "%s | %.1f | %.0f | %.0f | %.0f |\n", head, seconds, peak, table, peak - table
        exit seconds >= most_seconds || peak - table > most_megabytes
    }' || die "doctor is over its limit of $DOCTOR_SECONDS s, or of $DOCTOR_MEGABYTES MB beyond one legacy table"
}

section_doctor() {
    need strace:strace
    heading backend "$DOCTOR_RULES rules" pods seconds "peak, MB" "legacy table, MB" "beyond it, MB"
    for backend in legacy nft; do
        on_new_host diagnosing $backend kube_proxy_rules 250 ok
        for pods in 2 250; do on_new_host diagnosing $backend forward_rules $pods fail; done
    done
}
