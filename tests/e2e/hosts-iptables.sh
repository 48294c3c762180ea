# shellcheck shell=bash
# IPTABLES_SHIM_PREFER=host from an image that holds only the shim. The Debian hosts are real. The
# Fedora, Photon and NixOS ones are Debian's files in those systems' places, and the Alpine and static
# ones run a stand-in.
. tests/e2e/lib/versions.sh

prepare() {
    need_confine
    need_version 1.8.9
    need_version 1.8.11
    need strace:strace musl-gcc:musl-tools patchelf:patchelf jq:jq
}

# lay_out LAYOUT: makes the host, and the image.
lay_out() {
    HOST=$WORK/host
    "lay_out_$1"
    make_image "$WORK/image" "$HOST"
}

lay_out_unmerged() { copy_root 1.8.9 "$HOST"; }
lay_out_merged() { copy_root 1.8.11 "$HOST"; }

# As on arm64, the loader's name is a link directly in /lib. The new name is as long as the old.
lay_out_loader_in_lib() {
    local loader
    lay_out_merged
    loader=$(cd "$HOST/usr/lib" && echo ./*-linux-gnu/ld-linux*)
    ln -sfn "$loader" "$HOST/usr/lib/"
    sed -i 's|/lib64/ld-linux|/lib///ld-linux|' "$HOST"/usr/sbin/xtables-*-multi
    rm -rf "$HOST/usr/lib64"
}

lay_out_installed() {
    lay_out_merged
    cp "$SHIM" "$HOST/usr/sbin/iptables-shim"
    chroot "$HOST" /usr/sbin/iptables-shim install
}

lay_out_fedora() {
    lay_out_merged
    rm -rf "$HOST/usr/lib64"
    mv "$HOST"/usr/lib/*-linux-gnu "$HOST/usr/lib64"
    ln -sfn usr/lib64 "$HOST/lib64"
    mv "$HOST"/usr/sbin/* "$HOST/usr/bin"
    rmdir "$HOST/usr/sbin"
    ln -s bin "$HOST/usr/sbin"
}

lay_out_photon() {
    lay_out_merged
    mv "$HOST"/usr/lib/*-linux-gnu/* "$HOST/usr/lib"
    rmdir "$HOST"/usr/lib/*-linux-gnu
    ln -s . "$HOST/usr/lib/$(cc -print-multiarch)"
    mv "$HOST"/usr/lib/{xtables,iptables}
}

# Each package has a directory of its own, which only run paths lead to. libnftnl alone leads to libmnl.
lay_out_nixos() {
    local from store=$HOST/nix/store package file loader
    from=$(echo "$(root_with 1.8.11)"/usr/lib/*-linux-gnu)
    mkdir -p "$HOST/run" "$store"/{iptables/{bin,lib},{glibc,libmnl,libnftnl}/lib,system,path/bin}
    cp -a "$from"/{ld-linux*,lib[cm].so*} "$store/glibc/lib"
    cp -a "$from"/{xtables,libxtables*,libip[46]tc*} "$store/iptables/lib"
    for package in libmnl libnftnl; do cp -a "$from/$package".* "$store/$package/lib"; done
    cp -a "$(root_with 1.8.11)"/usr/sbin/xtables-*-multi "$store/iptables/bin"
    loader=$(cd "$HOST" && echo nix/store/glibc/lib/ld-linux*)
    patchelf --set-rpath /nix/store/libmnl/lib "$store"/libnftnl/lib/libnftnl.so.??
    for file in "$store"/iptables/bin/*; do
        patchelf --remove-needed libmnl.so.0 "$file"
        patchelf --set-interpreter "/$loader" --set-rpath /nix/store/iptables/lib:/nix/store/libnftnl/lib:/nix/store/glibc/lib "$file"
    done
    ln -s xtables-nft-multi "$store/iptables/bin/iptables"
    for file in "$store"/iptables/bin/*; do ln -s "${file#"$HOST"}" "$store/path/bin"; done
    ln -s /nix/store/path "$store/system/sw"
    ln -s /nix/store/system "$HOST/run/current-system"
}

# Its library is behind an absolute link, to a path at which the image has something else.
lay_out_absolute_links() {
    local link
    lay_out_merged
    link=$(echo "$HOST"/usr/lib/*/libxtables.so.12)
    mkdir -p "$HOST/opt" "$WORK/image/opt"
    mv "$(realpath "$link")" "$HOST/opt/libxtables.so"
    ln -sfn /opt/libxtables.so "$link"
    echo "not a library" >"$WORK/image/opt/libxtables.so"
}

