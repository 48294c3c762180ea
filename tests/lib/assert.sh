# shellcheck shell=bash
# Assertions for every test that is written in shell. What is expected comes before what was found.

fail() {
    echo "FAILED: $*" >&2
    show_callers
    exit 1
}

# For an ERR trap.
show_failed_command() {
    echo "FAILED: $BASH_COMMAND" >&2
    show_callers
}

# The lines of the test that led here, innermost first.
show_callers() {
    local frame
    for ((frame = 2; frame < ${#FUNCNAME[@]} - 1; frame++)); do
        echo "  in ${FUNCNAME[frame]}, ${BASH_SOURCE[frame]}:${BASH_LINENO[frame - 1]}" >&2
    done
}

# not COMMAND...: unlike `!`, this stops a test when COMMAND succeeds.
not() { ! "$@"; }

# expect_equal WHAT EXPECTED ACTUAL
expect_equal() { [ "$2" = "$3" ] || fail "$1: expected '$2', got '$3'"; }

# expect_contains WHAT EXPECTED_PART ACTUAL
expect_contains() { [[ $3 == *"$2"* ]] || fail "$1: expected '$2' in '$3'"; }

# wait_until SECONDS COMMAND...: tries COMMAND until it succeeds, and fails the test at the deadline
# with the output of the last try. POLL_SECONDS is the pause between tries.
wait_until() {
    local deadline=$((SECONDS + $1)) last_try=${WORK:-/tmp}/last-try-$EUID-$BASHPID
    until "${@:2}" >"$last_try" 2>&1; do
        [ $SECONDS -lt $deadline ] || fail "waited $1 s for: ${*:2}"$'\n'"$(cat "$last_try")"
        sleep "${POLL_SECONDS:-0.1}"
    done
}
