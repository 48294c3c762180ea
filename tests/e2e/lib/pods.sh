# shellcheck shell=bash
# Pods: named network namespaces with an address of each family, which `ip netns exec NAME` enters.

export POD_RANGES=10.244.0.0/16,fd00:244::/48
export POD_PORT=8080
POD_NUMBER=1

need_pods() { need socat:socat jq:jq; }

# make_pod NAME: a pod that the host routes to over the veth veth-NAME.
make_pod() {
    plug_pod "$1" 0
    ip address add 10.244.0.1/32 dev "veth-$1"
    ip address add fd00:244:0:0::1/128 dev "veth-$1" nodad
    ip route add "$(pod_address "$1" 4)" dev "veth-$1"
    ip route add "$(pod_address "$1" 6)" dev "veth-$1"
}

# make_bridge_pod NAME: a pod on the bridge cni0.
make_bridge_pod() {
    if ! ip link show cni0 &>/dev/null; then
        ip link add cni0 address 02:00:00:00:00:01 up type bridge
        ip address add 10.244.1.1/24 dev cni0
        ip address add fd00:244:0:1::1/64 dev cni0 nodad
    fi
    plug_pod "$1" 1
    ip link set "veth-$1" master cni0
    # A pod on the bridge reaches its neighbours directly.
    ip -n "$1" route add 10.244.1.0/24 dev eth0
    ip -n "$1" route add fd00:244:0:1::/64 dev eth0
}

# plug_pod NAME SUBNET: the namespace, its veth, and a default route to the subnet's first address.
plug_pod() {
    POD_NUMBER=$((POD_NUMBER + 1))
    ip netns add "$1"
    ip link add "veth-$1" up type veth peer name eth0 netns "$1"
    ip netns exec "$1" sh -c 'echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad'
    ip -n "$1" -batch - <<END
link set lo up
link set eth0 up
address add 10.244.$2.$POD_NUMBER/32 dev eth0
address add fd00:244:0:$2::$POD_NUMBER/128 dev eth0 nodad
route add default via 10.244.$2.1 dev eth0 onlink
route add ::/0 via fd00:244:0:$2::1 dev eth0 onlink
END
}

# pod_address NAME 4|6
pod_address() { ip -n "$1" "-$2" -json address show dev eth0 scope global | jq -er '.[0].addr_info[0].local'; }

# serve NAME: the pod answers every connection to POD_PORT with its name.
serve() {
    start_daemon "pod-$1" ip netns exec "$1" socat -U TCP6-LISTEN:$POD_PORT,ipv6only=0,fork,reuseaddr "EXEC:echo $1"
    wait_until 10 answers "$1" "$1" 127.0.0.1 $POD_PORT
}

# answers SERVER CLIENT ADDRESS [PORT]: a request from the pod CLIENT, or from `host`, is answered by
# the pod SERVER. PORT is 80 unless given.
answers() {
    local enter=() address=$3 answer
    [ "$2" = host ] || enter=(ip netns exec "$2")
    [[ $address != *:* ]] || address=[$address]
    answer=$("${enter[@]}" socat -u -T 2 "TCP:$address:${4:-80},connect-timeout=1" -) || return
    [ "$answer" = "$1" ] && return
    say "the answer was '$answer', not '$1'"
    return 1
}
