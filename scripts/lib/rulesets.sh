# shellcheck shell=bash
# Made-up rulesets, as input for iptables-restore.

# kube_proxy_rules COUNT: exactly COUNT rules (0, or 16 and more) in the shape that kube-proxy gives
# them. A service with two endpoints is eight rules in three chains.
kube_proxy_rules() {
    [ "$1" -gt 0 ] || return 0
    awk -v total="$1" 'BEGIN {
        print "*mangle\n:KUBE-PROXY-CANARY -\nCOMMIT"
        print "*filter\n:KUBE-PROXY-CANARY -\n:KUBE-FORWARD -\n-A FORWARD -j KUBE-FORWARD"
        print "-A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP"
        print "-A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT"
        print "-A KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT\nCOMMIT"
        print "*nat\n:KUBE-PROXY-CANARY -\n:KUBE-SERVICES -\n:KUBE-MARK-MASQ -\n:KUBE-POSTROUTING -"
        services = int((total - 8) / 8)
        for (s = 0; s < services; s++) printf ":KUBE-SVC-%016d -\n:KUBE-SEP-%015dA -\n:KUBE-SEP-%015dB -\n", s, s, s
        print "-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES"
        print "-A POSTROUTING -j KUBE-POSTROUTING\n-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000"
        for (s = 0; s < (total - 8) % 8; s++) print "-A KUBE-POSTROUTING -m mark --mark " s + 1 " -j MASQUERADE"
        for (s = 0; s < services; s++) {
            host = int(s / 256) % 256 "." s % 256
            note = "-m comment --comment default/service-" s ":http"
            service = sprintf("KUBE-SVC-%016d", s)
            print "-A KUBE-SERVICES -d 10.96." host " -p tcp --dport 80 " note " -j " service
            print "-A " service " ! -s 10.244.0.0/15 -p tcp --dport 80 " note " -j KUBE-MARK-MASQ"
            for (e = 0; e < 2; e++) {
                endpoint = sprintf("KUBE-SEP-%015d%s", s, e ? "B" : "A")
                pod = "10." 244 + e "." host
                print "-A " service " " note (e ? "" : " -m statistic --mode random --probability 0.5") " -j " endpoint
                print "-A " endpoint " -s " pod " " note " -j KUBE-MARK-MASQ"
                print "-A " endpoint " -p tcp " note " -j DNAT --to-destination " pod ":8080"
            }
        }
        print "COMMIT"
    }'
}

# plain_rules TABLE COUNT PER_CHAIN: the smallest rules there are, as in a block list.
plain_rules() {
    awk -v table="$1" -v total="$2" -v each="$3" 'BEGIN {
        print "*" table
        for (r = 0; r < total; r += each) print ":LIST-" r / each " -"
        for (r = 0; r < total; r++) print "-A LIST-" int(r / each) " -s 10." int(r / 65536) "." int(r / 256) % 256 "." r % 256 " -j RETURN"
        print "COMMIT"
    }'
}
