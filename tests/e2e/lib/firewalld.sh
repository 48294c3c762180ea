# shellcheck shell=bash
# Real firewalld on make_host's host, with a D-Bus of its own.
. scripts/lib/debs.sh

need_firewalld() { unpack_debs firewalld firewalld; }

# start_firewalld nftables|iptables [RANGES]: with that backend of its own. It trusts the sources in
# RANGES, a list with commas, also after a reload.
start_firewalld() {
    local ranges
    add_packages firewalld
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
