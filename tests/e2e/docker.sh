# shellcheck shell=bash
# On a host without kubelet, the shim follows real dockerd, though the other backend has more rules.
# doctor's fixes are tried under it too.
. scripts/lib/debs.sh
. tests/e2e/lib/doctor.sh
. tests/e2e/lib/firewalld.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/strays.sh

prepare() {
    need_pods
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

for backend in legacy nft; do
    add_case outweighs_stray_rules $backend
    add_case is_restarted_after_a_flush $backend
done
add_case keeps_its_zone
