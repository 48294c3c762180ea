# shellcheck shell=bash
# The node's disk: Debian's packages and kernel, which are cached, and on top of them Kubernetes, the
# images and the guest's half of the tests.

NODE_PACKAGES=(
    bash busybox containerd containernetworking-plugins coreutils curl iproute2 iptables kmod
    libc-bin libcap2-bin mount netbase runc sed util-linux
)

# prepare_system DIRECTORY: unpacks Debian there, unless this version of this function already has.
prepare_system() {
    local recipe applet new=$1.new
    recipe=$({ declare -p NODE_PACKAGES && declare -f prepare_system; } | sha256sum)
    [ "$(cat "$1/recipe" 2>/dev/null)" != "$recipe" ] || return 0
    say "Preparing the node's system in $1"
    rm -rf "$1" "$new"
    fetch_packages bookworm amd64 "$new" "${NODE_PACKAGES[@]}" || die "cannot download ${NODE_PACKAGES[*]}"
    fetch_kernel bookworm amd64 linux-image-cloud-amd64 "$WORK/kernel" || die "cannot download the kernel"
    cp -a "$WORK"/kernel/{boot,lib} "$new"
    depmod --basedir "$new" "$(ls "$new/lib/modules")"
    rm -rf "$new"/{*.deb,partial,usr/share/{doc,locale,man}}
    mkdir -p "$new"/{dev,etc/alternatives,proc,run,sys,tmp,usr/local/bin,var/log}
    ln -s /run "$new/var/run"
    # busybox supplies the commands that no package here does.
    for applet in $(chroot "$new" /bin/busybox --list); do
        [ -e "$new/bin/$applet" ] || [ -e "$new/usr/bin/$applet" ] || [ -e "$new/sbin/$applet" ] ||
            [ -L "$new/sbin/$applet" ] || ln -s busybox "$new/bin/$applet"
    done
    echo "$recipe" >"$new/recipe"
    mv "$new" "$1"
}

# make_disk SHIM DISK KERNEL: writes the files DISK and KERNEL.
make_disk() {
    local system=$CACHE/node root=$WORK/root
    prepare_system "$system"
    cp -a "$system" "$root"
    mv "$root"/boot/vmlinuz-* "$3"
    make_images "$root" "$1" "$root/images.tar"
    install -D -t "$root/opt/kubernetes" "$(command -v kubelet)" "$(command -v kube-proxy)"
    install -D "$1" "$root/opt/shim/iptables-shim"
    cp -R tests/node/etc "$root"
    cp -R --parents scripts/lib/sandbox.sh tests/lib tests/e2e/{lib/checks.sh,stand-ins} tests/node/guest \
        docs/adopt.md "$root"
    mke2fs -q -t ext4 -O ^has_journal -d "$root" "$2" 2G >/dev/null
    rm -rf "$root"
}
