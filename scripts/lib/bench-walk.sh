# shellcheck shell=bash
# The `walk` section of scripts/bench: `trace` over rules that cost a plain walker far more than their size.

readonly WALK_SECONDS=2 WALK_MEGABYTES=100

# unjudged_rules COUNT: five marks that may be set, and then COUNT rules that may match.
unjudged_rules() {
    awk -v count="$1" 'BEGIN {
        print "*filter"
        for (bit = 1; bit <= 16; bit *= 2) print "-A FORWARD -m limit --limit " bit "/s -j MARK --or-mark " bit
        for (r = 1; r <= count; r++) print "-A FORWARD -m length --length " r " -j ACCEPT"
        print "COMMIT"
    }' | real legacy iptables-restore
}

# jump_ladder COUNT: chains that each jump to the next one twice.
jump_ladder() {
    awk -v depth=$(($1 / 2)) 'BEGIN {
        print "*filter"
        for (c = 0; c <= depth; c++) print ":L" c " -"
        for (r = 0; r < 2 * depth; r++) print "-A L" int(r / 2) " -j L" int(r / 2) + 1
        print "-A FORWARD -j L0\nCOMMIT"
    }' | real legacy iptables-restore
}

# set_lookups COUNT: rules that each search a set of 90,000 addresses.
set_lookups() {
    awk -v count="$1" 'BEGIN {
        print "table ip site { set banned { type ipv4_addr; elements = {"
        for (e = 0; e < 90000; e++) printf "11.%d.%d.%d,\n", e / 65536, e / 256 % 256, e % 256
        print "}; }; chain pass { type filter hook forward priority 10;"
        for (r = 1; r <= count; r++) print "ip saddr @banned tcp dport " r " drop"
        print "}; }"
    }' | nft -f -
}

# service_endpoints COUNT: one service with so many endpoints.
service_endpoints() {
    awk -v count="$1" 'BEGIN {
        print "*nat"
        for (e = 0; e < count; e++) {
            odds = "-m statistic --mode random --probability " 1 / (count - e)
            print "-A PREROUTING -p tcp " odds " -j DNAT --to 10.244.0.2:" 1000 + e
        }
        print "COMMIT"
    }' | real legacy iptables-restore
}

# walking RULESET COUNT: the cost of a trace, which must accept.
walking() {
    "$1" "$2"
    make_pods 2
    least_cost 0 "$SHIM" trace 10.244.0.1 10.244.0.2:80
}

walk_row() {
    on_new_host walking "$1" "$2" | awk -v head="| ${1//_/ } | $2" -v seconds=$WALK_SECONDS -v most=$WALK_MEGABYTES '{
        megabytes = $2 * 1024 / 1e6
        printf "%s | %.2f | %.0f |\n", head, $1, megabytes
        exit $1 > seconds || megabytes > most
    }' || echo "| $1 | $2 | trace $WALK_SECONDS s, $WALK_MEGABYTES MB |" >>"$TOOLS/over"
}

section_walk() {
    heading rules count "trace, s" "peak, MB"
    walk_row unjudged_rules 10000
    walk_row unjudged_rules 40000
    walk_row jump_ladder 48
    walk_row set_lookups 1000
    walk_row set_lookups 4000
    walk_row service_endpoints 500
}