STAND_IN='#include <stdio.h>
const char *whose(void);
int main(int argc, char **argv) { printf("%s", whose()); while (*argv) printf(" %s", *argv++); }'
LIBRARY='const char *whose(void) { return WHOSE; }'

lay_out_alpine() {
    local loader
    mkdir -p "$HOST"/{lib,sbin,usr/lib/xtables} "$WORK/image/usr/lib"
    musl-gcc -shared -fPIC -DWHOSE='"host"' -o "$HOST/usr/lib/libwhose.so" -x c - <<<"$LIBRARY"
    musl-gcc -shared -fPIC -DWHOSE='"image"' -o "$WORK/image/usr/lib/libwhose.so" -x c - <<<"$LIBRARY"
    musl-gcc -o "$HOST/sbin/xtables-nft-multi" -x c - -L"$HOST/usr/lib" -lwhose <<<"$STAND_IN"
    loader=$(echo /lib/ld-musl-*.so.1)
    cp "$loader" "$HOST$loader"
}

lay_out_static() {
    mkdir -p "$HOST/usr/sbin"
    cc -static -DWHOSE='"host"' -o "$HOST/usr/sbin/xtables-nft-multi" -x c - <<<"$STAND_IN$LIBRARY"
}

# refused STATUS TEXT TOOL ARGUMENT...
refused() {
    local said status=0
    said=$(in_image "${@:3}" 2>&1) || status=$?
    expect_equal "the status" "$1" $status
    expect_contains "the error" "$2" "$said"
}

# serves_every_name LAYOUT BACKEND
serves_every_name() {
    local tool
    lay_out "$1"
    kubelet_chains "$2"
    for tool in iptables ip6tables; do
        in_image $tool -t nat -A OUTPUT -p tcp --dport 80 -m comment --comment one -j REDIRECT --to-ports 81
        in_image $tool-save | sed s/one/two/ >"$WORK/image/work/rules"
        in_image $tool-restore rules
        expect_contains "the rules" "--comment two -j REDIRECT" "$(real "$2" $tool-save)"
    done
    expect_empty "$(other_than "$2")"
    # Debian has only the nft variants of these.
    for tool in arptables ebtables; do
        in_image $tool -A INPUT -j DROP
        in_image $tool-save >"$WORK/saved"
        in_image $tool-restore <"$WORK/saved"
        expect_contains "the rules" "-j DROP" "$(real nft $tool-save)"
    done
    expect_contains "the explanation" "/host/" "$(in_image iptables-shim explain | grep "xtables-$2-multi")"
    expect_contains "the diagnosis" "xtables-$2-multi is iptables 1.8" "$(in_image iptables-shim doctor | grep /host/ || true)"
}

