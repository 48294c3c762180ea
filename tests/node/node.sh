# shellcheck shell=bash
# The cases of scripts/node-test, as a topic for tests/e2e/lib/topic. Each boots a node of its own.
export TIME_LIMIT=1800
. tests/node/cluster.sh
. tests/node/examples.sh
. tests/node/wrapper.sh

readonly API_SERVICE=10.96.0.1:443
# The addresses that tests/node/pods gives out.
readonly CLUSTER_IP=10.96.0.80:80 WEB_PORT=$NODE:8080 LB_PORTS=("$NODE:8081" "$NODE:8082") LB_NET_ADMIN_PORT=$NODE:8083

step() {
    say "== $SECONDS s: $*"
    "$@"
}

# label BACKEND: what `iptables --version` calls it.
label() { if [ "$1" = nft ]; then echo "(nf_tables)"; else echo "(legacy)"; fi; }

# pods BACKEND: the host has its own iptables, and the pods have the shim.
pods() {
    BACKEND=$1 OTHER=$(other_than "$1")
    step boot_node
    on_node install_iptables "$BACKEND"
    step join_node
    wait_until $PATIENCE on_node has_kubelet_chains "$BACKEND"
    # Early, so that `watch` sees the pods start, and the wait for the first probe costs nothing.
    # The probe runs more often than in the example, to shorten the later waits for it.
    sed 's/periodSeconds: 60/periodSeconds: 20/' docs/examples/daemonset.yaml | kubectl create -f -

    step kube_proxy_serves
    step load_balancer_forwards
    step doctor_passes
    step doctor_names_planted_faults
    step non_root_pod_writes_rules
    step unchanged_image_writes_rules
    on_node expect_never_loaded "$OTHER"
    step example_alerts_on_strays
    step load_balancer_forwards_with_net_admin_alone
    step kube_proxy_recovers_from_a_flush
    step doctor_fails_while_pods_are_broken
    step doctors_fix_repairs_the_last_pod
    on_node expect_empty "$OTHER"

    # Its probes would slow the rest.
    kubectl delete --wait=false -f docs/examples/daemonset.yaml
    step containers_names_the_stray_pod
    step wrapper_makes_every_pod_agree
    step pods_outlive_the_wrapper
}

kube_proxy_serves() {
    not reaches_web $CLUSTER_IP
    start_pods kube-proxy web
    expect_contains "a write to kube-proxy's root" Read-only "$(in_pod kube-proxy touch /run/file 2>&1 || true)"
    wait_until $PATIENCE reaches_web $CLUSTER_IP
    expect_equal "the service's answer to a pod" web "$(in_pod web wget -qO- http://$CLUSTER_IP)"
    on_node has_chain "$BACKEND" KUBE-SERVICES
    web_is_connected
}

# The CNI plugins' rules work: the hostPort, and masquerade.
web_is_connected() {
    wait_until $PATIENCE reaches_web $WEB_PORT
    wait_until $PATIENCE reaches_outside web
}

load_balancer_forwards() {
    local port container
    start_pods lb
    for port in "${LB_PORTS[@]}"; do wait_until $PATIENCE reaches_web "$port"; done
    for container in first second; do wait_until $PATIENCE logs_backend "$BACKEND" lb --container $container; done
}

# logs_backend BACKEND KUBECTL_ARGUMENT...: the container has printed that backend's version.
logs_backend() { grep -F "$(label "$1")" <<<"$(kubectl logs "${@:2}")"; }

load_balancer_forwards_with_net_admin_alone() {
    start_pods lb-net-admin
    wait_until $PATIENCE reaches_web $LB_NET_ADMIN_PORT
    wait_until $PATIENCE logs_backend nft lb-net-admin
}

doctor_passes() {
    wait_until $PATIENCE example_is Ready $DOCTOR
    diagnose in_example $DOCTOR
    expect_equal "doctor's problems on a healthy node" "" "$(problems)"
    expect_equal "watch's events on a healthy node" "" "$(example_log $DOCTOR)"
}

