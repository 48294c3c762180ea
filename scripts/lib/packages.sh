# shellcheck shell=bash
# A deb and an rpm of a built shim, made by dpkg-deb and rpmbuild.

PACKAGING=$ROOT/scripts/packaging
SUMMARY="Runs the iptables backend that the host uses"
# Debian's and RPM's name for the first word of a Rust target.
declare -A PACKAGE_ARCHITECTURES=(
    [x86_64]="amd64 x86_64" [aarch64]="arm64 aarch64" [arm]="armhf armv6hl" [armv7]="armhf armv7hl"
    [powerpc64le]="ppc64el ppc64le" [riscv64gc]="riscv64 riscv64" [s390x]="s390x s390x"
)

need_packagers() { need dpkg-deb:dpkg rpmbuild:rpm; }

# make_packages TARGET VERSION DIRECTORY STEM: writes STEM.deb and STEM.rpm. DIRECTORY holds what the
# tarball does. SOURCE_DATE_EPOCH must be set, and is the time of every file.
make_packages() (
    local deb_architecture rpm_architecture scratch
    read -r deb_architecture rpm_architecture <<<"${PACKAGE_ARCHITECTURES[${1%%-*}]}"
    # In both formats a tilde sorts a pre-release before its release.
    local version=${2//-/\~}
    export SOURCE_DATE_EPOCH
    umask 022
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    fill_package "$3" "$scratch/deb"
    cp -a "$scratch/deb" "$scratch/rpm"
    build_deb "$scratch/deb" "$version" "$deb_architecture" "$4.deb"
    build_rpm "$scratch/rpm" "$version" "$rpm_architecture" "$4.rpm"
)

# fill_package DIRECTORY TREE
fill_package() {
    DESTDIR=$2 PREFIX=/usr SBINDIR=/usr/sbin scripts/install "$1/iptables-shim" "$1"
    gzip --no-name --best "$2"/usr/share/man/man1/*
    mkdir -p "$2/usr/share/doc/iptables-shim"
    cp -r --no-preserve=mode "$1/licenses" "$2/usr/share/doc/iptables-shim/"
    find "$2" -exec touch --no-dereference --date="@$SOURCE_DATE_EPOCH" {} +
}

# build_deb TREE VERSION ARCHITECTURE FILE
build_deb() {
    local kibibytes
    kibibytes=$(find "$1" -type f -printf '%s\n' | awk '{ sum += $1 } END { print int(sum / 1024) }')
    install -D -m 755 "$PACKAGING/before-removal" "$1/DEBIAN/prerm"
    install -m 755 "$PACKAGING/after-removal" "$1/DEBIAN/postrm"
    (cd "$1" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    cat >"$1/DEBIAN/control" <<END
Package: iptables-shim
Version: $2
Architecture: $3
Maintainer: iptables-shim maintainers
Installed-Size: $kibibytes
Section: net
Priority: optional
Description: $SUMMARY
$(sed 's/^/ /' "$PACKAGING/description")
END
    # Debian 11's dpkg cannot read zstd, which Ubuntu's writes by default.
    dpkg-deb --root-owner-group -Zxz --build "$1" "$4" >/dev/null
}

# build_rpm TREE VERSION ARCHITECTURE FILE
build_rpm() {
    local macro defines=()
    for macro in "shim_version $2" "shim_summary $SUMMARY" "packaging $PACKAGING" \
        "_topdir $1.top" "_dbpath $1.top/db" "_rpmdir $1.top" "_build_name_fmt package.rpm" "_buildhost localhost" \
        "_build_id_links none" "use_source_date_epoch_as_buildtime 1"; do
        defines+=(--define "$macro")
    done
    rpmbuild -bb --quiet --nodeps --buildroot "$1" --target "$3-linux" "${defines[@]}" "$PACKAGING/rpm.spec" >/dev/null
    mv -f "$1.top/package.rpm" "$4"
}
