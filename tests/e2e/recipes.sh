# shellcheck shell=bash
# The recipes of docs/adopt.md, applied to the stand-ins in stand-ins/.
. tests/e2e/lib/image-run.sh
. tests/lib/recipes.sh

STAND_INS=$ROOT/tests/e2e/stand-ins

# build_lines NAME BASE TEXT
build_lines() {
    local text=$3 context=$IMAGES/recipe
    [[ $text == *FROM* ]] || text=$'ARG BASE\nFROM $BASE\n'$text
    mkdir -p "$context"
    echo "${text//iptables-shim:/$REPOSITORY:}" >"$context/Dockerfile"
    build "$1" --build-arg "BASE=$2" "$context"
}

# build_recipe NAME HEADING BASE [SED_SCRIPT]
build_recipe() { build_lines "$1" "$3" "$(recipe "$2" dockerfile | sed "${4:-}")"; }

prepare() {
    local name
    need_pods
    build_images binary proxy
    build_targets tests/e2e/lib/adopter.Dockerfile plain
    for name in distroless wrapper klipper-lb; do build $name-base --target $name-base "$STAND_INS"; done
    build_recipe two-lines "If you build the image" "$DEBIAN_IMAGE"
    # The same, without the line that installs iptables.
    build_recipe distroless "If you build the image" "$REPOSITORY:distroless-base" /apt-get/d
    build_recipe wrapper "From iptables-wrappers" "$REPOSITORY:wrapper-base"
    build_recipe klipper-lb klipper-lb "$REPOSITORY:klipper-lb-base"
    build_recipe small "The small build" "$REPOSITORY:klipper-lb-base"
    build_lines readme "$REPOSITORY:klipper-lb-base" "$(recipe "Three ways in" dockerfile README.md)"
    build upgraded --build-arg "BASE=$REPOSITORY:readme" --file "$STAND_INS/upgrade.Dockerfile" "$STAND_INS"
}

# in_pod POD COMMAND...: COMMAND may be a function of the tests.
in_pod() { ip netns exec "$1" bash -ec "$(declare -f); $(printf '%q ' "${@:2}")"; }

# rules_land IMAGE BACKEND
rules_land() {
    make_image_node "$2"
    expect_rules_land run_in host "${TWO_CAPABILITIES[@]}" "$REPOSITORY:$1"
}

# forward_to_web host|POD IMAGE PORT: runs the entry script, which relinks to the wrong backend.
forward_to_web() {
    run_in "$1" "${TWO_CAPABILITIES[@]}" --env "RELINK_TO=$OTHER" --env "SRC_PORT=$3" --env "DEST_PORT=$POD_PORT" \
        --env "DEST_IPS=$(pod_address web 4)" "$REPOSITORY:$2"
}

# survives_relinking_and_an_upgrade BACKEND
survives_relinking_and_an_upgrade() {
    local image port=8000 binary=/usr/sbin/xtables-$1-multi.before-shim
    make_image_node "$1"
    make_pod client
    make_pod web
    serve web
    for image in readme upgraded small; do
        port=$((port + 1))
        not answers web client "$HOST_IPV4" $port
        forward_to_web host $image $port
        answers web client "$HOST_IPV4" $port
        expect_empty "$OTHER"
    done
    expect_contains "what runs after the upgrade" "binary=$binary" \
        "$(run_in host "${TWO_CAPABILITIES[@]}" --env IPTABLES_SHIM_DEBUG=1 "$REPOSITORY:upgraded" iptables -V 2>&1)"
    expect_equal "its last line" upgraded "$(run_in host "$REPOSITORY:upgraded" tail -c 9 "$binary")"

    # Without the two lines, the same script does write to the wrong backend.
    forward_to_web host klipper-lb-base 8009
    expect_contains "the other backend" "--dport 8009" "$(rules_in "$OTHER")"
}

