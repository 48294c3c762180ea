# shellcheck shell=bash
# What a scenario can assert.

readonly REQUESTS=/var/log/module-requests

# not_loaded PATTERN: no module's whole name matches.
not_loaded() { ! grep -E "^($1) " /proc/modules || fail "those modules are loaded"; }

# Stand-ins for the real binaries only print their backend, so that any trace is the shim's own.
make_stand_ins() {
    local backend
    mkdir /opt/stand-ins
    for backend in legacy nft; do printf '#!/bin/sh\necho %s\n' $backend >/opt/stand-ins/xtables-$backend-multi; done
    chmod +x /opt/stand-ins/*
}

stand_in() { IPTABLES_SHIM_BIN_DIR=/opt/stand-ins "$@"; }

# The module requests so far, and the legacy tables of this namespace where they can be listed.
traces() {
    local list
    echo "$(<$REQUESTS)"
    for list in /proc/net/ip{,6}_tables_names; do [ ! -r "$list" ] || echo "$list: $(<"$list")"; done
}

# no_trace COMMAND...: it asks for no module and registers no table.
no_trace() {
    local before after
    before=$(traces)
    "$@"
    after=$(traces)
    [ "$after" = "$before" ] || fail "'$*' left a trace:"$'\n'"$(diff -U0 <(echo "$before") - <<<"$after")"
}

# at_most_one_request COMMAND...
at_most_one_request() {
    local before
    before=$(wc -l <$REQUESTS)
    "$@"
    [ "$(wc -l <$REQUESTS)" -le $((before + 1)) ] || fail "'$*' made more than one module request"
}

# only_nft_requests COMMAND...: to try nft for a guess, the shim may ask for its modules.
only_nft_requests() {
    local before
    before=$(wc -l <$REQUESTS)
    "$@"
    ! tail -n +$((before + 1)) $REQUESTS | grep -vE ' (net-pf-16-proto-12|nfnetlink-subsys-1[01]|ipt_tcp|nft-chain-(2|10)-nat|crypto-crc32c.*)$' ||
        fail "'$*' made those module requests"
}

# prints TEXT COMMAND...: it succeeds, with just that output.
prints() {
    local output
    output=$("${@:2}" 2>&1) || fail "'${*:2}' ended with status $?: $output"
    expect_equal "the output of '${*:2}'" "$1" "$output"
}

# explains BACKEND REASON
explains() {
    local json
    json=$(iptables-shim explain --json)
    expect_contains "the explanation" "{backend:$1,reason:$2," "${json//[\"[:space:]]/}"
}

# chooses BACKEND REASON [GUARD]: the subcommands and proxy mode agree, and each passes the guard.
chooses() {
    local guard=${3:-no_trace}
    "$guard" explains "$1" "$2"
    "$guard" prints "$1" iptables-shim detect
    "$guard" prints "$1" stand_in iptables -S
    "$guard" prints "$1" stand_in ip6tables-restore
}

# dnat_rules BACKEND TOOL: reads them without loading the backend.
dnat_rules() {
    if [ "$1" = nft ] && [ ! -e /sys/module/nf_tables ]; then return; fi
    real "$1" "$2-save" 2>/dev/null | grep -e '-j DNAT' || true
}

# add_dnat TOOL ADDRESS: through the shim, sends port 80 of a loopback address to port 8080.
add_dnat() { "$1" -t nat -A OUTPUT -p tcp --dport 80 -j DNAT --to-destination "$2:8080"; }

# nat_works BACKEND TOOL ADDRESS [CALLER...]: a DNAT rule added through the shim is in BACKEND and
# not in the other, and carries a connection that failed without it.
nat_works() {
    local other
    other=$(other_than "$1")
    echo answer >/tmp/index.html
    httpd -p "$3:8080" -h /tmp
    ! wget -qO- "http://$3" 2>/dev/null || fail "port 80 answers without a rule"
    "${@:4}" add_dnat "$2" "$3"
    expect_contains "the $1 backend" "$3:8080" "$(dnat_rules "$1" "$2")"
    expect_equal "the $other backend" "" "$(dnat_rules "$other" "$2")"
    prints answer wget -qO- "http://$3"
}

# nat_lands BACKEND [CALLER...]: in both families.
nat_lands() {
    nat_works "$1" iptables 127.0.0.1 "${@:2}"
    nat_works "$1" ip6tables '[::1]' "${@:2}"
}

# serves BACKEND REASON [GUARD]: the choice is right, and a NAT rule lands there.
serves() {
    chooses "$@"
    nat_lands "$1"
}

legacy_is_untouched() {
    not_loaded 'ip6?table_.*'
    prints "" cat /proc/net/ip{,6}_tables_names
}

nft_is_untouched() { not_loaded 'nfnetlink|nf_tables'; }

# right_or_stops BACKEND MISSING: proxy mode chooses BACKEND, or stops with status 4 and names MISSING.
right_or_stops() {
    local output status=0
    output=$(stand_in iptables -S 2>&1) || status=$?
    echo "without $2: status $status, $output"
    if [ $status -eq 4 ]; then
        expect_contains "the error" "$2" "$output"
    else
        expect_equal "the outcome" "0 $1" "$status $output"
    fi
}

# remembers_built_in BACKEND REASON MODULES: the choice read /proc/kallsyms, and found MODULES.
remembers_built_in() {
    local words
    chooses "$1" "$2"
    words=$(cut -d ' ' -f 3- "${IPTABLES_SHIM_STATE_DIR:-/run/iptables-shim}/built-in-netfilter")
    expect_equal "what is built in" "$3" "$(xargs -n 1 <<<"$words" | sort -u | xargs)"
}
