# shellcheck shell=bash
# The Dockerfile's images, built and run for real. They hold a shim built from the sources, not $SHIM.
. tests/e2e/lib/kubernetes.sh
. tests/e2e/lib/image-run.sh

prepare() {
    need_kubernetes
    build_images
}

# make_image_node BACKEND
make_image_node() {
    make_node "$1"
    start_engine
}

# restrict MODE: sets FLAGS to all that a container in that mode is given.
restrict() {
    case $1 in
    read-only) FLAGS=(--cap-add NET_ADMIN --cap-add NET_RAW "${READ_ONLY[@]}" "${SHARED_LOCK[@]}") ;;
    two-capabilities) FLAGS=("${TWO_CAPABILITIES[@]}") ;;
    non-root)
        # Legacy iptables must open the lock, which it makes readable by root alone.
        chmod 644 /run/xtables.lock
        FLAGS=("${NON_ROOT[@]}" "${TWO_CAPABILITIES[@]}" "${READ_ONLY[@]}" "${SHARED_LOCK[@]}")
        ;;
    esac
}

# expect_rules_land COMMAND...: COMMAND, given an iptables command line, runs it on the host's rules.
expect_rules_land() {
    # The names tcp and ssh need the image's data files, and the matches need its extensions.
    "$@" iptables -w -A INPUT -s 192.0.2.1 -p tcp --dport ssh -m conntrack --ctstate NEW -j DROP
    printf '%s\n' '*nat' '-A POSTROUTING -p ospf -j MASQUERADE' COMMIT | "$@" ip6tables-restore -w --noflush
    real "$BACKEND" iptables -C INPUT -s 192.0.2.1 -p tcp --dport 22 -m conntrack --ctstate NEW -j DROP
    real "$BACKEND" ip6tables -t nat -C POSTROUTING -p 89 -j MASQUERADE
    grep -- '-A INPUT -s 192.0.2.1/32' <<<"$("$@" iptables-save -t filter)"
    expect_empty "$OTHER"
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

binary_is_alone() {
    make_image_node nft
    expect_equal files /iptables-shim "$(files_of "$REPOSITORY:binary")"
    run_in host --cap-drop ALL "$REPOSITORY:binary" --version | grep '^iptables-shim '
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
        "$(printf '%s\n' /etc/{ethertypes,protocols,services} /usr/sbin/{iptables-shim,xtables-{legacy,nft}-multi})" \
        "$(grep -vE '^(/usr)?/lib.*\.so(\.[0-9]+)*$|^/usr/sbin/\.iptables-shim' <<<"$files")"
    # Its own command explains the choice.
    run_in host "${TWO_CAPABILITIES[@]}" "$REPOSITORY:minimal" | grep -F /usr/sbin/xtables-legacy-multi
}

# kube_proxy_in_minimal BACKEND
kube_proxy_in_minimal() {
    local family address
    make_image_node "$1"
    make_unproxied_service

    start_daemon kube-proxy run_in host "${TWO_CAPABILITIES[@]}" "${READ_ONLY[@]}" "${SHARED_LOCK[@]}" \
        --volume "$(command -v kube-proxy):/kube-proxy:ro" --volume "$KUBECONFIG:/kubeconfig:ro" \
        "$REPOSITORY:minimal" /kube-proxy --kubeconfig=/kubeconfig "${KUBE_PROXY_FLAGS[@]}"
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
add_case debian_uses_alternatives
add_case restrictions_hold
for backend in legacy nft; do
    for image in debian minimal; do
        for mode in read-only two-capabilities non-root; do add_case rules_land $image $backend $mode; done
    done
    add_case file_capabilities $backend
    add_case two_line_adoption $backend
    add_case kube_proxy_in_minimal $backend
    add_case load_balancer_pod $backend
done
