# shellcheck shell=bash
# The Dockerfile under real Docker and BuildKit. images.sh has the same images under podman.
. tests/e2e/lib/engines.sh
. tests/e2e/lib/image-run.sh
. tests/lib/recipes.sh

# A case compiles the proxy.
export TIME_LIMIT=900
CROSS_TARGET=aarch64-unknown-linux-musl

prepare() {
    need_pods
    need_engines
    need readelf:binutils qemu-aarch64:qemu-user
    need_rust
    need_target $CROSS_TARGET
    need_auditable
    cargo fetch --quiet --locked
    # shellcheck disable=SC2119 # The bases alone.
    build_images
    build_targets tests/e2e/lib/adopter.Dockerfile plain
}

# import_image NAME DIRECTORY: gives Docker an image of those files.
import_image() {
    tar --create --directory "$2" . | docker import --change 'ENV PATH=/rust/bin:/usr/local/bin:/usr/sbin:/usr/bin' - "$1"
}

# A case has no network, so this Debian already has the packages that the Dockerfile installs.
start_docker_with_debian() {
    make_node "$1"
    use_store "$WORK/engine" "$IMAGES/store"
    start_new_docker
    import_image debian-base "$(root_of "$REPOSITORY:plain")"
}

# Stands in for the official Rust image, with the toolchain and the crates inside it.
import_rust() {
    local root sysroot
    root=$(root_of "$REPOSITORY:rust-base") sysroot=$(rustc --print sysroot)
    mkdir -p "$root"/{rust,root/.cargo/registry}
    (cd "$sysroot" && cp -a --parents -t "$root/rust" bin/{cargo,rustc} lib/*.so* lib/rustlib/{"$(host_target)",$CROSS_TARGET})
    cp -a -t "$root/root/.cargo/registry" "${CARGO_HOME:-$HOME/.cargo}"/registry/{cache,index}
    printf '[net]\noffline = true\n[profile.release]\nopt-level = 0\nlto = "off"\n' >"$root/root/.cargo/config.toml"
    import_image rust-base "$root"
}

# docker_build TARGET ARGUMENT...
docker_build() {
    docker buildx build --progress plain --network host --target "$1" --tag "iptables-shim:$1" \
        --build-arg DEBIAN_IMAGE=debian-base --build-arg RUST_IMAGE=rust-base "${@:2}" "$ROOT"
}

# The bases are x86-64 alone, so the build would fail if a stage asked for another platform.
cross_compiles_without_emulation() {
    start_docker_with_debian nft
    import_rust
    docker_build proxy --platform linux/arm64
    expect_equal architecture arm64 "$(docker image inspect --format '{{.Architecture}}' iptables-shim:proxy)"

    # The one line that adopts it must replace Debian's links, and not write through them.
    docker buildx build --output "$WORK/adopted" - <<END
FROM --platform=linux/arm64 iptables-shim:proxy AS proxy
FROM debian-base AS adopted
COPY --from=proxy / /usr/sbin/
FROM scratch
COPY --from=adopted /usr/sbin /
END
    cd "$WORK/adopted" || exit
    for name in "${NAMES[@]}"; do expect_equal "the link $name" iptables-shim "$(readlink "$name")"; done
    cmp xtables-nft-multi "$(root_of "$REPOSITORY:plain")/usr/sbin/xtables-nft-multi"
    IPTABLES_MODE=nft qemu-aarch64 ./iptables --version | grep -F '(nf_tables)'
}

# builds_each_target BACKEND: $SHIM stands in for the stage that compiles, which the case above covers.
builds_each_target() {
    local target
    start_docker_with_debian "$1"
    install -D "$SHIM" "$WORK/build/out/iptables-shim"
    for target in binary shim-only minimal debian; do docker_build $target --build-context "build=$WORK/build"; done
    docker run --rm --network none iptables-shim:binary --version | grep '^iptables-shim '
    # The small build's recipe, with the full binary in both of its roles.
    docker tag iptables-shim:{binary,proxy}
    { echo "FROM debian-base" && recipe "The small build" dockerfile; } | docker buildx build --network host --tag iptables-shim:small -
    for target in shim-only minimal debian small; do
        expect_rules_land docker run --rm --interactive --network host "${TWO_CAPABILITIES[@]}" "${SHARED_LOCK[@]}" \
            "${HOST_PROGRAMS[@]}" "iptables-shim:$target"
        real "$BACKEND" iptables -F INPUT
        real "$BACKEND" ip6tables -t nat -F POSTROUTING
    done

    # shim-only runs nothing of its own architecture either.
    docker_build shim-only --platform linux/arm64 --build-context "build=$WORK/build"
}

add_case cross_compiles_without_emulation
add_case builds_each_target legacy
