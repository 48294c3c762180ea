# shellcheck shell=bash
# The runtime wrapper under real podman and Docker, from `containers` through `runtime enable` to
# `runtime disable`. The image holds no shim: it is Debian 11's iptables 1.8.7, and busybox.
. tests/e2e/lib/engines.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/image-run.sh
. tests/e2e/lib/pods.sh
. tests/e2e/lib/versions.sh

IMAGE=localhost/unchanged
HOSTS_SHIM=/usr/local/bin/iptables-shim

prepare() {
    need_pods
    need_engines
    need busybox:busybox-static
    need_version 1.8.7
}

import_image() {
    local root=$WORK/image
    cp -a "$(root_with 1.8.7)" "$root"
    mkdir -p "$root/opt/bin"
    cp "$(command -v busybox)" "$root/opt/bin/"
    chroot "$root" /opt/bin/busybox --install -s /opt/bin
    link_names "xtables-$OTHER-multi" "$root/usr/sbin"
    tar -c -C "$root" . | "$ENGINE" import --change 'ENV PATH=/usr/sbin:/opt/bin' - $IMAGE
}

# set_up podman|docker BACKEND: a host whose firewall shuts the pod `client` out of its web server.
# ADMIT lets it in, but only from the host's own backend.
set_up() {
    ENGINE=$1 CONFIG=()
    make_host "$2"
    install "$SHIM" $HOSTS_SHIM
    make_pod client
    start_daemon web socat -U "TCP4-LISTEN:$POD_PORT,fork,reuseaddr" "EXEC:echo host"
    wait_until 10 client_is_served
    iptables -A INPUT -p tcp --dport "$POD_PORT" -j REJECT --reject-with tcp-reset
    ADMIT=(INPUT -s "$(pod_address client 4)" -j ACCEPT)
    if [ "$ENGINE" = docker ]; then
        start_new_docker
        CONFIG=(--config "$WORK/docker.json")
    else
        use_store "$WORK/engine"
        show_one_cgroup_version
        # podman reads no drop-in while the variable is set.
        install -D "$CONTAINERS_CONF" /etc/containers/containers.conf
        unset CONTAINERS_CONF
    fi
    import_image
}

client_is_served() { answers host client "$HOST_IPV4" "$POD_PORT"; }

# The variable says that this is the host, even where the tests themselves run in a container.
shim() { IPTABLES_SHIM_HOST_ROOT=/ $HOSTS_SHIM "$@"; }

# switch enable|disable: and has Docker read its configuration again.
switch() {
    shim runtime "$1" "$ENGINE" "${CONFIG[@]}"
    [ "$ENGINE" = docker ] || return 0
    kill -HUP "${DAEMON_PIDS[dockerd]}"
    if [ "$1" = enable ]; then wait_until 20 docker_has_wrapper; else wait_until 20 not docker_has_wrapper; fi
}

docker_has_wrapper() { [[ $(docker info --format '{{.DefaultRuntime}}') == iptables-shim* ]]; }

# start NAME SCRIPT FLAG...: the container runs SCRIPT, and then waits for SIGTERM.
start() { "$ENGINE" run --detach --name "$1" "${@:3}" $IMAGE sh -ec "$2; trap exit TERM; sleep 600 & wait"; }

# Its entry script insists on the wrong backend.
start_app() {
    start app "ln -sf xtables-$OTHER-multi /usr/sbin/iptables; iptables -w -I ${ADMIT[*]}" --network host "${TWO_CAPABILITIES[@]}"
}

# row NAME: what `containers` says of that container.
row() {
    local pid
    pid=$("$ENGINE" inspect --format '{{.State.Pid}}' "$1")
    { shim containers --json || true; } | jq -c --argjson pid "$pid" '.containers[] | select(.pid == $pid)'
}

# is_fixed_and_undone podman|docker BACKEND
is_fixed_and_undone() {
    local said name
    set_up "$1" "$2"
    start_app
    wait_until 20 real "$OTHER" iptables -C "${ADMIT[@]}"
    not client_is_served
    not shim containers
    expect_equal "the status before" fail "$(row app | jq -r .status)"
    "$ENGINE" rm --force app
    real "$OTHER" iptables -D "${ADMIT[@]}"

    switch enable
    # As after a boot.
    rm /run/xtables.lock
    start_app
    start ordinary : --network none
    start balancer : --network none --read-only --cap-drop ALL --cap-add NET_ADMIN
    wait_until 20 client_is_served
    expect_empty "$OTHER"
    shim containers
    expect_contains "its row" injected "$(row app)"
    expect_contains "the image's own version" v1.8.7 "$("$ENGINE" exec app iptables --version)"
    # On nft that version is worth a warning, which the host's own iptables cures.
    start borrower : --network host "${TWO_CAPABILITIES[@]}" --env IPTABLES_SHIM_PREFER=host
    expect_equal "the lent version" "$(iptables --version)" "$("$ENGINE" exec borrower iptables --version)"
    expect_equal "the status with it" ok "$(row borrower | jq -r .status)"
    said=$("$ENGINE" exec app /.iptables-shim/iptables-shim doctor --only binaries --strict) || fail "doctor: $said"
    "$ENGINE" exec ordinary test ! -e /.iptables-shim
    "$ENGINE" exec balancer iptables -t nat -A POSTROUTING -j MASQUERADE

    "$ENGINE" exec app env -i /usr/sbin/iptables -w -D "${ADMIT[@]}"
    not client_is_served
    "$ENGINE" restart app
    wait_until 20 client_is_served
    expect_empty "$OTHER"

    switch disable
    "$ENGINE" run --rm --network host "${TWO_CAPABILITIES[@]}" $IMAGE test ! -e /.iptables-shim
    for name in app borrower ordinary balancer; do
        "$ENGINE" exec $name true
        "$ENGINE" restart $name
        "$ENGINE" exec $name true
        "$ENGINE" rm --force $name
    done
}

for backend in legacy nft; do
    for engine in podman docker; do add_case is_fixed_and_undone $engine $backend; done
done
