# shellcheck shell=bash
# The `doctor`, `busy` and `capture` sections of scripts/bench: `doctor`, `trace` and `capture` on a node with many rules and pods.

readonly DOCTOR_RULES=100000 DOCTOR_SECONDS=3 TRACE_SECONDS=1 DOCTOR_MEGABYTES=100
readonly CAPTURE_SECONDS=5 CAPTURE_MEGABYTES=150 CAPTURE_FILE_MEGABYTES=10
readonly BUSY_RUNS=10

# make_pods COUNT: routed pods, as Calico makes them, and an uplink. Their far ends share a namespace.
make_pods() {
    local pod
    ip netns add pods
    echo 1 >/proc/sys/net/ipv4/ip_forward
    {
        for ((pod = 1; pod <= $1; pod++)); do
            echo "link add cali$pod up type veth peer name pod$pod netns pods"
            echo "route add 10.244.0.$pod dev cali$pod"
        done
        echo "link add eth0 up type veth peer name far netns pods"
        echo "address add 192.0.2.1/24 dev eth0"
        echo "route add default via 192.0.2.2"
    } | ip -batch -
    {
        for ((pod = 1; pod <= $1; pod++)); do
            echo "link set pod$pod up"
            echo "address add 10.244.0.$pod dev pod$pod"
        done
        echo "link set far up"
    } | ip -n pods -batch -
}

# forward_rules COUNT: the worst case for `forward-path`. Every connection is tried against
# COUNT rules, in chains of 100, and then meets a DROP policy.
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

# least_cost STATUS COMMAND...: the seconds and the peak kB of the fastest of three runs, each of which
# must end with STATUS.
least_cost() {
    local status
    for _ in 1 2 3; do
        status=0
        /usr/bin/time -q -a -o /run/costs -f '%e %M' "${@:2}" >/run/report || status=$?
        [ "$status" -eq "$1" ] || die "'${*:2}' ended with status $status: $(</run/report)"
    done
    sort -n /run/costs | sed -n 1p
    rm /run/costs
}

# large_node BACKEND RULESET RULES
large_node() {
    "$2" "$3" | real "$1" iptables-restore
    # Without this, no pod can reach itself through its service.
    real "$1" iptables -t nat -A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE
    kubelet_chains "$1"
    make_pods 250
}

# diagnosing BACKEND RULESET RULES STATUS DESTINATION: the cost of doctor, and that of a trace to
# DESTINATION. Both must end with STATUS.
diagnosing() {
    large_node "$1" "$2" "$3"
    least_cost "$4" "$SHIM" doctor
    [ "$4" -eq 0 ] || grep -q '^fail *forward-path' /run/report || die "forward-path passes: $(</run/report)"
    least_cost "$4" "$SHIM" trace 10.244.0.1 "$5"
}

# doctor_row BACKEND RULESET STATUS DESTINATION
# Growth is doctor's time as a multiple of its time with a quarter of the rules. A fifth is allowed for noise.
doctor_row() {
    local rules costs=()
    for rules in $((DOCTOR_RULES / 4)) $DOCTOR_RULES; do
        costs+=("$(on_new_host diagnosing "$1" "$2" "$rules" "$3" "$4")")
    done
    echo "${costs[*]}" | tr '\n' ' ' | awk -v head="| $1 | ${2%_rules}" -v most_megabytes=$DOCTOR_MEGABYTES \
        -v most_doctor=$DOCTOR_SECONDS -v most_trace=$TRACE_SECONDS '{
        growth = $5 / $1; doctor = $6 * 1024 / 1e6; trace = $8 * 1024 / 1e6
        printf "%s | %.2f | %.0f | %.1f | %.2f | %.0f |\n", head, $5, doctor, growth, $7, trace
        exit $5 > most_doctor || $7 > most_trace || growth > 4.8 || doctor > most_megabytes || trace > most_megabytes
    }' || echo "| $1 | $2 | doctor $DOCTOR_SECONDS s, trace $TRACE_SECONDS s, $DOCTOR_MEGABYTES MB, or growth with the rules" >>"$TOOLS/over"
}

