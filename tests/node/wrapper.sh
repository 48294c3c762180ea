# shellcheck shell=bash
# The runtime wrapper under kubelet and containerd, with the pods of pods/wrapped.yaml.

readonly STRAY_PORT=8086 KLIPPER_PORT=8087 WRAPPED_PODS=(stray klipper ordinary)

shim_on_node() { on_node /opt/shim/iptables-shim "$@"; }

# start_wrapped_pods NAME...
start_wrapped_pods() {
    local name
    kubectl set env --local -f tests/node/pods/wrapped.yaml --output json "WRONG=$OTHER" |
        jq --args 'select(.metadata.name | IN($ARGS.positional[]))' "$@" | kubectl create -f -
    for name; do wait_until "$PATIENCE" pod_is Ready "$name"; done
}

# pods_with STATUS: the pods to which `containers` gives it, a line each.
pods_with() {
    { shim_on_node containers --json || true; } | jq -r --arg status "$1" '.containers[] | select(.status == $status).pod'
}

# The node's own rules shut the port, so the pod opens it only by a rule in the same backend.
containers_names_the_stray_pod() {
    on_node iptables --wait -A INPUT -p tcp --dport $STRAY_PORT -j REJECT
    on_node modprobe ip_tables
    start_wrapped_pods stray
    wait_until "$PATIENCE" on_node sh -c "netstat -ltn | grep :$STRAY_PORT"
    not reaches_web "$NODE:$STRAY_PORT"
    expect_equal "the pods that fail" stray "$(pods_with fail)"
    kubectl delete pod --timeout="${PATIENCE}s" stray
    on_node real "$OTHER" iptables --wait -D INPUT -p tcp --dport $STRAY_PORT -j ACCEPT
}

wrapper_makes_every_pod_agree() {
    shim_on_node runtime enable containerd
    on_node restart_containerd
    start_wrapped_pods "${WRAPPED_PODS[@]}"
    wait_until "$PATIENCE" reaches_web "$NODE:$STRAY_PORT"
    wait_until "$PATIENCE" reaches_web "$NODE:$KLIPPER_PORT"
    in_pod ordinary test ! -e /.iptables-shim
    on_node expect_empty "$OTHER"
    shim_on_node containers
    expect_equal "the wrapped pods that are ok" $'klipper\nstray' "$(pods_with ok | grep -xE 'klipper|stray' | sort)"
    on_node not grep -F /.iptables-shim /proc/1/mountinfo
}

pods_outlive_the_wrapper() {
    local name
    shim_on_node runtime disable containerd
    on_node restart_containerd
    for name in "${WRAPPED_PODS[@]}"; do wait_until "$PATIENCE" in_pod "$name" sh -c '(sleep 1; kill 1) >/dev/null 2>&1 &'; done
    for name in "${WRAPPED_PODS[@]}"; do
        wait_until "$PATIENCE" kubectl wait --for='jsonpath={.status.containerStatuses[0].restartCount}=1' --timeout=10s pod "$name"
        wait_until "$PATIENCE" in_pod "$name" test ! -e /.iptables-shim
    done
    kubectl delete pod --timeout="${PATIENCE}s" "${WRAPPED_PODS[@]}"
}
