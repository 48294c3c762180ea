# shellcheck shell=bash
# With IPTABLES_SHIM_PREFER=host, an image of any iptables version leaves any host's rules as they are.
. tests/e2e/lib/versions.sh

VERSIONS=(1.8.7 1.8.9 1.8.11 1.8.13)

prepare() {
    local version
    need_confine
    for version in "${VERSIONS[@]}"; do need_version "$version"; done
}

# on_host BACKEND TOOL ARGUMENT...
on_host() { chroot "$WORK/host" "/usr/sbin/xtables-$1-multi" "${@:2}"; }

hosts_rules() {
    local table
    for table in filter nat mangle; do on_host "$1" iptables -t $table -S; done
}

# start_node BACKEND IMAGE_VERSION HOST_VERSION
start_node() {
    copy_root "$3" "$WORK/host"
    copy_root "$2" "$WORK/image"
    make_image "$WORK/image" "$WORK/host"
    on_host "$1" iptables-restore <tests/e2e/lib/node.rules
}

save_and_restore() {
    in_image iptables-save >"$WORK/image/work/saved"
    in_image iptables-restore saved
}

# round_trip BACKEND IMAGE_VERSION HOST_VERSION
round_trip() {
    local before version
    start_node "$@"
    before=$(hosts_rules "$1")
    expect_equal "the host's rules" "$(grep -c '^-A' tests/e2e/lib/node.rules)" "$(grep -c '^-A' <<<"$before")"
    save_and_restore
    expect_equal "the host's rules" "$before" "$(hosts_rules "$1")"
    version=$(in_image iptables --version)
    expect_equal "the version" "$(on_host "$1" iptables --version)" "$version"
    # sid moves on, and then stands for the newest release.
    [ "${SUITE_WITH[$3]}" = sid ] || expect_contains "the version" "v$3 " "$version"
}

# Without the setting the same steps do harm, so the cases above can fail.
the_images_own_leaves_a_bare_drop() {
    start_node nft 1.8.7 1.8.9
    # A port range would hide the whole table from 1.8.7.
    on_host nft iptables -D DOCKER 2
    PREFER=image save_and_restore
    expect_contains "the host's rules" $'\n-A KUBE-FIREWALL -j DROP\n' "$(hosts_rules nft)"
}

for host in "${VERSIONS[@]}"; do
    for image in "${VERSIONS[@]}"; do add_case round_trip nft "$image" "$host"; done
    add_case round_trip legacy 1.8.9 "$host"
done
add_case the_images_own_leaves_a_bare_drop
