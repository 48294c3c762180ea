# shellcheck shell=bash
# `containers` under real podman and Docker, whose state on disk gives the names. The image has this machine's
# iptables, linked to legacy, and the host uses nft.
. tests/e2e/lib/engines.sh
. tests/e2e/lib/host.sh
. tests/e2e/lib/image-run.sh

IMAGE=localhost/vpn:1

prepare() {
    need_engines
    need jq:jq busybox:busybox-static
}

import_image() {
    local root=$WORK/image
    mkdir -p "$root"/{bin,run,usr/sbin}
    cp "$(command -v busybox)" "$root/bin/"
    cp /usr/sbin/xtables-{legacy,nft}-multi "$root/usr/sbin/"
    # shellcheck disable=SC2046
    cp -rL --parents /usr/lib/*/xtables $(ldd /usr/sbin/xtables-legacy-multi | grep -oE '\s/\S+') "$root"
    link_names xtables-legacy-multi "$root/usr/sbin"
    tar -c -C "$root" . | "$1" import --change 'ENV PATH=/usr/sbin:/bin' - $IMAGE
}

# rows: a line for each container that is listed.
rows() {
    { "$SHIM" containers --json || [ $? -eq 1 ]; } |
        jq -r '.containers | sort_by(.name)[] | "\(.status) \(.name) \(.image) \(.engine) \(.network)"'
}

# names_the_writer podman|docker
names_the_writer() {
    local start=("$1" run --detach --pull never) sleep=("$IMAGE" busybox sleep 900)
    make_host nft
    kubelet_chains nft
    if [ "$1" = docker ]; then
        start_new_docker
    else
        use_store "$WORK/engine"
        show_one_cgroup_version
    fi
    import_image "$1"
    "${start[@]}" --name vpn --network host "${TWO_CAPABILITIES[@]}" "${sleep[@]}"
    "${start[@]}" --name sidecar --rm --network none "${TWO_CAPABILITIES[@]}" "${sleep[@]}"
    "${start[@]}" --name guest --network container:sidecar "${TWO_CAPABILITIES[@]}" "${sleep[@]}"
    "${start[@]}" --name web --network host "${sleep[@]}"
    "$1" exec --detach vpn busybox sleep 900
    expect_equal "the listing" "ok guest $IMAGE $1 own
ok sidecar $IMAGE $1 own
warn vpn $IMAGE $1 host" "$(rows)"

    "$1" exec vpn iptables -A INPUT -s 192.0.2.7 -j DROP
    expect_contains "the listing" "fail vpn" "$(rows)"
    expect_contains "the text" "vpn (PID $("$1" inspect --format '{{.State.Pid}}' vpn))" "$("$SHIM" containers || true)"
    expect_contains "the remedy" "runtime enable $1" "$("$SHIM" containers || true)"
    the_timer_writes_metrics
}

# Runs the example service's command, unescaped as systemd would.
the_timer_writes_metrics() {
    local command metrics
    command=$(sed -n '/^ExecStart=/,$ { s/^ExecStart=//; s/\\$//; s/\$\$/$/g; p }' docs/examples/iptables-shim-metrics.service)
    install "$SHIM" /usr/local/bin/iptables-shim
    mkdir "$WORK/textfiles"
    TEXTFILES=$WORK/textfiles eval "${command//$'\n'/ }"
    expect_equal "the files" iptables-shim.prom "$(ls "$WORK/textfiles")"
    metrics=$(<"$WORK/textfiles/iptables-shim.prom")
    expect_contains "the metrics" "iptables_shim_container_info{name=\"vpn\",image=\"$IMAGE\"" "$metrics"
    expect_contains "the metrics" 'iptables_shim_containers{status="fail"} 1' "$metrics"
    expect_contains "the metrics" 'iptables_shim_check{id="split-rules",status="warn"} 1' "$metrics"
}

for engine in podman docker; do add_case names_the_writer $engine; done
