# shellcheck shell=bash
# Static binaries for any Linux target, with a toolchain from Debian where the user's Rust has none.
. scripts/lib/compile.sh
. scripts/lib/debs.sh

# Each target's Debian architecture, and the prefix of its gcc.
declare -A DEBIAN_PORTS=(
    [x86_64-unknown-linux-gnu]="amd64 x86_64-linux-gnu"
    [aarch64-unknown-linux-gnu]="arm64 aarch64-linux-gnu"
    [armv7-unknown-linux-gnueabihf]="armhf arm-linux-gnueabihf"
    [i686-unknown-linux-gnu]="i386 i686-linux-gnu"
    [powerpc64le-unknown-linux-gnu]="ppc64el powerpc64le-linux-gnu"
    [riscv64gc-unknown-linux-gnu]="riscv64 riscv64-linux-gnu"
    [s390x-unknown-linux-gnu]="s390x s390x-linux-gnu"
)
DEBIAN_RUST=$CACHE/debs/rust

# has_std SYSROOT TARGET
has_std() { compgen -G "$1/lib/rustlib/$2/lib/libstd-*.rlib" >/dev/null; }

# Cargo's variable for the linker of TARGET.
linker_variable() { tr a-z.- A-Z__ <<<"cargo_target_$1_linker"; }

# linker_for TARGET: prints its linker, which may not be installed yet. Fails if none is known.
linker_for() {
    local variable
    variable=$(linker_variable "$1")
    if [ -n "${!variable:-}" ]; then
        echo "${!variable}"
    elif [ "$1" = "$(host_target)" ]; then
        echo cc
    elif [[ $1 == *-musl* ]]; then
        # Rust ships musl itself, so no C toolchain is needed.
        echo rust-lld
    else
        [ -n "${DEBIAN_PORTS[$1]:-}" ] && echo "${DEBIAN_PORTS[$1]#* }-gcc"
    fi
}

# The Linux targets that the user's Rust has a standard library for, and whose linker is installed.
present_targets() {
    local sysroot target linker
    sysroot=$(rustc --print sysroot)
    for target in $(rustc --print target-list | grep -E -- '-linux-(gnu|musl)'); do
        has_std "$sysroot" "$target" || continue
        linker=$(linker_for "$target") || continue
        if [ "$linker" = rust-lld ] || command -v "$linker" >/dev/null; then echo "$target"; fi
    done
}

# unpack_debian_rust TARGET ARCHITECTURE: Debian's compiler and its standard library for TARGET, once.
unpack_debian_rust() (
    ! has_std "$DEBIAN_RUST/usr" "$1" || exit 0
    command -v apt-get >/dev/null || die "no Rust standard library for $1; run: rustup target add $1"
    say "Downloading Debian's Rust standard library for $1"
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work" && mkdir -p lists/partial
    # Package lists of its own, so that the machine's dpkg gains no architecture.
    apt=(apt-get -qq -o "APT::Architecture=$2" -o "APT::Architectures=$2" -o "Dir::State::lists=$work/lists"
        -o Dir::State::status=/dev/null -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
    # One unreachable source must not stop a download from the others.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" download libstd-rust-web-dev >&2 ||
        die "Debian has no Rust standard library for $1; run: rustup target add $1"

    # A standard library works only with the very compiler that built it.
    version=$(dpkg-deb --field ./*.deb Version)
    unpack_debs rust "rustc-web=$version" "libstd-rust-web-dev=$version"
    mkdir -p "$DEBIAN_RUST/wrapper"
    cat >"$DEBIAN_RUST/wrapper/rustc" <<WRAPPER
#!/bin/sh
usr=\$(realpath "\${0%/*}/../usr")
LD_LIBRARY_PATH=\$usr/lib/$(cc -print-multiarch):\$usr/lib exec "\$usr/bin/rustc" --sysroot "\$usr" "\$@"
WRAPPER
    chmod +x "$DEBIAN_RUST/wrapper/rustc"
    dpkg-deb --extract ./*.deb std
    mv "std/usr/lib/rustlib/$1" "$DEBIAN_RUST/usr/lib/rustlib/"
)

# cross_compile TARGET OUTPUT
cross_compile() (
    need_rust
    linker=$(linker_for "$1") || die "no linker is known for $1; name one in $(linker_variable "$1")"
    export "$(linker_variable "$1")=$linker"
    read -r architecture prefix <<<"${DEBIAN_PORTS[$1]:-}"
    if [ "$linker" = "$prefix-gcc" ]; then
        need "$linker:gcc-${prefix/_/-}"
        [[ $("$linker" -print-file-name=libc.a) == /* ]] || need "/usr/$prefix/lib/libc.a:libc6-dev-$architecture-cross"
    fi
    if ! has_std "$(rustc --print sysroot)" "$1"; then
        [ -n "$architecture" ] || die "no Rust standard library for $1; run: rustup target add $1"
        unpack_debian_rust "$1" "$architecture"
        export PATH=$DEBIAN_RUST/wrapper:$PATH RUSTC=$DEBIAN_RUST/wrapper/rustc
    fi
    compile "$1" "$2"
)