doctor_names_planted_faults() {
    local masquerade ONLY=forward-path
    doctor_names_a_drop "to the API server" $API_SERVICE "FORWARD -p tcp --dport 6443 -j DROP"
    doctor_names_a_drop "to kubelet" $NODE:10250 "INPUT -s 10.244.0.0/24 -j DROP"

    # Only `web` loses its masquerade.
    masquerade=$(on_node iptables --wait -t nat -S POSTROUTING | grep -F -- "-s $(pod_address web)/32")
    on_node eval "iptables --wait -t nat ${masquerade/#-A/-D}"
    not connects web $OUTSIDE:80
    diagnose in_example $DOCTOR
    expect_equal "forward-path without a masquerade" fail "$(check forward-path status)"
    expect_contains "the finding" "no rule masquerades" "$(check forward-path summary)"
    expect_contains "the finding" "($(pod_address web) to " "$(check forward-path summary)"
    on_node eval "iptables --wait -t nat $masquerade"
    reaches_outside web
}

# doctor_names_a_drop PHRASE ADDRESS:PORT RULE: RULE kills the pod `web`'s connection to that address.
# RULE is spelt as `trace` prints it.
doctor_names_a_drop() {
    local trace steps status=0
    connects web "$2"
    in_example $DOCTOR iptables-shim trace "$(pod_address web)" "$2"
    on_node eval "iptables --wait -I $3"
    not connects web "$2"
    diagnose in_example $DOCTOR
    expect_equal "forward-path with the rule $3" fail "$(check forward-path status)"
    expect_contains "the finding" "$1" "$(check forward-path summary)"
    expect_contains "the finding" "${3%% *}" "$(check forward-path summary)"

    trace=$(check forward-path fix | grep -o 'iptables-shim trace .*')
    # shellcheck disable=SC2086 # The image has no shell, and these words have no quotes.
    steps=$(in_example $DOCTOR $trace) || status=$?
    echo "$steps"
    expect_equal "the status of $trace" 1 $status
    expect_contains "the steps" "-A $3" "$steps"
    on_node eval "iptables --wait -D $3"
}

non_root_pod_writes_rules() {
    local rule="PREROUTING -t nat -d $NODE -p tcp --dport 8084 -j DNAT --to-destination"
    kubectl create -f docs/examples/non-root.yaml
    wait_until $PATIENCE example_is Ready $NON_ROOT
    wait_until $PATIENCE non_root_pod_lists_rules
    expect_equal "the pod's user" 65532 "$(as_non_root "" id -u)"

    rule+=" $(pod_address web):8080"
    not reaches_web $NODE:8084
    not in_example $NON_ROOT sh -c "iptables --wait -A $rule; exit"
    as_non_root "" sh -c "iptables --wait -A $rule; exit"
    wait_until $PATIENCE reaches_web $NODE:8084
    diagnose as_non_root ""
    expect_equal "doctor's problems in the non-root pod" "" "$(problems)"
    [ "$BACKEND" = nft ] || doctor_fixes_an_unreadable_lock
}

# The example's own program has run iptables-save, and saw the node's nat table.
non_root_pod_lists_rules() { grep -F -- '-A KUBE-SERVICES -d 10.96.0.80/32' <<<"$(example_log $NON_ROOT)"; }

doctor_fixes_an_unreadable_lock() {
    local without_dac_override='s/,+dac_override//'
    expect_equal "the lock's owner and mode" "0 600" "$(on_node stat -c '%u %a' /run/xtables.lock)"
    not as_non_root "$without_dac_override" iptables --wait -S INPUT
    diagnose as_non_root "$without_dac_override"
    expect_equal "privileges without the lock" fail "$(check privileges status)"
    on_node sh -exc "$(check privileges fix)"
    as_non_root "$without_dac_override" iptables --wait -S INPUT
}

unchanged_image_writes_rules() {
    on_node /opt/shim/iptables-shim mounts --format kubernetes --name app >"$WORK/mounts.yaml"
    not reaches_web $NODE:8085
    kubectl set env --local -f tests/node/pods/unchanged.yaml --output yaml "WRONG=$OTHER" "TARGET=$(pod_address web):8080" |
        kubectl patch --local -f - --patch-file "$WORK/mounts.yaml" --output yaml | kubectl create -f -
    wait_until $PATIENCE reaches_web $NODE:8085
    on_node real "$BACKEND" iptables --wait -t nat -C PREROUTING -p tcp --dport 8085 -j DNAT --to "$(pod_address web):8080"
    wait_until $PATIENCE example_is Ready unchanged
    expect_contains "explain in the pod" "/.iptables-shim/host/usr/sbin/xtables-$BACKEND-multi" \
        "$(in_example unchanged /.iptables-shim/iptables-shim explain)"
}

