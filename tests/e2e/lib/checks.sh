# shellcheck shell=bash
# Assertions, and waiting for a condition.

fail() {
    say "FAILED: $*"
    show_callers
    exit 1
}

show_failed_command() {
    say "FAILED: $BASH_COMMAND"
    show_callers
}

# The lines of the case that led here, innermost first.
show_callers() {
    local frame
    for ((frame = 2; frame < ${#FUNCNAME[@]} - 1; frame++)); do
        say "  in ${FUNCNAME[frame]}, ${BASH_SOURCE[frame]}:${BASH_LINENO[frame - 1]}"
    done
}

# not COMMAND...: unlike `!`, this stops a case when COMMAND succeeds.
not() { ! "$@"; }

# expect_equal WHAT EXPECTED ACTUAL
expect_equal() { [ "$2" = "$3" ] || fail "$1: expected '$2', got '$3'"; }

# wait_until SECONDS COMMAND...: tries COMMAND until it succeeds, and fails the case at the deadline.
wait_until() {
    local deadline=$((SECONDS + $1))
    until "${@:2}" >"$WORK/last-try" 2>&1; do
        [ $SECONDS -lt $deadline ] || fail "waited $1 s for: ${*:2}"$'\n'"$(cat "$WORK/last-try")"
        sleep 0.1
    done
}

# rules_in BACKEND: its rules and user chains, of both families.
rules_in() {
    { real "$1" iptables-save && real "$1" ip6tables-save; } | sed -nE '/^-A /p; s/^:([^ ]+) - .*/-N \1/p'
}

# has_chain BACKEND CHAIN: in any table of either family. Unlike `iptables -S`, it registers no table.
has_chain() { grep -qxF -- "-N $2" <<<"$(rules_in "$1")"; }

# expect_empty BACKEND
expect_empty() {
    local rules
    rules=$(rules_in "$1")
    [ -z "$rules" ] || fail "$1 should be empty, but holds:"$'\n'"$(head <<<"$rules")"
}

log_rules() {
    local backend
    for backend in legacy nft; do rules_in $backend >"$LOGS/rules-$backend.log" 2>&1; done
}
