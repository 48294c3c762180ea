# shellcheck shell=bash
# Real firewalld on make_host's host, with a D-Bus of its own.
. scripts/lib/debs.sh
. tests/vm/apt.sh

need_firewalld() { unpack_debs firewalld firewalld; }

# Debian 13's firewalld is all Python, so it runs on the dependencies that need_firewalld unpacks.
need_firewalld_2() {
    local tree=$CACHE/debs/firewalld-2 WORK deb
    [ ! -d "$tree" ] || return 0
    say "Unpacking firewalld 2 into $tree"
    WORK=$(mktemp -d "$tree.XXXXXX")
    (cd "$WORK" && private_apt trixie "$(dpkg --print-architecture)" apt-get download -qq firewalld python3-firewall) ||
        die "cannot download Debian 13's firewalld"
    for deb in "$WORK"/*.deb; do dpkg-deb --extract "$deb" "$WORK/tree"; done
    mv -T "$WORK/tree" "$tree"
    rm -rf "$WORK"
}

# start_firewalld nftables|iptables [RANGES]: with that backend of its own. It trusts the sources in
# RANGES, a list with commas, also after a reload. With FIREWALLD_2=1 it is firewalld 2, and else 1.
start_firewalld() {
    local ranges
    add_packages firewalld
    if [ -n "${FIREWALLD_2:-}" ]; then
        rm -r /usr/lib/firewalld /usr/lib/python3/dist-packages/firewall
        add_packages firewalld-2
    fi
    sed -i "s/^FirewallBackend=.*/FirewallBackend=$1/" /etc/firewalld/firewalld.conf
    if [ -n "${2:-}" ]; then
        IFS=, read -ra ranges <<<"$2"
        printf '<zone target="ACCEPT">%s</zone>\n' "$(printf '<source address="%s"/>' "${ranges[@]}")" \
            >/etc/firewalld/zones/trusted.xml
    fi
    start_system_bus
    start_daemon firewalld firewalld --nofork --nopid --log-target=console
    wait_until 60 firewall-cmd --state
}

start_system_bus() {
    export DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/system-bus
    cat >/run/system-bus.conf <<END
<busconfig>
  <listen>$DBUS_SYSTEM_BUS_ADDRESS</listen>
  <policy user="root"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>
END
    start_daemon dbus dbus-daemon --nofork --config-file=/run/system-bus.conf
    wait_until 10 test -S /run/system-bus
}
