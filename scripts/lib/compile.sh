# shellcheck shell=bash
# The one recipe for a static release binary.
. scripts/lib/toolchain.sh

# compile TARGET OUTPUT
compile() {
    local target=$1 directory=${CARGO_TARGET_DIR:-$ROOT/target}/static source
    # What the helpers below fill: cargo's environment and options, and rustc's flags for the final link.
    local environment=() options=() link=("-Clink-arg=-T$ROOT/scripts/lib/"{no-unwind,layout}.ld)
    local flags=(
        -Ctarget-feature=+crt-static
        # Symbols then name the types that generic code is for, which layout.ld goes by.
        -Csymbol-mangling-version=v0
        # No build machine's paths, so that two builds of one commit give the same bytes.
        "--remap-path-prefix=$ROOT=."
        "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
    )
    if source=$(find_std_source); then
        build_std_from "$source"
    elif has_std "$target" || rustup_add target "$target"; then
        say "The standard library's source (rust-src) cannot be had. The precompiled one adds about 230 kB."
    else
        die "no Rust standard library for $target; run: rustup target add $target"
    fi
    if [[ $target == *-unknown-linux-musl* ]]; then link_with_musl; else link_with_gcc; fi

    # With --target the flags spare the procedural macros, which cannot be static.
    env "${environment[@]}" CARGO_ENCODED_RUSTFLAGS="$(IFS=$'\x1f' && echo "${flags[*]}")" \
        cargo rustc --quiet --locked --release --bin iptables-shim --target "$target" --target-dir "$directory" \
        "${options[@]}" -- "${link[@]}" || return
    install -D -m 755 "$directory/$target/release/iptables-shim" "$2.new"
    mv -f "$2.new" "$2"
}

# build_std_from SOURCE: compiles the standard library along with the shim, optimised for size and
# without its backtrace printer or the source positions of panics, each of which would have to be
# relocated at every start. Cargo has not stabilised this, hence the two variables.
build_std_from() {
    environment+=(RUSTC_BOOTSTRAP=1 "__CARGO_TESTS_ONLY_SRC_ROOT=$1")
    options+=("-Zbuild-std=std,panic_abort" -Zbuild-std-features=)
    flags+=("--remap-path-prefix=$1=library" -Zlocation-detail=none)
}

# A static PIE. rustc links one only on some architectures, so the start files are named here.
link_with_musl() {
    local musl lld
    musl=$(find_musl "$target") || die "no musl for $target; run: rustup target add $target"
    lld=$(find_lld) || die "linking with musl needs lld"
    # The standard library asks for an unwinder. It gets an empty one: see no-unwinder.ld.
    mkdir -p "$directory/no-unwinder"
    echo '!<arch>' >"$directory/no-unwinder/libunwind.a"
    link+=(
        "-Clinker=$lld" -Clinker-flavor=ld.lld -Clink-self-contained=no
        "-Lnative=$directory/no-unwinder" "-Lnative=$musl"
        "-Clink-arg="{"$ROOT/scripts/lib/no-unwinder.ld","$musl"/{rcrt1,crti,crtn}.o,--pie,--no-dynamic-linker}
    )
}

link_with_gcc() {
    local gcc
    gcc=$(find_gcc "$target") || exit
    link+=("-Clinker=$gcc")
}
