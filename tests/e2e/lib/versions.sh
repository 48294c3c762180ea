# shellcheck shell=bash
# Real iptables of several versions, each in a root of its own from one of Debian's suites.
. tests/vm/apt.sh

declare -A SUITE_WITH=([1.8.7]=bullseye [1.8.9]=bookworm [1.8.11]=trixie [1.8.13]=sid)

root_with() { echo "$CACHE/roots/${SUITE_WITH[$1]}"; }

# need_version VERSION: unpacks its root, once. Up to bookworm, /lib and /usr/lib stay apart.
need_version() {
    local root name WORK
    root=$(root_with "$1")
    [ ! -d "$root" ] || return 0
    say "Unpacking iptables $1 from Debian ${SUITE_WITH[$1]}"
    need /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
    mkdir -p "$CACHE/roots"
    WORK=$(mktemp -d -p "$CACHE/roots")
    fetch_packages "${SUITE_WITH[$1]}" "$(dpkg --print-architecture)" "$WORK/root" iptables ||
        die "cannot download iptables from Debian ${SUITE_WITH[$1]}"
    rm -rf "$WORK"/root/{*.deb,partial,lock,usr/share}
    for name in bin sbin lib lib64; do [ -e "$WORK/root/$name" ] || ln -s "usr/$name" "$WORK/root/$name"; done
    mkdir -p "$WORK"/root/{proc,run,host,work}
    mv -T "$WORK/root" "$root"
    rm -rf "$WORK"
}

# copy_root VERSION DIRECTORY: a root that the case may change, with a /proc.
copy_root() {
    cp -a "$(root_with "$1")" "$2"
    mount -t proc proc "$2/proc"
}

# make_image DIRECTORY HOST: gives DIRECTORY the shim, and HOST read-only at /host.
make_image() {
    local name
    mkdir -p "$1"/{dev,opt/shim,host,proc,run,work}
    : >"$1/dev/null"
    mount --bind /dev/null "$1/dev/null"
    mountpoint -q "$1/proc" || mount -t proc proc "$1/proc"
    cp "$SHIM" "$1/opt/shim/iptables-shim"
    link_names iptables-shim "$1/opt/shim"
    for name in {arp,eb}tables{,-save,-restore}; do ln -s iptables-shim "$1/opt/shim/$name"; done
    mount --bind -o ro "$2" "$1/host"
}

# in_image TOOL ARGUMENT...: in $WORK/image, with only NET_ADMIN and NET_RAW.
in_image() {
    IPTABLES_SHIM_HOST_ROOT=/host IPTABLES_SHIM_PREFER=${PREFER:-host} "$CACHE/roots/confine" "$WORK/image" "/opt/shim/$1" "${@:2}"
}

need_confine() {
    mkdir -p "$CACHE/roots"
    cc -O -static -o "$CACHE/roots/confine" tests/e2e/lib/confine.c
}
