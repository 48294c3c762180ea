# shellcheck shell=bash
# Checks of the subcommands other than detect and explain --json, which `chooses` runs.

# await COMMAND...: waits for it to succeed.
await() {
    local deadline=$((SECONDS + 30))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || fail "gave up waiting for '$*'"
        sleep 0.1
    done
}

# doctor_json: whatever the node's health.
doctor_json() { iptables-shim doctor --format json || [ $? -le 2 ]; }

# reports BACKEND: explain and doctor both name it.
reports() {
    contains "the explanation" "$(iptables-shim explain)" "backend  $1"
    contains "the diagnosis" "$(doctor_json)" "\"backend\": \"$1\""
}

# has_slept PID TIMES
has_slept() { [ "$(sed -n 's/^voluntary_ctxt_switches:\s*//p' "/proc/$1/status")" -ge "$2" ]; }

# watching COMMAND...: runs COMMAND once watch has taken a few polls. The events go to /tmp/events.
watching() {
    local watcher
    iptables-shim watch --interval 0.05 >/tmp/events &
    watcher=$!
    await has_slept $watcher 4
    "$@"
    kill $watcher
    wait $watcher
}

# pins BACKEND|nothing: installs into a new directory, pins there and uninstalls.
pins() {
    local directory
    directory=$(mktemp -d)
    iptables-shim install --all "$directory" >/dev/null
    if [ "$1" = nothing ]; then
        contains "pin's answer" "$(iptables-shim pin --dir "$directory" 2>&1 || true)" "only a guess"
    else
        iptables-shim pin --dir "$directory" >/dev/null
        same "the pinned link" "$(realpath "$directory/iptables")" "/usr/sbin/xtables-$1-multi"
    fi
    iptables-shim uninstall "$directory" >/dev/null
}

# subcommands_leave_no_trace BACKEND [WHAT_IS_PINNED]
subcommands_leave_no_trace() {
    no_trace reports "$1"
    no_trace watching true
    no_trace pins "${2:-$1}"
    no_trace iptables-shim forget
}

# bridge_check FIELD: of doctor's bridge-netfilter check.
bridge_check() { doctor_json | jq -r ".checks[] | select(.id == \"bridge-netfilter\") | .$1"; }