# busy BACKEND RULES PERIOD: with a commit every PERIOD seconds, for doctor and then for trace: how many of
# BUSY_RUNS runs give the right verdict, and the seconds that the slowest takes.
busy() {
    local command verdicts
    large_node "$1" kube_proxy_rules "$2"
    # A sleep that is begun first keeps the period, however long the commit takes.
    while :; do
        sleep "$3" &
        real "$1" iptables -t nat -A KUBE-POSTROUTING -m mark --mark "$RANDOM" -j RETURN
        wait
    done >/dev/null &
    for command in doctor "trace 10.244.0.1 10.96.0.50:80"; do
        verdicts=0
        for _ in $(seq $BUSY_RUNS); do
            # shellcheck disable=SC2086
            if /usr/bin/time -q -a -o /run/costs -f %e "$SHIM" $command >/run/report &&
                grep -qE '^(ok +forward-path|accept):' /run/report; then verdicts=$((verdicts + 1)); fi
            sleep 0.3
        done
        printf '%s %s ' $verdicts "$(sort -n /run/costs | tail -n 1)"
        rm /run/costs
    done
    kill $!
}

busy_row() {
    on_new_host busy "$@" | awk -v head="| $1 | $2 | $3" -v runs=$BUSY_RUNS '{
        printf "%s | %d | %.2f | %d | %.2f |\n", head, $1, $2, $3, $4
        exit $1 < runs || $3 < runs
    }' || echo "| $1 | $2 rules, a commit every $3 s | a verdict from every run" >>"$TOOLS/over"
}

# capturing BACKEND RULESET STATUS: the cost of capture, its file's bytes, and the cost of doctor on that
# file, which must end with STATUS.
capturing() {
    large_node "$1" "$2" $DOCTOR_RULES
    least_cost 0 "$SHIM" capture /run/node.tgz
    stat -c %s /run/node.tgz
    least_cost "$3" "$SHIM" doctor --from /run/node.tgz
}

capture_row() {
    on_new_host capturing "$@" | tr '\n' ' ' | awk -v head="| $1 | ${2%_rules}" -v most_seconds=$CAPTURE_SECONDS \
        -v most_memory=$CAPTURE_MEGABYTES -v most_file=$CAPTURE_FILE_MEGABYTES '{
        memory = $2 * 1024 / 1e6; file = $3 / 1e6
        printf "%s | %.2f | %.0f | %.1f | %.2f |\n", head, $1, memory, file, $4
        exit $1 > most_seconds || memory > most_memory || file > most_file
    }' || echo "| $1 | $2 | capture $CAPTURE_SECONDS s, $CAPTURE_MEGABYTES MB, a file of $CAPTURE_FILE_MEGABYTES MB" >>"$TOOLS/over"
}

section_busy() {
    local backend
    heading backend rules "a commit every, s" "doctor's verdicts of $BUSY_RUNS" "slowest, s" "trace's" "slowest, s"
    for backend in legacy nft; do
        busy_row $backend 10000 1
        busy_row $backend $DOCTOR_RULES 5
    done
}

section_capture() {
    local backend
    heading backend "$DOCTOR_RULES rules" "capture, s" "peak, MB" "file, MB" "doctor --from, s"
    for backend in legacy nft; do
        capture_row $backend kube_proxy_rules 0
        capture_row $backend forward_rules 1
    done
}

section_doctor() {
    heading backend "$DOCTOR_RULES rules" "doctor, s" "peak, MB" "growth for 4 times the rules" "trace, s" "peak, MB"
    doctor_row legacy kube_proxy_rules 0 10.96.12.50:80
    doctor_row legacy forward_rules 1 10.244.0.2:80
    doctor_row nft kube_proxy_rules 0 10.96.12.50:80
    doctor_row nft forward_rules 1 10.244.0.2:80
}
