# shellcheck shell=bash
# The Dockerfile's images, built and run for real. They hold a shim built from the sources, not $SHIM.
. scripts/lib/binary.sh
. tests/e2e/lib/image-run.sh

prepare() {
    need_kubernetes
    need readelf:binutils
    build_images binary proxy shim-only minimal debian
    build_targets tests/e2e/lib/adopter.Dockerfile plain adopted adopted-proxy file-capabilities
}

# restrict MODE: sets FLAGS to all that a container in that mode is given.
restrict() {
    case $1 in
    read-only) FLAGS=(--cap-add NET_ADMIN --cap-add NET_RAW "${READ_ONLY[@]}" "${SHARED_LOCK[@]}") ;;
    two-capabilities) FLAGS=("${TWO_CAPABILITIES[@]}") ;;
    host-programs)
        restrict read-only
        FLAGS+=("${HOST_PROGRAMS[@]}")
        ;;
    mounts)
        mkdir -p /etc/cdi
        IPTABLES_SHIM_HOST_ROOT=/ "$SHIM" mounts --format cdi --output /etc/cdi/iptables-shim.json
        FLAGS=("${TWO_CAPABILITIES[@]}" "${READ_ONLY[@]}" --device iptables-shim.io/host=all)
        ;;
    non-root)
        # Legacy iptables must open the lock, which it makes readable by root alone.
        chmod 644 /run/xtables.lock
        FLAGS=("${NON_ROOT[@]}" "${TWO_CAPABILITIES[@]}" "${READ_ONLY[@]}" "${SHARED_LOCK[@]}")
        ;;
    esac
}

# rules_land IMAGE BACKEND MODE
rules_land() {
    make_image_node "$2"
    restrict "$3"
    expect_rules_land run_in host "${FLAGS[@]}" "$REPOSITORY:$1"
}

# The other cases prove something only if the engine enforces their flags.
restrictions_hold() {
    local image=$REPOSITORY:debian
    make_image_node nft
    restrict read-only
    expect_equal "writable directories" "" \
        "$(run_in host "${FLAGS[@]}" "$image" find /etc /run /tmp /usr/sbin -maxdepth 0 -writable 2>&1)"
    restrict two-capabilities
    run_in host "${FLAGS[@]}" "$image" grep -x $'CapEff:\t0*3000' /proc/self/status
    restrict non-root
    run_in host "${FLAGS[@]}" "$image" grep -x $'CapEff:\t0*3000' /proc/self/status
    expect_equal user 65534 "$(run_in host "${FLAGS[@]}" "$image" id -u)"
}

# file_capabilities BACKEND: a non-root user as Docker and Kubernetes start one, with no capability in effect.
file_capabilities() {
    local user=(setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps -all)
    make_image_node "$1"
    chmod 644 /run/xtables.lock
    FLAGS=("${TWO_CAPABILITIES[@]}" --cap-add SETUID --cap-add SETGID "${READ_ONLY[@]}" "${SHARED_LOCK[@]}")
    run_in host "${FLAGS[@]}" "$REPOSITORY:file-capabilities" "${user[@]}" grep -x $'CapEff:\t0*' /proc/self/status
    expect_rules_land run_in host "${FLAGS[@]}" "$REPOSITORY:file-capabilities" "${user[@]}"
}

# two_line_adoption BACKEND
two_line_adoption() {
    make_image_node "$1"
    # Without the two lines, the image uses nft on any host.
    run_in host "${TWO_CAPABILITIES[@]}" "$REPOSITORY:plain" iptables --version | grep -F '(nf_tables)'
    expect_rules_land run_in host "${TWO_CAPABILITIES[@]}" "$REPOSITORY:adopted"
}

# one_line_adoption BACKEND: the small binary brings its links, and can run the host's iptables too.
one_line_adoption() {
    make_image_node "$1"
    expect_rules_land run_in host "${TWO_CAPABILITIES[@]}" "$REPOSITORY:adopted-proxy"
    restrict host-programs
    run_in host "${FLAGS[@]}" --env IPTABLES_SHIM_PREFER=host --env IPTABLES_SHIM_HOST_ROOT=/host \
        "$REPOSITORY:proxy" /iptables -C INPUT -s 192.0.2.1 -p tcp --dport 22 -m conntrack --ctstate NEW -j DROP
}

binary_is_alone() {
    local binary
    make_image_node nft
    expect_equal files /iptables-shim "$(files_of "$REPOSITORY:binary")"
    run_in host --cap-drop ALL "$REPOSITORY:binary" --version | grep '^iptables-shim '
    binary=$(root_of "$REPOSITORY:binary")/iptables-shim
    check_binary "$binary" "$(uname -m)-unknown-linux-musl" full
}

debian_uses_alternatives() {
    local name
    make_image_node nft
    for name in iptables ip6tables; do
        run_in host "$REPOSITORY:debian" update-alternatives --query $name | grep -x 'Value: /usr/sbin/iptables-shim'
    done
}

