# shellcheck shell=bash
# The `containers` section of scripts/bench: the listing on a node with many containers and processes.

readonly CONTAINERS=500 PROCESSES_EACH=20 CONTAINERS_SECONDS=1
readonly TASKS=/run/containerd/io.containerd.runtime.v2.task/k8s.io

# An image with both real binaries, linked to BACKEND through Debian's alternatives.
make_listed_image() {
    local root=/run/listed name
    mkdir -p $root/{usr/{bin,sbin,local/{bin,sbin}},etc/alternatives,dev,run}
    : >$root/dev/null
    cp "$(command -v busybox)" $root/usr/bin/
    cp /usr/sbin/xtables-{legacy,nft}-multi $root/usr/sbin/
    for name in "${NAMES[@]}"; do
        ln -s "/etc/alternatives/$name" $root/usr/sbin/
        ln -s "/usr/sbin/${name/tables/tables-$1}" "$root/etc/alternatives/$name"
        ln -s "xtables-$1-multi" "$root/usr/sbin/${name/tables/tables-$1}"
    done
}

# start_listed NUMBER: a privileged container in the host's network, on an overlay of its own, and a
# stand-in for containerd's shim as its parent. The bundle has the size of a real pod's.
start_listed() {
    local bundle=$TASKS/$1
    mkdir -p "$bundle"/{rootfs,upper,work}
    printf '{"annotations": {"io.kubernetes.cri.sandbox-name": "pod-%s", "padding": "%020000d"}}' "$1" 0 >"$bundle/config.json"
    # shellcheck disable=SC2016
    (cd "$bundle" && exec /run/containerd-shim-runc-v2 -c '
        unshare --mount sh -ec "$1" - "$2" & echo $! >init.pid; wait' - \
        'mount -t overlay -o lowerdir=/run/listed,upperdir=upper,workdir=work overlay rootfs
        exec chroot rootfs /usr/bin/busybox sh -c "$1"' \
        "for _ in $(seq -s ' ' $((PROCESSES_EACH - 2))); do busybox sleep 9999 & done; : >/started; wait") >/dev/null &
    until [ -e "$bundle/upper/started" ]; do sleep 0.01; done
}

# listing BACKEND COUNT: the cost of `containers` on an nft node with COUNT containers that use BACKEND.
listing() {
    local number
    kubelet_chains nft
    make_listed_image "$1"
    cp /bin/sh /run/containerd-shim-runc-v2
    for ((number = 0; number < $2; number++)); do start_listed $number; done
    least_cost 0 "$SHIM" containers --json
    [ "$(grep -c '"pod": "pod-' /run/report)" -eq "$2" ] || die "the listing lacks some of $2 containers"
}

section_containers() {
    local backend costs
    need busybox:busybox-static
    heading "$CONTAINERS containers, $((CONTAINERS * PROCESSES_EACH)) processes" "containers, s" "peak, MB" "growth for 4 times as many"
    for backend in nft legacy; do
        costs="$(on_new_host listing $backend $((CONTAINERS / 4))) $(on_new_host listing $backend $CONTAINERS)"
        awk -v head="| linked to $backend, on an nft host" -v most=$CONTAINERS_SECONDS '{
            printf "%s | %.2f | %.0f | %.1f |\n", head, $3, $4 * 1024 / 1e6, $3 / $1
            exit $3 > most || $3 / $1 > 4.8
        }' <<<"$costs" || echo "| $backend | containers $CONTAINERS_SECONDS s, or growth with their number" >>"$TOOLS/over"
    done
}
