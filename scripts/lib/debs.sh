# shellcheck shell=bash
# Debian packages that are unpacked, not installed, so that no service starts and no package is removed.

# unpack_debs NAME PACKAGE...: fills $CACHE/debs/NAME, once, with the packages and with those of their
# dependencies that this machine lacks. Its bin, lib and sbin are links into its usr.
unpack_debs() { locked "debs-$1" unpack_debs_once "$@"; }

unpack_debs_once() {
    local tree=$CACHE/debs/$1 work directory deb
    shift
    [ "$(cat "$tree/.packages" 2>/dev/null)" != "$*" ] || return 0
    command -v apt-get >/dev/null || die "this needs Debian's apt-get, to download $*"
    announce "download $* and unpack them into $tree"
    work=$tree.new
    rm -rf "$work"
    mkdir -p "$work"/debs/partial "$work"/tree/usr/{bin,lib,sbin}
    for directory in bin lib sbin; do ln -s usr/$directory "$work/tree/$directory"; done

    locked apt update_package_lists
    locked apt apt-get install -qq --download-only --reinstall --no-install-recommends \
        -o Dir::Cache::archives="$work/debs" -o Debug::NoLocking=true -o APT::Sandbox::User=root "$@" >&2 ||
        die "cannot download $*"
    for deb in "$work"/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$work/tree" || die "cannot unpack $deb"
    done

    echo "$*" >"$work/tree/.packages"
    rm -rf "$tree"
    mv "$work/tree" "$tree"
    rm -rf "$work"
}
