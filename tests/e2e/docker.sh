# shellcheck shell=bash
# On a host without kubelet, the shim follows real dockerd, though the other backend has more rules.
. scripts/lib/debs.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/strays.sh

prepare() {
    need_pods
    unpack_debs docker docker.io containerd
}

# Its sockets and data are in the host's own /run and /var, and it finds the machine's cgroups and
# sysctls read-only. It runs no container.
start_docker() {
    add_packages docker
    echo '{}' >"$WORK/docker.json"
    # dockerd makes FORWARD drop only if it is the one to turn forwarding on.
    echo 0 >/proc/sys/net/ipv4/ip_forward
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

for backend in legacy nft; do add_case outweighs_stray_rules $backend; done