small_recipe_gives_the_same_result() {
    local list='cd /usr/sbin; find . -name "*tables*" -printf "%p %y %l\n" | sort; cat .iptables-shim.json; dpkg-divert --list | sort'
    make_image_node nft
    expect_equal "the files" "$(run_in host "$REPOSITORY:readme" sh -c "$list")" "$(run_in host "$REPOSITORY:small" sh -c "$list")"
    cmp "$(root_of "$REPOSITORY:proxy")/iptables-shim" "$(root_of "$REPOSITORY:small")/usr/sbin/iptables-shim"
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

    forward_to_web balancer klipper-lb 80
    answers web client "$(pod_address balancer 4)"
    in_pod balancer expect_empty "$OTHER"
}

# make_k3s_node BACKEND: both the host's own iptables and k3s's detect script lead to the other backend.
make_k3s_node() {
    make_node "$1"
    mount -t tmpfs -o mode=755 tmpfs /opt
    link_names "/usr/sbin/xtables-$OTHER-multi" /usr/sbin
    install_k3s "$OTHER"
}

# expect_k3s_works BUNDLE [--data-dir DIR]: the service's calls reach the right binary of that bundle.
expect_k3s_works() {
    expect_rules_land k3s_service "${@:2}" --
    expect_contains "the debug line" "/opt/iptables-shim/bundle/aux/xtables-$BACKEND-multi" \
        "$(k3s_service "${@:2}" -- env IPTABLES_SHIM_DEBUG=1 iptables --version 2>&1)"
    expect_equal "the bundle" "$1/bin" "$(realpath /opt/iptables-shim/bundle)"
    k3s check-config "${@:2}"
}

# k3s_changes_version BACKEND: a node that has run before gets the recipe, an upgrade and a rollback.
k3s_changes_version() {
    local version data=/var/lib/rancher/k3s/data
    make_k3s_node "$1"
    k3s_service -- $data/1/bin/aux/iptables --version
    apply_k3s_recipe "$SHIM"
    for version in 1 2 1; do
        echo $version >/opt/k3s/version
        expect_k3s_works $data/$version
    done
    expect_equal "k3s's own link after the rollback" $data/2 "$(readlink $data/current)"
}

# k3s_first_start BACKEND flag|file: on a host without iptables, and with a data directory of its own.
k3s_first_start() {
    local flag=()
    make_k3s_node "$1"
    remove_hosts_iptables
    # Where Flatcar keeps it.
    mkdir /opt/bin
    mv /usr/local/bin/k3s /opt/bin/
    PATH=$PATH:/opt/bin
    apply_k3s_recipe "$SHIM"
    if [ "$2" = flag ]; then
        flag=(--data-dir /opt/data)
        sed -i "s|check-config|& ${flag[*]}|" "$K3S_DROP_IN"
    else
        echo "data-dir: /opt/data" >/etc/rancher/k3s/config.yaml
    fi
    expect_k3s_works /opt/data/data/1 "${flag[@]}"
    not test -e /var/lib/rancher
}

# The page says how to leave an install inside the bundle, which check-config refuses.
k3s_leaves_an_install_in_the_bundle() {
    local bundle=/var/lib/rancher/k3s/data/1
    make_k3s_node legacy
    k3s check-config
    "$SHIM" install $bundle/bin/aux
    not k3s check-config
    apply_k3s_recipe "$SHIM"
    /opt/iptables-shim/iptables-shim uninstall $bundle/bin/aux
    expect_k3s_works $bundle
}

# k3s_bundle BACKEND
k3s_bundle() {
    local commands bundle=/var/lib/rancher/k3s/data/1
    make_k3s_node "$1"
    k3s check-config
    cp "$SHIM" $bundle/iptables-shim
    commands=$(recipe "In a bundle that you build" sh)
    (cd $bundle && sh -exc "$commands")
    expect_rules_land env "PATH=$bundle/bin/aux"
    expect_contains "the detect script" "mode is $BACKEND" "$($bundle/bin/aux/iptables-detect.sh)"
}

add_case k3s_leaves_an_install_in_the_bundle
add_case small_recipe_gives_the_same_result
for backend in legacy nft; do
    for image in two-lines distroless wrapper; do add_case rules_land $image $backend; done
    for name in survives_relinking_and_an_upgrade klipper_lb k3s_changes_version k3s_bundle; do add_case $name $backend; done
    for setting in flag file; do add_case k3s_first_start $backend $setting; done
done