# kubelet stays paused, so its chains cannot guide the shim, and the only rules on the node are strays
# in the other backend.
kube_proxy_recovers_from_a_flush() {
    on_node signal STOP kubelet kube-proxy
    on_node flush "$BACKEND"
    on_node stray_rules "$OTHER" -A
    not reaches_web $CLUSTER_IP
    on_node signal CONT kube-proxy
    wait_until $PATIENCE reaches_web $CLUSTER_IP
    on_node has_chain "$BACKEND" KUBE-SERVICES
    on_node not has_chain "$BACKEND" KUBE-IPTABLES-HINT
    on_node stray_rules "$OTHER" -D
    on_node expect_empty "$OTHER"
    on_node signal CONT kubelet
}

# kubelet and kube-proxy restore their own rules. Nothing restores those of the CNI plugins.
doctor_fails_while_pods_are_broken() {
    local successful failed port
    wait_until $PATIENCE on_node has_kubelet_chains "$BACKEND"
    wait_until $PATIENCE example_is Ready=false $DOCTOR
    successful=$(probes successful) failed=$(probes failed)

    # kubelet has just been resumed, and keeps the node busy.
    wait_until $PATIENCE reaches_web $CLUSTER_IP
    not reaches_web $WEB_PORT
    not reaches_outside web
    diagnose in_example $DOCTOR
    expect_equal "doctor's problems after kubelet's chains are back" "fail flushed" "$(problems)"
    expect_contains "watch's events" flushed "$(example_log $DOCTOR)"

    # New pods work, but `web` still has neither its hostPort nor masquerade.
    recreate_pods lb lb-net-admin
    for port in "${LB_PORTS[@]}" $LB_NET_ADMIN_PORT; do wait_until $PATIENCE reaches_web "$port"; done
    not reaches_web $WEB_PORT
    diagnose in_example $DOCTOR
    expect_equal "doctor's problems with one old pod left" $'fail forward-path\nfail flushed' "$(problems)"

    wait_until $PATIENCE probes_exceed $((successful + failed))
    expect_equal "the count of successful probes" "$successful" "$(probes successful)"
    example_is Ready=false $DOCTOR
}

doctors_fix_repairs_the_last_pod() {
    local fix
    fix=$(check flushed fix)
    on_node eval "$fix"
    web_is_connected
    wait_until $PATIENCE reaches_web $CLUSTER_IP
    diagnose in_example $DOCTOR
    expect_equal "doctor's problems after the repair" "" "$(problems)"
    wait_until $PATIENCE example_is Ready $DOCTOR
}

# k3s BACKEND: the k3s recipe of docs/adopt.md, on a host without iptables. kubelet and the CNI plugins
# call the shim, and the bundle's own detect script would choose the other backend.
# The host starts empty, so kubelet's first call is a guess. tests/e2e/recipes.sh has the recipe on legacy.
k3s() {
    BACKEND=$1 OTHER=$(other_than "$1")
    step boot_node
    on_node make_k3s_host "$OTHER"
    step join_node
    step k3s_connects_a_pod
    on_node expect_never_loaded "$OTHER"
    step k3s_recovers_from_a_flush
    on_node k3s check-config
}

k3s_connects_a_pod() {
    wait_until $PATIENCE on_node has_kubelet_chains "$BACKEND"
    start_pods web
    web_is_connected
    on_node has_chain "$BACKEND" CNI-HOSTPORT-DNAT
    diagnose on_node with_k3s_variables
    expect_equal "doctor's problems on a healthy node" "" "$(problems)"
}

# kubelet's own calls must go back to the emptied backend, though only the other one holds rules.
k3s_recovers_from_a_flush() {
    on_node signal STOP kubelet
    on_node flush "$BACKEND"
    on_node stray_rules "$OTHER" -A
    not reaches_web $WEB_PORT
    on_node signal CONT kubelet
    wait_until $PATIENCE on_node has_kubelet_chains "$BACKEND"
    recreate_pods web
    web_is_connected
    on_node stray_rules "$OTHER" -D
    on_node expect_empty "$OTHER"
}

# The longer cases come first, so that the shorter ones fill the cores at the end.
for backend in legacy nft; do add_case pods $backend; done
add_case k3s nft
