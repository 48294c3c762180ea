# shellcheck shell=bash
# The hosts that a scenario can set up, and the places and users that it can call from.

is_root() { [ "$EUID" -eq 0 ]; }

# node BACKEND: a host whose kubelet uses BACKEND.
node() {
    local table
    kubelet_chains "$1"
    real "$1" iptables -A INPUT -s 192.0.2.1 -m comment --comment node -j DROP
    # A node has used nat and ports by the time that a pod starts, if its kernel has them.
    real "$1" iptables -t nat -A OUTPUT -d 192.0.2.1 -j ACCEPT || true
    for table in filter nat; do real "$1" ip6tables -t $table -S >/dev/null || true; done
    modprobe xt_tcpudp
}

# flush BACKEND: takes away all that `node` made, as a firewall reload does.
flush() {
    real "$1" iptables -F
    real "$1" iptables -t nat -F
    real "$1" iptables -t mangle -X
    real "$1" ip6tables -t mangle -X
}

native_firewall() { nft 'add table inet firewall; add chain inet firewall input { type filter hook input priority 0; }'; }

# host_link BACKEND: the host's own iptables command, as Debian's alternatives make it.
host_link() {
    mkdir -p /etc/alternatives
    ln -s "xtables-$1-multi" "/usr/sbin/iptables-$1"
    ln -s "/usr/sbin/iptables-$1" /etc/alternatives/iptables
    ln -s /etc/alternatives/iptables /usr/sbin/iptables
}

# remove_modules PATTERN...: as if the kernel had been built without them.
remove_modules() {
    local pattern
    for pattern; do find /lib/modules -name "$pattern.ko*" -exec rm {} +; done
    depmod
}

remove_legacy() { remove_modules 'ip*_tables' 'ip*table_*'; }
remove_nft() { remove_modules nf_tables 'nft_*'; }

# in_pod FUNCTION...: with an empty network namespace, and no sight of the host's root or cache.
in_pod() { isolate /tests/vm/guest/run "$@"; }

# in_container FUNCTION...: the same on the host's network, as kube-proxy runs.
in_container() {
    unshare --mount --pid --fork --kill-child --mount-proc /tests/vm/guest/run with_empty /run "$@"
}

# with_empty DIRECTORY FUNCTION...: for use in a pod or a container.
with_empty() {
    mount -t tmpfs -o mode=755 tmpfs "$1"
    "${@:2}"
}

# An image with no /lib/modules and no modprobe. The kernel's own requests still reach the host's.
in_bare_pod() { in_pod with_empty /lib/modules with_empty /sbin "$@"; }

# as_user CAPABILITIES FUNCTION...: as a user other than root, with these ambient capabilities.
as_user() {
    XTABLES_LOCKFILE=/tmp/xtables.lock setpriv --reuid 1000 --regid 1000 --clear-groups \
        --inh-caps "$1" --ambient-caps "$1" /tests/vm/guest/run "${@:2}"
}

# as_built_in MODULES FUNCTION...: for use in a pod or a container. Makes loaded modules, given as
# "one|another", look as built-in ones do: absent from /proc/modules and /sys/module, and with
# untagged symbols. Debian builds none of them in.
as_built_in() {
    grep -vE "^($1) " /proc/modules >/run/modules
    mount --bind /run/modules /proc/modules
    # The kernel's own symbols are left out, since the whole list takes seconds to edit here.
    if [ "$1" != nfnetlink ]; then
        grep -F '[' /proc/kallsyms | sed -E "s/\t\[($1)\]$//" >/run/kallsyms
        mount --bind /run/kallsyms /proc/kallsyms
    fi
    with_empty /sys/module "${@:2}"
}
