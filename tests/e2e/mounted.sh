# shellcheck shell=bash
# The output of `mounts` under real podman, Docker and Compose. The image holds no shim: it is Debian 11's
# iptables 1.8.7 and fail2ban, with the entry scripts in unchanged-image/.
. tests/e2e/lib/engines.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/image-run.sh
. tests/e2e/lib/pods.sh
. tests/e2e/lib/versions.sh

IMAGE=localhost/unchanged
PACKAGES=$CACHE/roots/bullseye-fail2ban
DEVICE=(--device iptables-shim.io/host=all)
SPEC=/etc/cdi/iptables-shim.json

prepare() {
    need_pods
    need_kubernetes_programs kubectl
    need_engines
    need systemd-tmpfiles:systemd-standalone-tmpfiles
    need_version 1.8.7
    need_version 1.8.9
    locked bullseye-fail2ban unpack_packages
}

unpack_packages() {
    local WORK
    [ ! -d "$PACKAGES" ] || return 0
    announce "download fail2ban and iptables from Debian bullseye into $PACKAGES"
    WORK=$(mktemp -d -p "$CACHE/roots")
    fetch_packages bullseye "$(dpkg --print-architecture)" "$WORK/root" iptables fail2ban dash coreutils grep ||
        die "cannot download fail2ban from Debian bullseye"
    rm -rf "$WORK"/root/{*.deb,partial,lock,usr/share,etc/fail2ban/jail.d/*}
    mv -T "$WORK/root" "$PACKAGES"
    rm -rf "$WORK"
}

# import_image podman|docker: the packages, and what their install scripts and a Dockerfile would add.
import_image() {
    local root=$WORK/image name
    cp -a "$PACKAGES" "$root"
    mkdir -p "$root"/{etc/alternatives,etc/fail2ban,usr/sbin,run/fail2ban,var/log,tmp}
    for name in "${NAMES[@]}"; do
        ln -s "/etc/alternatives/$name" "$root/usr/sbin/"
        ln -s "/usr/sbin/${name/tables/tables-nft}" "$root/etc/alternatives/$name"
    done
    ln -s /run "$root/var/run"
    cp tests/e2e/unchanged-image/* "$root/usr/sbin/"
    printf '%s\n' '[web]' enabled=true filter=sshd logpath=/var/log/web.log "port=$POD_PORT" >"$root/etc/fail2ban/jail.local"
    : >"$root/var/log/web.log"
    tar -c -C "$root" . | "$1" import --change 'ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin' - $IMAGE
}

# set_up podman|docker BACKEND: a host with the engine, the image, the CDI spec, and a web server that the
# pod `client` reaches. RULE shuts that client out.
set_up() {
    make_host "$2"
    make_pod client
    RULE=(INPUT -s "$(pod_address client 4)" -p tcp --dport "$POD_PORT" -j REJECT --reject-with tcp-reset)
    start_daemon web socat -U "TCP4-LISTEN:$POD_PORT,fork,reuseaddr" "EXEC:echo host"
    wait_until 10 client_is_served
    if [ "$1" = docker ]; then
        start_new_docker
    else
        use_store "$WORK/engine"
        show_one_cgroup_version
    fi
    import_image "$1"

    # Each format must keep this path as it is.
    HOSTS_SHIM="$WORK/it's \"the\" shim: \$HOME, #1/iptables-shim"
    install -D "$SHIM" "$HOSTS_SHIM"
    mkdir -p "${SPEC%/*}"
    mounts --format cdi --output $SPEC
}

# The variable says that this is the host, even where the tests themselves run in a container.
mounts() { IPTABLES_SHIM_HOST_ROOT=/ "$HOSTS_SHIM" mounts "$@"; }

client_is_served() { answers host client "$HOST_IPV4" "$POD_PORT"; }

# start podman|docker|compose COMMAND...: the container `app`, with the mounts, on the host's network.
start() {
    if [ "$1" != compose ]; then
        "$1" run --detach --name app --network host "${TWO_CAPABILITIES[@]}" "${DEVICE[@]}" $IMAGE "${@:2}"
        return
    fi
    mounts --format compose --name app >"$WORK/mounts.yaml"
    jq --null-input --arg image $IMAGE '{services: {app: {$image, container_name: "app", network_mode: "host",
        cap_drop: ["ALL"], cap_add: ["NET_ADMIN", "NET_RAW"], command: $ARGS.positional}}}' \
        --args -- "${@:2}" >"$WORK/compose.json"
    docker compose --file "$WORK/compose.json" --file "$WORK/mounts.yaml" up --detach --force-recreate
}

# overrules_the_images_link podman|docker|compose BACKEND
overrules_the_images_link() {
    local engine=${1/compose/docker} said
    set_up "$engine" "$2"
    start "$1" relinks "$OTHER" "${RULE[@]}"
    wait_until 20 real "$BACKEND" iptables -C "${RULE[@]}"
    not client_is_served
    expect_equal "the version" "$(iptables --version)" "$("$engine" exec app iptables --version)"
    "$engine" exec app env -i /usr/sbin/iptables -w -D "${RULE[@]}"
    client_is_served
    expect_empty "$OTHER"

    said=$("$engine" exec app /.iptables-shim/iptables-shim explain)
    expect_contains "the explanation" "/.iptables-shim/host/usr/sbin/xtables-$BACKEND-multi" "$said"
    said=$("$engine" exec app /.iptables-shim/iptables-shim doctor --strict) || fail "doctor: $said"
    expect_contains "the diagnosis" "/.iptables-shim/host/usr/sbin/xtables-$BACKEND-multi is iptables" "$said"
    expect_equal "the writable mounts" "" \
        "$("$engine" exec app grep -E '^(\S+ ){4}\S*(iptables-shim|xtables)\S* rw' /proc/self/mountinfo || true)"
    said=$("$engine" exec --env IPTABLES_SHIM_PREFER=image app iptables -S 2>&1 || true)
    expect_contains "a call that prefers the image" "holds no real xtables-$BACKEND-multi" "$said"

    # After a boot. The engine must refuse, and must not make a directory of the lock.
    "$engine" kill app
    "$engine" rm --force app
    rm /run/xtables.lock
    said=$(not start "$1" true 2>&1)
    expect_contains "the refusal" xtables.lock "$said"
    [ ! -e /run/xtables.lock ] || fail "$1 created the absent lock"
}

# serves_a_script_that_counts_on_a_read_only_root BACKEND
serves_a_script_that_counts_on_a_read_only_root() {
    local counts=(run_in host "${READ_ONLY[@]}" "${TWO_CAPABILITIES[@]}" "${DEVICE[@]}" "$IMAGE" counts)
    set_up podman "$1"
    # iptables-nft 1.8.7 cannot list a table in which a later version has written a range of ports.
    iptables -A OUTPUT -p udp --dport 1000:2000 -j ACCEPT
    if [ "$1" = legacy ]; then
        { flock 9 && not "${counts[@]}" "${RULE[@]}" 9<&- 2>"$WORK/said"; } 9</run/xtables.lock
        expect_contains "a call while the host holds the lock" "xtables lock" "$(cat "$WORK/said")"
        client_is_served
    fi
    "${counts[@]}" "${RULE[@]}"
    not client_is_served
    expect_empty "$OTHER"
}

# serves_an_image_without_iptables BACKEND
serves_an_image_without_iptables() {
    set_up podman "$1"
    rm "$WORK"/image/usr/sbin/*tables*
    tar -c -C "$WORK/image" . | podman import - localhost/bare
    run_in host "${READ_ONLY[@]}" "${TWO_CAPABILITIES[@]}" "${DEVICE[@]}" localhost/bare iptables -A "${RULE[@]}"
    not client_is_served
    expect_empty "$OTHER"
}

serves_a_user_who_cannot_open_the_hosts_lock() {
    local user=(run_in host "${NON_ROOT[@]}" "${READ_ONLY[@]}" "${TWO_CAPABILITIES[@]}" "${DEVICE[@]}" "$IMAGE")
    set_up podman legacy
    chmod 600 /run/xtables.lock
    "${user[@]}" iptables -A "${RULE[@]}"
    not client_is_served
    expect_empty nft
    expect_contains "the diagnosis" "may not open the host's lock" \
        "$("${user[@]}" /.iptables-shim/iptables-shim doctor --only privileges)"
}

# kubectl merges a patch as the API server does.
patches_a_workload() {
    local workload=$WORK/workload.json
    make_host nft
    HOSTS_SHIM=$SHIM
    jq --null-input '{securityContext: {capabilities: {add: ["NET_ADMIN"]}}} as $admin | {
        apiVersion: "apps/v1", kind: "DaemonSet", metadata: {name: "vpn"}, spec: {template: {spec: {
            initContainers: [{name: "fetch"}, {name: "routes"} + $admin, {name: "last"}],
            containers: [{name: "log"}, {name: "vpn"} + $admin]}}}}' >"$workload"
    patch_workload "$workload" >"$workload.1"
    expect_equal "the containers, and which have mounts" "fetch:false routes:true last:false log:false vpn:true" \
        "$(jq -r '.spec.template.spec | .initContainers + .containers | map("\(.name):\(has("volumeMounts"))") | join(" ")' "$workload.1")"
    expect_equal "the same patch again" "$(cat "$workload.1")" "$(patch_workload "$workload.1")"

    install "$SHIM" /usr/local/bin/moved
    patch_workload "$workload.1" --name log --shim /usr/local/bin/moved >"$workload.2"
    expect_equal "what vpn mounts, after a patch for another container" "$(sources_of vpn "$workload.1")" "$(sources_of vpn "$workload.2")"
    expect_contains "what that container mounts" /usr/local/bin/moved "$(sources_of log "$workload.2")"
}

# patch_workload FILE FLAG...: prints the patched workload.
patch_workload() {
    mounts --format kubernetes --workload "$1" "${@:2}" --output "$WORK/patch.yaml"
    kubectl patch --local --filename - --patch-file "$WORK/patch.yaml" --output json <"$1"
}

# sources_of CONTAINER FILE: the host's path behind each of its mounts.
sources_of() {
    jq -r --arg name "$1" '.spec.template.spec | INDEX(.volumes[]; .name) as $volumes |
        .containers[] | select(.name == $name) | .volumeMounts[] | $volumes[.name].hostPath.path' "$2"
}

# As a VPN's container has. Its namespace holds no rules, so the host's link decides.
follows_the_host_in_a_network_of_its_own() {
    set_up podman legacy
    expect_contains "the image alone" "v1.8.7 (nf_tables)" "$(run_in client $IMAGE iptables --version)"
    run_in client "${TWO_CAPABILITIES[@]}" "${DEVICE[@]}" $IMAGE iptables -A OUTPUT -p tcp -j REJECT
    not client_is_served
    ip netns exec client xtables-legacy-multi iptables -D OUTPUT -p tcp -j REJECT
    client_is_served
    expect_contains "mounts, in a container" "this is a container" \
        "$(run_in client --volume "$SHIM:/shim:ro" $IMAGE /shim mounts --format cdi 2>&1 || true)"
}

fail2ban_bans_and_unbans() {
    local client=(podman exec app fail2ban-client) address
    set_up podman legacy
    address=$(pod_address client 4)
    start_daemon fail2ban run_in host --name app "${TWO_CAPABILITIES[@]}" "${DEVICE[@]}" $IMAGE fail2ban-server -f -x start
    wait_until 30 "${client[@]}" status web
    "${client[@]}" set web banip "$address"
    wait_until 20 not client_is_served
    has_chain legacy f2b-web
    expect_empty nft
    "${client[@]}" set web unbanip "$address"
    wait_until 20 client_is_served
}

# install_on_host VERSION: replaces each of the packages' files with a new one, as dpkg does.
install_on_host() {
    local root libraries
    root=$(root_with "$1")
    libraries=$(dirname /usr/lib/*/xtables)
    rm -r "$libraries"/{xtables,libxtables.so*,libip[46]tc.so*} /usr/sbin/xtables-*-multi
    cp -a "$root$libraries"/{xtables,libxtables.so*,libip[46]tc.so*} "$libraries"
    cp -a "$root"/usr/sbin/xtables-*-multi /usr/sbin
}

