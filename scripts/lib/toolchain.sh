# shellcheck shell=bash
# Finds or fetches what a static build needs: musl, a linker and Rust's standard library. Each finder
# prints a path, or fails if the thing cannot be had.
. scripts/lib/debs.sh

# Each architecture's musl target, glibc target, Debian architecture and gcc prefix.
declare -A PORTS=(
    [x86_64]="x86_64-unknown-linux-musl x86_64-unknown-linux-gnu amd64 x86_64-linux-gnu"
    [aarch64]="aarch64-unknown-linux-musl aarch64-unknown-linux-gnu arm64 aarch64-linux-gnu"
    [armv7]="armv7-unknown-linux-musleabihf armv7-unknown-linux-gnueabihf armhf arm-linux-gnueabihf"
    [powerpc64le]="powerpc64le-unknown-linux-musl powerpc64le-unknown-linux-gnu ppc64el powerpc64le-linux-gnu"
    [riscv64gc]="riscv64gc-unknown-linux-musl riscv64gc-unknown-linux-gnu riscv64 riscv64-linux-gnu"
    # The nix crate does not compile for s390x with musl.
    [s390x]="none s390x-unknown-linux-gnu s390x s390x-linux-gnu"
)

host_target() { rustc -vV | sed -n 's/^host: //p'; }

rustlib() { echo "$(rustc --print sysroot)/lib/rustlib"; }

# has_std TARGET: whether its precompiled standard library is installed.
has_std() { compgen -G "$(rustlib)/$1/lib/libstd-*.rlib" >/dev/null; }

# rustup_add target|component NAME: fails if rustup does not manage this compiler, or cannot download NAME.
rustup_add() {
    command -v rustup >/dev/null && [[ $(rustup which rustc 2>/dev/null) -ef $(rustc --print sysroot)/bin/rustc ]] ||
        return
    say "Running: rustup $1 add $2"
    rustup --quiet "$1" add "$2" >/dev/null 2>&1 || { say "rustup cannot add $2" && false; }
}

# The source of this compiler's standard library: as installed, or from rustup, or from conda-forge.
find_std_source() {
    local version prefix installed fetched
    version=$(rustc -vV | sed -n 's/^release: //p')
    prefix=$CACHE/rust-src-$version
    installed=$(rustlib)/src/rust/library
    fetched=$prefix/lib/rustlib/src/rust/library
    [[ -e $installed/Cargo.lock || -e $fetched/Cargo.lock ]] ||
        rustup_add component rust-src || conda_install "$prefix" --no-deps "rust-src=$version" || return
    if [ -e "$installed/Cargo.lock" ]; then echo "$installed"; else echo "$fetched"; fi
}

# find_musl TARGET: the directory of musl's libc.a and start files: in the installed target, or from
# rustup, or from Debian's musl-dev.
find_musl() {
    local target architecture installed fetched=$CACHE/debs/musl-$1
    installed=$(rustlib)/$1/lib/self-contained
    read -r target _ architecture _ <<<"${PORTS[${1%%-*}]:-}"
    [[ -e $installed/libc.a || -d $fetched ]] || rustup_add target "$1" ||
        { [ "$1" = "$target" ] && unpack_foreign_deb "$fetched" "$architecture" musl-dev; } || return
    if [ -e "$installed/libc.a" ]; then echo "$installed"; else echo "$fetched"/usr/lib/*-linux-musl*; fi
}

# LLVM's linker, which links for every architecture. rustup's compilers include it.
find_lld() {
    local bundled
    bundled=$(rustlib)/$(host_target)/bin/rust-lld
    if [ -x "$bundled" ]; then echo "$bundled"; else (need ld.lld:lld) && command -v ld.lld; fi
}

# find_gcc TARGET: the C compiler that links a glibc target, with its static C library.
find_gcc() {
    local target architecture prefix variable
    variable=$(tr a-z.- A-Z__ <<<"cargo_target_$1_linker")
    read -r _ target architecture prefix <<<"${PORTS[${1%%-*}]:-}"
    if [ -n "${!variable:-}" ]; then
        echo "${!variable}"
    elif [ "$1" = "$(host_target)" ]; then
        echo cc
    elif [ "$1" = "$target" ]; then
        need "$prefix-gcc:gcc-${prefix/_/-}"
        [[ $("$prefix-gcc" -print-file-name=libc.a) == /* ]] || need "/usr/$prefix/lib/libc.a:libc6-dev-$architecture-cross"
        echo "$prefix-gcc"
    else
        die "no linker is known for $1; name one in $variable"
    fi
}

# can_build_with_musl TARGET
can_build_with_musl() { find_musl "$1" && { has_std "$1" || find_std_source; } && find_lld; } >/dev/null

# best_target ARCHITECTURE: its musl target if that can be built here, and otherwise its glibc target.
best_target() {
    local musl glibc
    read -r musl glibc _ <<<"${PORTS[$1]:-}"
    if [ "${musl:-none}" != none ] && can_build_with_musl "$musl"; then
        echo "$musl"
    else
        say "No musl toolchain can be had for $1, so this build falls back on glibc. The binary is larger,"
        say "starts more slowly and comes under glibc's LGPL terms. See docs/install.md."
        echo "${glibc:-$(host_target)}"
    fi
}

# The target that scripts/build makes.
native_target() { best_target "$(host_target | cut -d - -f 1)"; }
