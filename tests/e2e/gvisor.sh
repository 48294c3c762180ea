# shellcheck shell=bash
# Real gVisor, which has legacy tables but no list of them, and no nf_tables.
. scripts/lib/debs.sh

prepare() { unpack_debs runsc runsc; }

# in_gvisor SCRIPT
in_gvisor() {
    "$CACHE/debs/runsc/usr/bin/runsc" --ignore-cgroups --network=none --net-raw --root /run/runsc \
        "do" env PATH="/run/shim:$PATH" sh -ec "$1"
}

sees_the_rules() {
    local said
    link_names iptables-shim /run/shim
    cp "$SHIM" /run/shim/iptables-shim
    said=$(in_gvisor '
        iptables -t nat -N MINE
        iptables -t nat -A OUTPUT -p tcp --dport 80 -j REDIRECT --to-ports 81
        iptables-shim explain
        iptables-shim doctor || echo "doctor ended with $?"' | tr -s ' ')
    echo "$said"
    expect_contains "the explanation" $'\nrules 1 0 (not loaded)\n' "$said"
    expect_contains "the explanation" $'\nbackend legacy\nreason rule-count' "$said"
    not grep -E '^doctor ended|^unknown' <<<"$said"
}

add_case sees_the_rules
