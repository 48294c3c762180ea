# shellcheck shell=bash
# Release builds. On x86-64 a build is exactly
#
#   cargo build --release --locked --target x86_64-unknown-linux-musl
#
# and the rest of this file gets the Rust target, and a linker for other architectures.

# The Rust target of each released architecture.
declare -A TARGETS=(
    [x86_64]=x86_64-unknown-linux-musl
    [aarch64]=aarch64-unknown-linux-musl
    [armv6]=arm-unknown-linux-musleabihf
    [armv7]=armv7-unknown-linux-musleabihf
    [powerpc64le]=powerpc64le-unknown-linux-musl
    [riscv64gc]=riscv64gc-unknown-linux-musl
    # The nix crate does not compile for s390x with musl.
    [s390x]=s390x-unknown-linux-gnu
)
# The command that builds. need_auditable changes it.
CARGO_BUILD=(cargo build)

host_target() { rustc -vV | sed -n 's/^host: //p'; }

# get_target TARGET: adds its standard library with rustup. Fails if it is missing and cannot be added.
# Even the check takes the lock, since another script may be half way through adding it.
get_target() { locked rustup add_missing_target "$1"; }

add_missing_target() {
    ! compgen -G "$(rustc --print target-libdir --target "$1")/libstd-*.rlib" >/dev/null || return 0
    command -v rustup >/dev/null && [[ $(rustup which rustc 2>/dev/null) -ef $(rustc --print sysroot)/bin/rustc ]] ||
        return
    announce "add the target $1 to your Rust toolchain, with rustup"
    RUST_BACKTRACE=0 rustup --quiet target add "$1" >&2
}

need_target() { get_target "$1" || die "no Rust standard library for $1; run: rustup target add $1"; }

# The target of scripts/build: this machine's with musl or, for a Rust without rustup, with glibc.
native_target() {
    local host
    host=$(host_target)
    if get_target "${host/-gnu/-musl}"; then
        echo "${host/-gnu/-musl}"
    else
        say "Rust's target ${host/-gnu/-musl} cannot be had, so this build links glibc statically."
        say "That binary is larger, starts more slowly and comes under glibc's LGPL terms."
        echo "$host"
    fi
}

# Makes later builds embed their list of dependencies, for scanners such as `cargo audit bin`.
need_auditable() {
    need_cargo_tool cargo-auditable 0.7.7
    CARGO_BUILD=(cargo auditable build)
}

# compile TARGET full|proxy OUTPUT: a static release binary, with or without the subcommands.
compile() {
    local target=$1 host setting environment=() options=()
    need_target "$target"
    [ "$2" = full ] || options=(--no-default-features)
    host=$(host_target)
    setting=CARGO_TARGET_$(tr a-z.- A-Z__ <<<"$target")

    grep -q crt-static <<<"$(rustc --print cfg --target "$target")" ||
        environment+=("${setting}_RUSTFLAGS=-Ctarget-feature=+crt-static")
    if [[ ${target%%-*} == "${host%%-*}" || -v ${setting}_LINKER ]]; then
        :
    elif [[ $target == *-musl* ]]; then
        # Rust ships this linker, and a musl target ships its C library.
        environment+=("${setting}_LINKER=rust-lld")
    elif [ "$target" = "${TARGETS[s390x]}" ]; then
        need s390x-linux-gnu-gcc:gcc-s390x-linux-gnu /usr/s390x-linux-gnu/lib/libc.a:libc6-dev-s390x-cross
        environment+=("${setting}_LINKER=s390x-linux-gnu-gcc")
    else
        die "no linker is known for $target; name one in ${setting}_LINKER"
    fi

    # Both variants are written to one path, so the lock lasts until the copy is made.
    mkdir -p "${CARGO_TARGET_DIR:=target}"
    (
        flock 9 &&
            env "${environment[@]}" "${CARGO_BUILD[@]}" --quiet --release --locked --target "$target" "${options[@]}" &&
            install -D -m 755 "$CARGO_TARGET_DIR/$target/release/iptables-shim" "$3.new" && mv -f "$3.new" "$3"
    ) 9>"$CARGO_TARGET_DIR/$target.lock"
}
