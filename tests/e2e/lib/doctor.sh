# shellcheck shell=bash
# Asking doctor, and running its fixes.
. tests/e2e/lib/pods.sh

# check ID FIELD
check() { { "$SHIM" doctor --format json --only "$1" || true; } | jq -r ".checks[0].$2"; }

# run_fix ID: backups go to $WORK.
run_fix() { check "$1" fix | (cd "$WORK" && sh -ex); }

# follow_advice ID: runs the commands that the fix only suggests, as an operator who agrees would.
follow_advice() { check "$1" fix | sed -n 's/^#   //p' | grep . | sh -ex; }

# fix ID STATUS: the check has that status until its fix is run.
fix() {
    expect_equal "$1" "$2" "$(check "$1" status)"
    run_fix "$1"
    expect_equal "$1 after its fix" ok "$(check "$1" status)"
}

# make_machine NAME: as make_pod, but with an interface that doctor does not take for a pod's.
make_machine() {
    make_pod "$1"
    ip link set "veth-$1" down
    ip link set "veth-$1" name "eth-$1" up
    ip route add "$(pod_address "$1" 4)" dev "eth-$1"
}
