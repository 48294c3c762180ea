# shellcheck shell=bash
# Rules that a confused program left in the backend that the host does not use.
. tests/e2e/lib/pods.sh

# Gives OTHER more rules than BACKEND has, so that a choice by count is wrong.
add_stray_rules() {
    local count
    count=$(($(rules_in "$BACKEND" | wc -l) + 100))
    {
        echo '*filter'
        seq -f '-A OUTPUT -p udp --dport %g -j ACCEPT' $count
        echo COMMIT
    } | real "$OTHER" iptables-restore --noflush
    STRAY_RULES=$(rules_in "$OTHER")
}

# OTHER holds the stray rules, if any were added, and nothing else.
expect_other_untouched() {
    local rules
    rules=$(rules_in "$OTHER")
    [ "$rules" = "${STRAY_RULES:-}" ] ||
        fail "$OTHER was written to:"$'\n'"$(diff <(echo "${STRAY_RULES:-}") <(echo "$rules") | head)"
}

# expect_shim_follows_daemon CHAIN 4|6...: the host's daemon blocks forwarding, and a rule that a
# container puts in CHAIN lets it through. In the other backend that rule would have no effect.
expect_shim_follows_daemon() {
    local family address tools=([4]=iptables [6]=ip6tables)
    make_pod client
    make_pod server
    serve server
    add_stray_rules
    for family in "${@:2}"; do
        address=$(pod_address server "$family")
        wait_until 10 answers server host "$address" "$POD_PORT"
        not answers server client "$address" "$POD_PORT"
        in_container read-only "${tools[family]}" -w -I "$1" -i veth-+ -o veth-+ -j ACCEPT
        wait_until 10 answers server client "$address" "$POD_PORT"
    done
    expect_other_untouched
    expect_equal reason host-daemon "$(in_container read-only iptables-shim explain --json | jq -r .reason)"
}
