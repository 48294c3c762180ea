# shellcheck shell=bash
# On a host without kubelet, the shim follows real dockerd, though the other backend has more rules.
# doctor's fixes are tried under it too.
. scripts/lib/debs.sh
. tests/e2e/lib/doctor.sh
. tests/e2e/lib/engines.sh
. tests/e2e/lib/firewalld.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/strays.sh

prepare() {
    need_pods
    need_engines
    need_firewalld
    unpack_debs docker docker.io containerd
}

# Its sockets and data are in the host's own /run and /var, and it finds the machine's cgroups and
# sysctls read-only. It runs no container.
start_docker() {
    add_packages docker
    echo '{}' >"$WORK/docker.json"
    # dockerd makes FORWARD drop only if it is the one to turn forwarding on.
    echo 0 >/proc/sys/net/ipv4/ip_forward
    start_dockerd
}

start_dockerd() {
    start_daemon dockerd dockerd --config-file="$WORK/docker.json" --host=unix:///run/docker.sock \
        --data-root="$WORK/docker" --storage-driver=vfs --group=root
    wait_until 60 docker --host=unix:///run/docker.sock version
}

# outweighs_stray_rules BACKEND
outweighs_stray_rules() {
    make_host "$1"
    start_docker
    expect_shim_follows_daemon DOCKER-USER 4
}

# A stand-in for a container on docker0, and a server beyond the host.
make_container_and_server() {
    ip netns add container
    ip link add veth0123456 up master docker0 type veth peer name eth0 netns container
    ip -n container -batch - <<END
link set eth0 up
address add 172.17.0.2/16 dev eth0
route add default via 172.17.0.1
END
    make_machine server
    serve server
    SERVER=$(pod_address server 4)
    wait_until 10 answers server container "$SERVER" "$POD_PORT"
}

# A fix calls this.
systemctl() {
    expect_equal "the fix's call" "restart docker" "$*"
    stop_daemon dockerd
    start_dockerd
}

# is_restarted_after_a_flush BACKEND
is_restarted_after_a_flush() {
    make_host "$1"
    start_docker
    make_container_and_server
    "$SHIM" doctor --strict
    iptables -t nat -F
    iptables -F
    not answers server container "$SERVER" "$POD_PORT"
    expect_equal "flushed and forward-path" "fail fail" "$(check flushed status) $(check forward-path status)"
    eval "$(check flushed fix)"
    wait_until 10 answers server container "$SERVER" "$POD_PORT"

    # Docker's own way of turning forwarding on keeps the host from routing between its networks.
    iptables -P FORWARD ACCEPT
    echo 0 >/proc/sys/net/ipv4/ip_forward
    eval "$(check forwarding fix)"
    wait_until 10 answers server container "$SERVER" "$POD_PORT"
    expect_contains "FORWARD's policy" "-P FORWARD DROP" "$(iptables -S FORWARD)"
    "$SHIM" doctor --strict
}

# Docker does not start if its bridge is in another zone than its own.
keeps_its_zone() {
    make_host nft
    start_firewalld nftables
    start_docker
    make_container_and_server
    expect_equal firewalld ok "$(check firewalld status)"
    firewall-cmd --zone=block --change-interface=docker0
    not answers server container "$SERVER" "$POD_PORT"
    fix forward-path fail
    expect_equal "docker0's zone" docker "$(firewall-cmd --get-zone-of-interface=docker0)"
    systemctl restart docker
    wait_until 10 answers server container "$SERVER" "$POD_PORT"
}

# run_container NAME OPTION...: it answers with its name, by the host's socat.
run_container() {
    docker run --detach --name "$1" --volume /usr:/usr:ro "${@:2}" empty \
        socat -U "TCP-LISTEN:$POD_PORT,fork,reuseaddr" "EXEC:echo $1"
    ln -s "/proc/$(docker inspect --format '{{.State.Pid}}' "$1")/ns/net" "/run/netns/$1"
}

# is_named TEXT TABLE RULE...: the rule cuts the container off, and doctor fails with TEXT.
is_named() {
    iptables -t "$2" -I "${@:3}"
    not answers gateway web 192.0.2.1 "$POD_PORT"
    expect_equal forward-path fail "$(check forward-path status)"
    expect_contains forward-path "$1" "$(check forward-path summary)"
    iptables -t "$2" -D "${@:3}"
}

# A current Docker with real containers, behind a gateway that has no route to them.
tells_policy_from_faults() {
    make_host nft
    ip netns add gateway
    ip link set nowhere netns gateway
    printf '%s\n' 'link set lo up' 'link set nowhere up' 'address add 192.0.2.1/24 dev nowhere' | ip -n gateway -batch -
    ip route add default via 192.0.2.1
    serve gateway
    start_new_docker
    mkdir "$WORK/image"
    ln -s usr/{bin,lib,lib64} "$WORK/image"
    tar -C "$WORK/image" -c . | docker import - empty
    docker network create --internal inner
    run_container web --publish "80:$POD_PORT" --publish "127.0.0.1:81:$POD_PORT"
    run_container hidden --network inner
    wait_until 10 answers web gateway $HOST_IPV4
    answers gateway web 192.0.2.1 "$POD_PORT"
    "$SHIM" doctor --strict

    iptables -A INPUT -i eth0 -j DROP
    iptables -I DOCKER-USER -i eth0 -m conntrack --ctstate NEW ! -s 203.0.113.0/24 -j DROP
    "$SHIM" doctor --strict
    iptables -F DOCKER-USER

    is_named "DOCKER-USER" filter DOCKER-USER -i eth0 -j DROP
    is_named "POSTROUTING in ip mangle" mangle POSTROUTING -o docker0 -j DROP
    is_named "masquerade" nat POSTROUTING -o eth0 -j ACCEPT
}

for backend in legacy nft; do
    add_case outweighs_stray_rules $backend
    add_case is_restarted_after_a_flush $backend
done
add_case keeps_its_zone
add_case tells_policy_from_faults
