# shellcheck shell=bash
# The recipes in docs/, taken from the pages themselves and applied to the stand-ins in stand-ins/.
. scripts/lib/debs.sh
. tests/e2e/lib/image-run.sh

STAND_INS=$ROOT/tests/e2e/stand-ins

# recipe PAGE HEADING LANGUAGE: the first code block of that language in that section of docs/PAGE.md.
recipe() {
    awk -v heading="$2" -v fence='```'"$3" '
        inside && /^```$/ { exit }
        inside { print; found = 1; next }
        sub(/^#+ /, "") { wanted = ($0 == heading) }
        wanted && $0 == fence { inside = 1 }
        END { exit !found }' "$ROOT/docs/$1.md" || die "docs/$1.md has no $3 block under the heading $2"
}

# build_recipe NAME PAGE HEADING [BASE]: BASE is the stand-in NAME-base unless given.
build_recipe() {
    local text base=${4:-$REPOSITORY:$1-base} context=$IMAGES/recipe
    text=$(recipe "$2" "$3" dockerfile)
    [[ $text == *FROM* ]] || text=$'ARG BASE\nFROM $BASE\n'$text
    [ $# -eq 4 ] || build "$1-base" --target "$1-base" "$STAND_INS"
    mkdir -p "$context"
    echo "${text//iptables-shim:binary/$REPOSITORY:binary}" >"$context/Dockerfile"
    build "$1" --build-arg "BASE=$base" "$context"
}

prepare() {
    need_pods
    need pgrep:procps
    unpack_debs docker docker.io containerd
    build_images binary
    build_targets tests/e2e/lib/adopter.Dockerfile plain
    build_recipe debian-recipe install "Debian or Ubuntu" "$DEBIAN_IMAGE"
    build_recipe distroless install Distroless
    build_recipe wrapper migrating "From Kubernetes' iptables-wrappers"
    build_recipe klipper-lb recipes klipper-lb
    build_recipe kind recipes kind
    build_recipe dind recipes Docker-in-Docker
    build_recipe fail2ban recipes "fail2ban or a VPN"
}

# in_pod POD COMMAND...: COMMAND may be a function of the tests.
in_pod() { ip netns exec "$1" bash -ec "$(declare -f); $(printf '%q ' "${@:2}")"; }

# make_container_namespace NAME: a namespace with a rule like those of Docker's embedded DNS server.
make_container_namespace() {
    make_pod "$1"
    in_pod "$1" real "$BACKEND" iptables-restore <<END
*nat
:DOCKER_OUTPUT -
-A OUTPUT -d 127.0.0.11 -j DOCKER_OUTPUT
COMMIT
END
}

# rules_land IMAGE BACKEND
rules_land() {
    make_image_node "$2"
    expect_rules_land run_in host "${TWO_CAPABILITIES[@]}" "$REPOSITORY:$1"
}

# klipper_lb BACKEND
klipper_lb() {
    local pod
    make_image_node "$1"
    for pod in client balancer web; do make_pod $pod; done
    serve web
    ip netns exec balancer sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
    # A sibling container has been there first.
    in_pod balancer real "$BACKEND" iptables -A FORWARD -p tcp --dport 25 -j ACCEPT
    not answers web client "$(pod_address balancer 4)"

    run_in balancer "${TWO_CAPABILITIES[@]}" --env SRC_PORT=80 --env "DEST_PORT=$POD_PORT" \
        --env "DEST_IPS=$(pod_address web 4)" "$REPOSITORY:klipper-lb"
    answers web client "$(pod_address balancer 4)"
    in_pod balancer expect_empty "$OTHER"
}

# kind BACKEND
kind() {
    make_image_node "$1"
    make_container_namespace node
    expect_equal iptables /usr/sbin/iptables-shim \
        "$(run_in node "${TWO_CAPABILITIES[@]}" "$REPOSITORY:kind" realpath /usr/sbin/iptables)"
    in_pod node real "$BACKEND" iptables -t nat -C OUTPUT -d 192.0.2.53 -j DOCKER_OUTPUT
    in_pod node expect_empty "$OTHER"
}

# run_dockerd FLAG...: real dockerd, in a container on the network of the pod `dind`. It runs no container.
run_dockerd() {
    local tree=$CACHE/debs/docker multiarch
    multiarch=$(uname -m)-linux-gnu
    run_in dind --cap-add NET_ADMIN --cap-add NET_RAW --cap-add SYS_ADMIN "$@" \
        --volume "$tree:/docker:ro" --volume /usr/lib:/machine-lib:ro \
        --env "LD_LIBRARY_PATH=/machine-lib/$multiarch:/docker/usr/lib/$multiarch" \
        --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/docker/usr/sbin:/docker/usr/bin \
        "$REPOSITORY:dind" dockerd --storage-driver=vfs --group=root --ip-forward=false
}

# dind BACKEND
dind() {
    make_image_node "$1"
    make_container_namespace dind
    # Listing a legacy table is enough to create it.
    in_pod dind real legacy iptables -S
    start_daemon dockerd run_dockerd
    wait_until 60 grep -F 'API listen on' "$LOGS/dockerd.log"
    in_pod dind has_chain "$BACKEND" DOCKER-USER
    in_pod dind expect_empty "$OTHER"
}

# The docs warn of this.
debug_output_stops_dockerd() {
    make_image_node nft
    make_container_namespace dind
    not run_dockerd --env IPTABLES_SHIM_DEBUG=1 --timeout 60 >"$LOGS/dockerd.log" 2>&1
    grep -E 'failed to start daemon.*chain' "$LOGS/dockerd.log"
}

# fail2ban BACKEND
fail2ban() {
    local client=(podman exec fail2ban fail2ban-client) address
    make_host "$1"
    start_engine
    make_pod client
    address=$(pod_address client 4)
    start_daemon web socat -U "TCP4-LISTEN:$POD_PORT,fork,reuseaddr" "EXEC:echo host"
    wait_until 10 answers host client "$HOST_IPV4" "$POD_PORT"

    # The container starts before Docker has made its chains.
    start_daemon fail2ban run_in host --name fail2ban "${TWO_CAPABILITIES[@]}" "${SHARED_LOCK[@]}" "$REPOSITORY:fail2ban"
    wait_until 20 pgrep --full '^iptables-shim exec'
    real "$BACKEND" iptables -N DOCKER-USER
    wait_until 60 "${client[@]}" status web
    "${client[@]}" set web banip "$address"
    wait_until 20 not answers host client "$HOST_IPV4" "$POD_PORT"
    expect_empty "$OTHER"

    # These chains would move a call that decided afresh.
    kubelet_chains "$OTHER"
    "${client[@]}" set web unbanip "$address"
    wait_until 20 answers host client "$HOST_IPV4" "$POD_PORT"
}

# A host whose own iptables is of the wrong backend, with the k3s stand-in.
make_k3s_node() {
    make_node "$1"
    link_names "/usr/sbin/xtables-$OTHER-multi" /usr/sbin
    install "$STAND_INS/k3s" /usr/local/bin/
    export K3S_VERSION=1
}

# Runs the commands of the recipe's unit, as systemd would before each start.
start_k3s() {
    local unit
    unit=$(recipe migrating "On a k3s node" ini)
    sed -n 's/^ExecStartPre=//p' <<<"$unit" | sh -ex
}

expect_k3s_runs_its_own_binary() {
    expect_contains "the debug line" "/var/lib/rancher/k3s/data/$K3S_VERSION/bin/aux/xtables-$BACKEND-multi" \
        "$(IPTABLES_SHIM_DEBUG=1 k3s iptables --version 2>&1)"
}

# k3s_node BACKEND
k3s_node() {
    make_k3s_node "$1"
    # The node has run before, so the bundle's names no longer lead to the detect script.
    k3s /var/lib/rancher/k3s/data/1/bin/aux/iptables --version
    install "$SHIM" /usr/local/sbin/iptables-shim
    mkdir -p /etc/rancher/k3s
    recipe migrating "On a k3s node" yaml >>/etc/rancher/k3s/config.yaml
    # A start, a restart and an upgrade.
    for K3S_VERSION in 1 1 2; do
        start_k3s
        expect_k3s_runs_its_own_binary
        expect_rules_land k3s
    done
}

# k3s_bundle BACKEND
k3s_bundle() {
    local commands bundle=/var/lib/rancher/k3s/data/1
    make_k3s_node "$1"
    k3s true
    cp "$SHIM" $bundle/iptables-shim
    commands=$(recipe migrating "In a bundle that you build" sh)
    (cd $bundle && sh -exc "$commands")
    expect_rules_land env "PATH=$bundle/bin/aux"
    expect_contains "the detect script" "mode is $BACKEND" "$($bundle/bin/aux/iptables-detect.sh)"
}

add_case debug_output_stops_dockerd
for backend in legacy nft; do
    for image in debian-recipe distroless wrapper; do add_case rules_land $image $backend; done
    for name in klipper_lb kind dind fail2ban k3s_node k3s_bundle; do add_case $name $backend; done
done
