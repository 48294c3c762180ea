# shellcheck shell=bash
# The DaemonSets of docs/examples, and doctor's reports.

export DOCTOR=iptables-doctor NON_ROOT=iptables-non-root

# example_is Ready|Ready=false NAME
example_is() { pod_is "$1" --namespace kube-system --selector "app.kubernetes.io/name=$2"; }

# in_example NAME COMMAND...
in_example() { kubectl exec --quiet --namespace kube-system "daemonset/$1" -- "${@:2}"; }

# example_log NAME
example_log() { kubectl logs --namespace kube-system "daemonset/$1"; }

# diagnose RUNNER...: runs doctor through RUNNER, and keeps its report for `problems` and `check`.
# ONLY may name one check, which is quicker under emulation.
diagnose() {
    "$@" iptables-shim doctor ${ONLY:+--only "$ONLY"} --format json >"$WORK/report" || [ $? -eq 1 ]
    jq -r '.checks[] | "\(.status) \(.id): \(.summary)\n\(.fix)" | rtrimstr("\n")' "$WORK/report"
}

# The checks of the last report that are neither ok nor skipped, as "STATUS ID" lines.
problems() { jq -r '.checks[] | select(.status != "ok" and .status != "skip") | "\(.status) \(.id)"' "$WORK/report"; }

# check ID FIELD: of the last report.
check() { jq -er --arg id "$1" --arg field "$2" '.checks[] | select(.id == $id)[$field]' "$WORK/report"; }

# probes successful|failed: how many of doctor's readiness probes have ended so, by kubelet's count.
probes() {
    local metrics
    metrics=$(kubectl get --raw /api/v1/nodes/node/proxy/metrics/probes)
    sed -n "s/^prober_probe_total{container=\"doctor\".*result=\"$1\"} //p" <<<"$metrics" | jq --slurp 'add // 0'
}

# probes_exceed COUNT
probes_exceed() { [ $(($(probes successful) + $(probes failed))) -gt "$1" ]; }

# The example's readiness probe fails on rules in the other backend, of which doctor only warns.
example_alerts_on_strays() {
    local probe
    mapfile -t probe < <(kubectl get --namespace kube-system daemonset/$DOCTOR --output json |
        jq -r '.spec.template.spec.containers[0].readinessProbe.exec.command[]')
    in_example $DOCTOR "${probe[@]}"
    on_node stray_rules "$OTHER" -A
    not in_example $DOCTOR "${probe[@]}"
    on_node stray_rules "$OTHER" -D
}

# as_non_root EDIT COMMAND...: in the non-root pod, through its own `command` as edited by sed.
as_non_root() {
    local prefix
    mapfile -t prefix < <(kubectl get --namespace kube-system daemonset/$NON_ROOT --output json |
        jq -r '.spec.template.spec.containers[0].command[]' | sed "$1")
    in_example $NON_ROOT "${prefix[@]}" "${@:2}"
}