follows_an_upgrade_of_the_host() {
    set_up podman nft
    install_on_host 1.8.7
    mounts --format cdi --output $SPEC
    start podman relinks legacy "${RULE[@]}"
    wait_until 20 not client_is_served
    expect_contains "the version" "v1.8.7 (nf_tables)" "$(podman exec app iptables --version)"
    install_on_host 1.8.9
    expect_contains "the version" "v1.8.9 (nf_tables)" "$(podman exec app iptables --version)"
    podman exec app iptables -D "${RULE[@]}"
    client_is_served
}

# After a boot, and after the shim has moved.
doctor_fixes_a_stale_spec() {
    local report
    set_up podman legacy
    cp $SPEC $SPEC.old
    rm /run/xtables.lock
    mv "${HOSTS_SHIM%/*}" "$WORK/new place"
    HOSTS_SHIM="$WORK/new place/iptables-shim"
    not run_in host "${DEVICE[@]}" $IMAGE true
    export IPTABLES_SHIM_HOST_ROOT=/
    report=$("$HOSTS_SHIM" doctor --only binaries --format json | jq '.checks[0]')
    expect_equal "the status" warn "$(jq -r .status <<<"$report")"
    mkdir -p /etc/tmpfiles.d
    jq -r .fix <<<"$report" | sh -e
    "$HOSTS_SHIM" doctor --only binaries --strict
    expect_equal "the specs" "$SPEC $SPEC.old" "$(echo /etc/cdi/iptables-shim*)"
    expect_equal "what mounts says of the lock" "" "$(mounts --format cdi 2>&1 >/dev/null | sed -n /xtables.lock/p)"
    run_in host "${TWO_CAPABILITIES[@]}" "${DEVICE[@]}" $IMAGE iptables -A "${RULE[@]}"
    not client_is_served
}

for backend in legacy nft; do
    for engine in podman docker compose; do add_case overrules_the_images_link $engine $backend; done
    add_case serves_a_script_that_counts_on_a_read_only_root $backend
done
add_case serves_an_image_without_iptables legacy
add_case serves_a_user_who_cannot_open_the_hosts_lock
add_case patches_a_workload
add_case follows_the_host_in_a_network_of_its_own
add_case fail2ban_bans_and_unbans
add_case follows_an_upgrade_of_the_host
add_case doctor_fixes_a_stale_spec
