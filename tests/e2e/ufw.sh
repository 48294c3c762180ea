# shellcheck shell=bash
# On a host without kubelet, the shim follows real ufw, though the other backend has more rules.
. scripts/lib/debs.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/strays.sh

prepare() {
    need_pods
    unpack_debs ufw ufw
}

start_ufw() {
    add_packages ufw
    # As the package's installation does.
    cp /usr/share/ufw/ufw.conf /usr/share/ufw/iptables/*.rules /etc/ufw
    sed -i 's/^IPT_SYSCTL=.*/IPT_SYSCTL=/' /etc/default/ufw
    ufw --force enable
}

# outweighs_stray_rules BACKEND
outweighs_stray_rules() {
    make_host "$1"
    enable_forwarding
    start_ufw
    expect_shim_follows_daemon FORWARD 4 6
}

for backend in legacy nft; do add_case outweighs_stray_rules $backend; done
