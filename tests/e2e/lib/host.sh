# shellcheck shell=bash
# The throwaway host of a case.
. tests/e2e/lib/mounts.sh

HOST_IPV4=192.0.2.10
HOST_IPV6=2001:db8::10

# make_host BACKEND: a host whose own iptables is the real one of BACKEND, and whose /usr, /etc and
# /var a case may change. Sets BACKEND and OTHER.
make_host() {
    BACKEND=$1 OTHER=$(other_than "$1")
    export BACKEND OTHER
    overlay_system
    protect_kernel
    link_names "$(command -v "xtables-$BACKEND-multi")" /usr/sbin
    install -m 600 /dev/null /run/xtables.lock

    # An uplink that leads nowhere.
    echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
    ip link add eth0 type veth peer name nowhere
    ip address add $HOST_IPV4/24 dev eth0
    ip address add $HOST_IPV6/64 dev eth0 nodad
    ip link set nowhere up
    ip link set eth0 up
}

# in_container writable|read-only COMMAND...
in_container() { tests/e2e/lib/container "$@"; }

# add_packages NAME: puts on the host what `unpack_debs NAME` unpacked.
add_packages() {
    [ -n "${BACKEND:-}" ] || fail "add_packages needs make_host's overlays"
    cp -a "$CACHE/debs/$1"/{etc,usr} /
}

# The setting is this network namespace's own.
enable_forwarding() {
    echo 1 >/proc/sys/net/ipv4/ip_forward
    echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
}
