# shellcheck shell=bash
# Checks of the subcommands other than detect and explain --json, which `chooses` runs.

# doctor_json: whatever the node's health, and without the two checks that may load modules.
doctor_json() { iptables-shim doctor --format json --skip binaries,kernel || [ $? -le 2 ]; }

# reports BACKEND: explain and doctor both name it.
reports() {
    expect_contains "the explanation" "backend     $1" "$(iptables-shim explain)"
    expect_contains "the diagnosis" "\"backend\": \"$1\"" "$(doctor_json)"
}

# has_slept PID TIMES
has_slept() { [ "$(sed -n 's/^voluntary_ctxt_switches:\s*//p' "/proc/$1/status")" -ge "$2" ]; }

# watching COMMAND...: runs COMMAND once watch has taken a few polls. The events go to /tmp/events.
watching() {
    local watcher
    iptables-shim watch --interval 0.05 >/tmp/events &
    watcher=$!
    wait_until 30 has_slept $watcher 4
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
        expect_contains "pin's answer" "so it is not pinned" "$(iptables-shim pin --dir "$directory" 2>&1 || true)"
    else
        iptables-shim pin --dir "$directory" >/dev/null
        expect_equal "the pinned link" "/usr/sbin/xtables-$1-multi" "$(realpath "$directory/iptables")"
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