minimal_holds_nothing_else() {
    local files
    make_image_node legacy
    files=$(files_of "$REPOSITORY:minimal")
    expect_equal "files other than libraries" \
        "$(printf '%s\n' /etc/{ethertypes,protocols,services} /usr/sbin/{iptables-shim,xtables-{legacy,nft}-multi.before-shim})" \
        "$(grep -vE '^(/usr)?/lib.*\.so(\.[0-9]+)*$|^/usr/sbin/\.iptables-shim' <<<"$files")"
    # Its own command explains the choice.
    run_in host "${TWO_CAPABILITIES[@]}" "$REPOSITORY:minimal" | grep -F /usr/sbin/xtables-legacy-multi
}

shim_only_holds_no_iptables() {
    local status=0
    make_image_node nft
    expect_equal files "$(printf '%s\n' /etc/{ethertypes,protocols,services} /usr/sbin/iptables-shim)" \
        "$(files_of "$REPOSITORY:shim-only")"
    mkdir "$WORK/empty"
    run_in host "${TWO_CAPABILITIES[@]}" --volume "$WORK/empty:/host:ro" "$REPOSITORY:shim-only" iptables -S || status=$?
    expect_equal "status on a host without iptables" 127 $status
}

# kube_proxy_in IMAGE BACKEND
kube_proxy_in() {
    local family address loader mounts=("${SHARED_LOCK[@]}")
    if [ "$1" = shim-only ]; then
        mounts+=("${HOST_PROGRAMS[@]}")
        # conda-forge's kube-proxy links no library, but it is started by glibc's loader.
        loader=$(LC_ALL=C readelf --program-headers "$(command -v kube-proxy)" | sed -n 's/.*interpreter: \(.*\)\]/\1/p')
        [ -z "$loader" ] || mounts+=(--volume "$loader:$loader:ro")
    fi
    make_image_node "$2"
    make_unproxied_service

    start_daemon kube-proxy run_in host "${TWO_CAPABILITIES[@]}" "${READ_ONLY[@]}" "${mounts[@]}" \
        --volume "$(command -v kube-proxy):/kube-proxy:ro" --volume "$KUBECONFIG:/kubeconfig:ro" \
        "$REPOSITORY:$1" /kube-proxy --kubeconfig=/kubeconfig "${KUBE_PROXY_FLAGS[@]}"
    for family in 4 6; do
        address=$(cluster_ip web $family)
        wait_until 60 answers server client "$address"
    done
    has_chain "$BACKEND" KUBE-SERVICES
    expect_empty "$OTHER"
}

# forward_port PORT SERVER: one container of the pod `balancer`. It makes its first call once the
# file /gate/open exists.
forward_port() {
    local address
    address=$(pod_address "$2" 4)
    run_in balancer "${TWO_CAPABILITIES[@]}" --volume "$WORK/gate:/gate" "$REPOSITORY:debian" sh -e <<END
touch /gate/$1
until [ -e /gate/open ]; do sleep 0.01; done
iptables -w -t nat -I PREROUTING -p tcp --dport $1 -j DNAT --to $address:$POD_PORT
iptables -w -t nat -I POSTROUTING -d $address/32 -p tcp -j MASQUERADE
END
}

# load_balancer_pod BACKEND: like klipper-lb, one container a port in a pod whose namespace is empty.
load_balancer_pod() {
    local pod first second counts=()
    make_image_node "$1"
    for pod in client balancer web mail; do make_pod $pod; done
    serve web
    serve mail
    ip netns exec balancer sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
    not answers web client "$(pod_address balancer 4)" 80

    mkdir "$WORK/gate"
    forward_port 80 web &
    first=$!
    forward_port 25 mail &
    second=$!
    wait_until 60 test -e "$WORK/gate/80" -a -e "$WORK/gate/25"
    touch "$WORK/gate/open"
    wait $first
    wait $second

    # The pod cannot see the host's rules, so either backend will do, as long as it holds all four.
    for backend in legacy nft; do
        counts+=("$(ip netns exec balancer "xtables-$backend-multi" iptables-save | sed -n '/^-A /p' | wc -l)")
    done
    [[ ${counts[*]} == "4 0" || ${counts[*]} == "0 4" ]] || fail "rules in legacy and in nft: ${counts[*]}"
    answers web client "$(pod_address balancer 4)" 80
    answers mail client "$(pod_address balancer 4)" 25
    expect_empty "$OTHER"
}

add_case binary_is_alone
add_case minimal_holds_nothing_else
add_case shim_only_holds_no_iptables
add_case debian_uses_alternatives
add_case restrictions_hold
for backend in legacy nft; do
    for image in debian minimal; do
        for mode in read-only two-capabilities non-root; do add_case rules_land $image $backend $mode; done
    done
    add_case file_capabilities $backend
    add_case two_line_adoption $backend
    add_case one_line_adoption $backend
    for mode in mounts host-programs; do add_case rules_land shim-only $backend $mode; done
    for image in minimal shim-only; do add_case kube_proxy_in $image $backend; done
    add_case load_balancer_pod $backend
done
