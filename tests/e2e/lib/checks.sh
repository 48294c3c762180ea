# shellcheck shell=bash
# What each backend holds.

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
