# shellcheck shell=bash disable=SC2154
# The `wrapper` section of scripts/bench: what the runtime wrapper adds to a container's start.

readonly WITHOUT_NET_ADMIN_MS=2 WITH_NET_ADMIN_MS=20
readonly WRAPPER=/etc/iptables-shim/runtimes/podman-crun/iptables-shim-crun

# Makes $WRAPPER as an operator does, under a private /etc.
enable_wrapper() {
    mkdir /run/etc /run/etc-work
    mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
    mount -t tmpfs -o mode=755 tmpfs /opt
    cp "$SHIM" /opt/
    printf '[engine]\nruntime = "crun"\n' >/run/containers.conf
    /opt/iptables-shim runtime enable podman --config /run/containers.conf >/dev/null
}

# wrapper_bundle host|own CAPABILITY...: /run/bundle, with this machine's iptables and crun's example
# configuration. /run/bundle/original is a copy of that, which the wrapper does not edit.
wrapper_bundle() {
    local root=/run/bundle/rootfs libraries
    mkdir -p $root/usr/sbin
    cp /usr/sbin/xtables-*-multi $root/usr/sbin/
    cp "$TOOLS/nothing" $root/
    link_names xtables-legacy-multi $root/usr/sbin
    mapfile -t libraries < <(ldd /usr/sbin/xtables-*-multi | grep -oP '\s\K/\S+' | sort -u)
    cp -rL --parents /usr/lib/*/xtables "${libraries[@]}" $root
    crun spec --bundle /run/bundle
    jq --arg network "$1" --args '.process += {args: ["/nothing"], terminal: false}
        | .process.capabilities.bounding += ($ARGS.positional | map("CAP_" + .))
        | .mounts |= map(select(.type != "cgroup"))
        | .linux.namespaces |= map(select(.type != "network" or $network == "own"))' \
        "${@:2}" </run/bundle/config.json >/run/bundle/original
}

# starting CONTAINER BACKEND LIMIT injected|alone host|own CAPABILITY...: a row for a node with 10,000
# rules. It times a whole `run`, so that the runtime's work on the added mounts counts too.
starting() {
    local restore="cp /run/bundle/original /run/bundle/config.json" times outcome=injected
    local words="--root /run/state --cgroup-manager disabled run --bundle /run/bundle app"
    # This hides the machine's cgroups.
    mount -t tmpfs -o ro tmpfs /sys/fs/cgroup
    kube_proxy_rules 10000 | real "$2" iptables-restore
    kubelet_chains "$2"
    enable_wrapper
    wrapper_bundle "${@:5}"
    [[ $1 != *lacks* ]] || rm "/run/bundle/rootfs/usr/sbin/xtables-$2-multi"

    $restore
    # shellcheck disable=SC2086
    $WRAPPER $words
    ! cmp -s /run/bundle/{original,config.json} || outcome=alone
    [ "$outcome" = "$4" ] || die "a container with $1 is not $4"
    mapfile -t times < <("$TOOLS/race" "$rounds" "$restore" "$(command -v crun) $words" \
        "$restore" "$WRAPPER $words")
    echo "${times[*]}" | awk -v head="| $1 | $2" -v limit="$3" '{
        printf "%s | %.1f | %.1f | %d |\n", head, $1 / 1000, ($2 - $1) / 1000, limit
        exit NF != 2 || $2 - $1 > limit * 1000
    }' || echo "| $1 | $2 | the wrapper adds over $3 ms" >>"$TOOLS/over"
}

section_wrapper() {
    local backend
    need crun:crun jq:jq
    heading container host "crun alone, ms" "the wrapper adds, ms" limit
    on_new_host starting "no NET_ADMIN" nft $WITHOUT_NET_ADMIN_MS alone host NET_RAW
    on_new_host starting "own network" nft $WITH_NET_ADMIN_MS alone own NET_ADMIN NET_RAW
    on_new_host starting "own network, no NET_RAW" nft $WITH_NET_ADMIN_MS injected own NET_ADMIN
    for backend in legacy nft; do
        on_new_host starting "host's network" $backend $WITH_NET_ADMIN_MS injected host NET_ADMIN NET_RAW
        on_new_host starting "host's network, lacks the backend" $backend $WITH_NET_ADMIN_MS injected host NET_ADMIN NET_RAW
    done
}
