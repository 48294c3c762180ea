# shellcheck shell=bash
# The one recipe for a static release binary.

host_target() { rustc -vV | sed -n 's/^host: //p'; }

# compile TARGET OUTPUT
compile() {
    local directory=${CARGO_TARGET_DIR:-$ROOT/target}
    local flags=(
        -Ctarget-feature=+crt-static
        # A fixed address spares every call some 2,500 relocations, and the file their table.
        -Crelocation-model=static
        "-Clink-arg=-T$ROOT/scripts/lib/no-unwind.ld"
        # No build machine's paths, so that two builds of one commit give the same bytes.
        "--remap-path-prefix=$ROOT=."
        "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
        "--remap-path-prefix=$(rustc --print sysroot)/lib/rustlib/src/rust=rust"
    )
    # With --target the flags spare the procedural macros, which cannot be static.
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
        cargo build --quiet --locked --release --target "$1" --target-dir "$directory"
    install -D -m 755 "$directory/$1/release/iptables-shim" "$2.new"
    mv -f "$2.new" "$2"
}
