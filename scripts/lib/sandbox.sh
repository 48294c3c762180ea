# shellcheck shell=bash
# Throwaway hosts. Nothing done inside one reaches the machine's firewall, and none has a route out.

NAMES=(iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore)

# isolate COMMAND...: runs COMMAND as root of new network, mount and PID namespaces, with an empty
# /run and /dev/shm. Whatever it starts ends with it.
isolate() {
    local as_root=()
    # Two steps: the legacy table lists belong to root only if root is mapped before they are made.
    is_root || as_root=(unshare --map-root-user)
    "${as_root[@]}" unshare --net --mount --pid --fork --kill-child --mount-proc \
        sh -ec 'mount -t tmpfs -o mode=755 tmpfs /run; mount -t tmpfs tmpfs /dev/shm
            : >/run/throwaway-host; ip link set lo up; exec "$@"' - "$@"
}

# Checks that a throwaway host can be made, and can use both backends.
need_sandbox() {
    local backend
    need_iptables
    isolate true || die "cannot make namespaces; run as root, or allow unprivileged user namespaces." \
        "On Ubuntu 24.04 and later: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    for backend in legacy nft; do
        # The match loads nft_compat too, where it is a module.
        isolate "xtables-$backend-multi" iptables -A INPUT -m comment --comment probe &&
            isolate "xtables-$backend-multi" ip6tables -S >/dev/null && continue
        die "the kernel lacks the $backend backend; as root: modprobe -a ip_tables ip6_tables nf_tables nft_compat"
    done
}

# link_names BINARY DIRECTORY: makes DIRECTORY hold the six iptables names, all leading to BINARY.
link_names() {
    local name
    mkdir -p "$2"
    for name in "${NAMES[@]}"; do ln -sfn "$1" "$2/$name"; done
}

# other_than BACKEND
other_than() { if [ "$1" = nft ]; then echo legacy; else echo nft; fi; }

# real BACKEND TOOL ARGUMENT...: the real binary, bypassing the shim.
real() { "xtables-$1-multi" "${@:2}"; }

# kubelet_chains BACKEND: the chains that kubelet makes before any pod starts.
kubelet_chains() {
    local tool chain
    for tool in iptables ip6tables; do
        for chain in KUBE-IPTABLES-HINT KUBE-KUBELET-CANARY; do real "$1" "$tool" -w -t mangle -N "$chain"; done
    done
}

# Guards the inner half of a script, which changes the firewall, against being run by hand.
in_sandbox() { [ -e /run/throwaway-host ] || die "this half of the script runs only inside its own namespaces"; }
