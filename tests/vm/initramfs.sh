# shellcheck shell=bash
# The guest's files, as three uncompressed archives that are joined into one initramfs: Debian's
# programs and a kernel's modules, both cached, and the tests with the shim.

GUEST_PACKAGES=(bash busybox-static ebtables iptables ipvsadm jq kmod nftables util-linux)
GUEST_PROGRAMS=(
    bin/bash bin/busybox bin/kmod usr/bin/jq usr/bin/setpriv usr/bin/unshare
    usr/sbin/nft usr/sbin/xtables-legacy-multi usr/sbin/xtables-nft-multi sbin/ipvsadm usr/sbin/ebtables-legacy
)
GUEST_EXTENSIONS=(standard tcp comment DNAT MARK)
GUEST_MODULES=(
    ip{,6}table_{filter,mangle,nat,raw,security} nf_tables nft_compat nft_chain_nat nft_counter
    xt_comment xt_nat xt_tcpudp br_netfilter veth crc32c_generic ip_vs_rr ebtable_filter nft_queue
    xt_{addrtype,conntrack,mark,MASQUERADE,multiport,owner,recent,set,statistic} ip{,6}t_REJECT
)

# pack DIRECTORY: writes an archive of the directory to stdout.
pack() { (cd "$1" && chmod -R a+rX . && find . | cpio --quiet --create --format=newc --owner=0:0); }

# A cached directory is rebuilt when this file changes.
recipe() { sha256sum <tests/vm/initramfs.sh; }
is_cached() { [ "$(cat "$1/recipe" 2>/dev/null)" = "$(recipe)" ]; }

# copy_program FROM TO PATH: copies a program or library, and the libraries that it needs. Unlike
# ldd, readelf works on any architecture.
copy_program() {
    local name library
    [ ! -e "$2/$3" ] || return 0
    install -D "$1/$3" "$2/$3"
    for name in $(LC_ALL=C readelf --dynamic "$1/$3" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
        library=$(cd "$1" && find {,usr/}lib/*-linux-gnu* usr/lib/ebtables -maxdepth 1 -name "$name" -print -quit)
        copy_program "$1" "$2" "${library:?$3 needs $name}"
    done
}

# prepare_programs ARCHITECTURE: fills $CACHE/vm/ARCHITECTURE.
prepare_programs() {
    local cached=$CACHE/vm/$1 from=$WORK/packages-$1 to=$WORK/programs-$1 file loader
    ! is_cached "$cached" || return 0
    say "Preparing the guest's programs for $1"
    fetch_packages bookworm "$1" "$from" "${GUEST_PACKAGES[@]}" || die "cannot download ${GUEST_PACKAGES[*]}"
    for file in "${GUEST_PROGRAMS[@]}"; do copy_program "$from" "$to" "$file"; done
    for file in "${GUEST_EXTENSIONS[@]}"; do
        copy_program "$from" "$to" "$(cd "$from" && echo usr/lib/*/xtables/"libxt_$file.so")"
    done
    loader=$(LC_ALL=C readelf --program-headers "$from/bin/bash" | sed -n 's/.*interpreter: \(.*\)\]/\1/p')
    install -D "$to"/lib/*-linux-gnu*/"${loader##*/}" "$to$loader"
    mkdir -p "$cached"
    pack "$to" >"$cached/programs.cpio"
    recipe >"$cached/recipe"
}

# keep_kernel FROM CACHED: keeps an unpacked kernel's image, its configuration and the guest's modules.
keep_kernel() {
    local release module file to=$1.modules
    release=$(ls "$1/lib/modules")
    depmod --basedir "$1" "$release"
    for module in "${GUEST_MODULES[@]}"; do
        # Some are built in, or part of another module, in some versions.
        modprobe --config /dev/null --dirname "$1" --set-version "$release" --show-depends --quiet "$module" || true
    done | awk '$1 == "insmod" { print $2 }' | sort -u | while read -r file; do
        install -D -m 644 "$file" "$to/${file#"$1"/}"
    done
    cp "$1/lib/modules/$release"/modules.{order,builtin,builtin.modinfo} "$to/lib/modules/$release"
    depmod --basedir "$to" "$release"

    mkdir -p "$2"
    pack "$to" >"$2/modules.cpio"
    cp "$1/boot/vmlinuz-$release" "$2/vmlinuz"
    cp "$1/boot/config-$release" "$2/config"
    echo "$release" >"$2/release"
    recipe >"$2/recipe"
}

# pack_tests SHIM: writes an archive of the guest's scripts and the shim to stdout.
pack_tests() {
    local to
    to=$(mktemp -d -p "$WORK")
    mkdir -p "$to"/{scripts/lib,tests/vm}
    cp scripts/lib/sandbox.sh "$to/scripts/lib"
    cp -R tests/lib "$to/tests"
    cp -R tests/vm/guest "$to/tests/vm"
    install tests/vm/guest/init "$to/init"
    install -D "$1" "$to/opt/shim/iptables-shim"
    pack "$to"
}