# Makes /host show no more than `mounts` lists.
show_only_the_mounts() {
    local source target
    install -D "$SHIM" "$HOST/shim"
    install -D /dev/null "$HOST/run/xtables.lock"
    IPTABLES_SHIM_HOST_ROOT=$HOST "$SHIM" mounts --format cdi --shim /shim >"$WORK/spec"
    umount "$WORK/image/host"
    jq -r '.devices[0].containerEdits.mounts[] | select(.hostPath != "/shim") | .hostPath + " " + .containerPath' "$WORK/spec" |
        while read -r source target; do
            target=$WORK/image${target#/.iptables-shim}
            if [ -d "$HOST$source" ]; then mkdir -p "$target"; else install -D /dev/null "$target"; fi
            mount --bind -o ro "$HOST$source" "$target"
        done
}

# needs_only_the_mounts LAYOUT
needs_only_the_mounts() {
    local backend
    lay_out "$1"
    if [ "$1" != nixos ]; then
        mkdir -p "$HOST/etc/alternatives"
        ln -s /etc/alternatives/iptables "$HOST/usr/sbin/iptables"
        ln -s /usr/sbin/iptables-nft "$HOST/etc/alternatives/iptables"
    fi
    show_only_the_mounts
    expect_equal "the host's link" nft "$(in_image iptables-shim explain --json | jq -r .host_link)"
    for backend in legacy nft; do
        IPTABLES_MODE=$backend in_image ip6tables -A INPUT -m comment --comment shown -j REJECT
        expect_contains "the rules" shown "$(real $backend ip6tables-save)"
    done
}

shows_no_more_than_the_libraries() {
    needs_only_the_mounts loader_in_lib
    expect_equal "what shows of /usr/lib" "$(cc -print-multiarch)" "$(ls "$WORK/image/host/usr/lib")"
    not grep -E '"hostPath": "(/usr)?/lib"' "$WORK/spec"
}

# runs_the_kept_binary BACKEND
runs_the_kept_binary() {
    lay_out installed
    show_only_the_mounts
    kubelet_chains "$1"
    in_image ip6tables -A INPUT -m comment --comment kept -j REJECT
    expect_contains "the rules" kept "$(real "$1" ip6tables-save)"
}

runs_alpines_with_its_own_library() {
    lay_out alpine
    show_only_the_mounts
    expect_equal "what ran" "host /host/sbin/xtables-nft-multi ip6tables-save -t nat" \
        "$(LD_LIBRARY_PATH=/usr/lib in_image ip6tables-save -t nat)"
    rm "$HOST/usr/lib/libwhose.so"
    refused 126 "lacks libwhose.so" iptables
}

runs_a_static_binary() {
    lay_out static
    show_only_the_mounts
    expect_equal "what ran" "host /opt/shim/iptables -S" "$(in_image iptables -S)"
}

# The image has a whole iptables of its own, and settings that point to it.
opens_no_code_of_the_images() {
    local libraries
    copy_root 1.8.9 "$WORK/image"
    lay_out merged
    libraries=$(cd "$WORK/image" && echo usr/lib/*-linux-gnu)
    export -f in_image
    LD_LIBRARY_PATH=/$libraries XTABLES_LIBDIR=/$libraries/xtables strace -f -qq -o "$WORK/trace" \
        bash -c 'in_image iptables -A INPUT -p tcp -m conntrack --ctstate NEW -m limit -j REJECT'
    sed -i '0,/execve(".opt.shim/d' "$WORK/trace"
    grep -q 'open.*"/host/.*libxt_conntrack.so' "$WORK/trace"
    not grep -P 'open.*"(?!/host/).*\.so[^"]*"' "$WORK/trace"
    expect_equal "the execs after the shim's" 1 "$(grep -c 'execve(' "$WORK/trace")"
    not grep -E '(clone3?|fork)\(' "$WORK/trace"

    echo /lib/libpreloaded.so >"$WORK/image/etc/ld.so.preload"
    refused 126 ld.so.preload iptables -S
}

shares_the_hosts_lock() {
    lay_out merged
    kubelet_chains legacy
    exec 9>"$HOST/run/xtables.lock"
    flock 9
    refused 4 "xtables lock" iptables -w 1 -N MINE
    flock --unlock 9
    in_image iptables -w 1 -N MINE
}

# The image has a binary to fall back on, and it must not be used.
refuses_a_binary_that_cannot_run() {
    copy_root 1.8.9 "$WORK/image"
    lay_out merged
    mount -o remount,bind,ro,noexec "$WORK/image/host"
    refused 126 "cannot run /host/" iptables -S
    truncate -s 50000 "$HOST"/usr/lib/*/libnftnl.so.??
    refused 126 "is damaged or cut short" iptables -S
    rm "$HOST"/usr/lib/*/libnftnl.so*
    refused 126 "lacks libnftnl" iptables -S
    truncate -s 50000 "$HOST"/usr/lib/*/ld-linux*
    refused 126 "is damaged or cut short" iptables -S
    rm "$HOST"/usr/lib/*/ld-linux*
    refused 126 "lacks /lib" iptables -S
}

passes_over_wrappers_and_shims() {
    local binary=$WORK/host/usr/sbin/xtables-nft-multi
    copy_root 1.8.9 "$WORK/image"
    lay_out merged
    mv "$binary" "$WORK/real"
    printf '#!/bin/sh\nexec iptables "$@"\n' >"$binary"
    expect_contains "the version" v1.8.9 "$(in_image iptables --version)"
    cp "$SHIM" "$binary"
    expect_contains "the version" v1.8.9 "$(in_image iptables --version)"
    ln -sfn /usr/sbin/iptables-wrapper "$binary"
    cp "$WORK/real" "$HOST/usr/sbin/iptables-wrapper"
    expect_contains "the version" v1.8.9 "$(in_image iptables --version)"
    cp "$WORK/real" "$HOST/usr/bin/xtables-nft-multi"
    expect_contains "the version" v1.8.11 "$(in_image iptables --version)"
    expect_contains "the version" v1.8.9 "$(PREFER=image in_image iptables --version)"
}

# Debian's arptables-legacy is a binary, and its -save is a script.
keeps_arptables_and_its_save_in_one_backend() {
    lay_out merged
    kubelet_chains legacy
    cp "$HOST"/usr/sbin/{xtables-legacy-multi,arptables-legacy}
    echo '#!/usr/bin/perl' >"$HOST/usr/sbin/arptables-legacy-save"
    refused 126 "legacy arptables-save is a script" arptables-save
}

follows_the_hosts_own_link_anywhere() {
    lay_out merged
    install -D "$HOST/usr/sbin/xtables-nft-multi" "$HOST/opt/own/sbin/xtables-nft-multi"
    ln -s /opt/own/sbin/xtables-nft-multi "$HOST/usr/sbin/iptables"
    expect_contains "the call" "binary=/host/opt/own/sbin/xtables-nft-multi"$'\n'"iptables v1.8.11" \
        "$(IPTABLES_SHIM_DEBUG=1 in_image iptables --version 2>&1)"
}

names_the_mount_that_is_empty() {
    mkdir "$WORK/host"
    make_image "$WORK/image" "$WORK/host"
    refused 127 "check that the host's programs are mounted" iptables -S
    copy_root 1.8.9 "$WORK/whole"
    cp -an "$WORK"/whole/{lib*,usr} "$WORK/image"
    expect_contains "the diagnosis" "are the host's programs mounted" "$(in_image iptables-shim doctor | grep '^warn.*binaries' || true)"
}

for backend in legacy nft; do
    for layout in unmerged merged fedora photon nixos; do add_case serves_every_name $layout $backend; done
done
for layout in unmerged merged fedora photon nixos absolute_links; do add_case needs_only_the_mounts $layout; done
add_case serves_every_name absolute_links nft
add_case shows_no_more_than_the_libraries
add_case runs_the_kept_binary legacy
add_case runs_alpines_with_its_own_library
add_case runs_a_static_binary
add_case opens_no_code_of_the_images
add_case keeps_arptables_and_its_save_in_one_backend
add_case follows_the_hosts_own_link_anywhere
add_case names_the_mount_that_is_empty
add_case shares_the_hosts_lock
add_case refuses_a_binary_that_cannot_run
add_case passes_over_wrappers_and_shims
