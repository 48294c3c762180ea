# shellcheck shell=bash
# Builds the images with podman, into a store of their own under $CACHE. DEBIAN_IMAGE and RUST_IMAGE
# name base images to pull; by default they are made here, with no registry.
. scripts/lib/compile.sh

IMAGES=$CACHE/images
REPOSITORY=localhost/iptables-shim-test
# What the Dockerfile's build is given besides its context.
MOUNTS=()

# use_store DIRECTORY [READ_ONLY_STORE]: keeps podman in DIRECTORY, and away from the machine's
# cgroups and networks.
use_store() {
    mkdir -p "$1"
    export CONTAINERS_STORAGE_CONF=$1/storage.conf CONTAINERS_CONF=$1/containers.conf BUILDAH_ISOLATION=chroot
    cat >"$CONTAINERS_STORAGE_CONF" <<END
[storage]
driver = "overlay"
graphroot = "$1/store"
runroot = "$1/run"
[storage.options]
additionalimagestores = [${2:+\"$2\"}]
END
    cat >"$CONTAINERS_CONF" <<END
[containers]
cgroups = "disabled"
netns = "none"
default_ulimits = []
log_driver = "k8s-file"
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "$1/tmp"
[network]
network_config_dir = "$1/networks"
END
}

# A mount namespace keeps the store's mounts off the machine.
private() { unshare --mount "$@"; }

# build NAME ARGUMENT...: builds $REPOSITORY:NAME from the layers that are still current.
build() {
    private podman build --layers --network host --tag "$REPOSITORY:$1" "${@:2}" \
        >"$IMAGES/build.log" 2>&1 || die "cannot build the image $1:"$'\n'"$(tail -n 30 "$IMAGES/build.log")"
}

# Stands in for the official Debian image, with the machine's apt sources and download options.
make_debian_base() {
    local sources=/etc/apt/sources.list.d/debian.sources
    [ -e $sources ] || sources=/etc/apt/sources.list
    if [ ! -e "$IMAGES/base/root.tar" ]; then
        need mmdebstrap:mmdebstrap
        say "Making a Debian base image in $IMAGES"
        mkdir -p "$IMAGES/base"
        apt-config dump | sed -nE '/^Acquire::(Check-|https?::Proxy|Retries)/p' >"$IMAGES/apt.conf"
        private mmdebstrap --quiet --variant=apt --format=tar --aptopt="$IMAGES/apt.conf" \
            --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*/*' '' "$IMAGES/root.new" $sources
        mv "$IMAGES/root.new" "$IMAGES/base/root.tar"
    fi
    printf 'FROM scratch\nADD root.tar /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin\n' >"$IMAGES/base/Dockerfile"
    build debian-base "$IMAGES/base"
    DEBIAN_IMAGE=$REPOSITORY:debian-base
}

# Stands in for the official Rust image. The machine's own toolchain is mounted into the build.
make_rust_base() {
    local sysroot
    need_rust
    sysroot=$(rustc --print sysroot)
    [ "$sysroot" != /usr ] || die "with Debian's Rust, set RUST_IMAGE"
    # The stand-in has no rustup to add the target.
    need_target "$(uname -m)-unknown-linux-musl"
    need_auditable
    MOUNTS=(--volume "$sysroot:/rust:ro")
    install -D -t "$IMAGES/rust" "$(command -v cargo-auditable)"
    need /etc/ssl/certs/ca-certificates.crt:ca-certificates
    install -D -m 644 -t "$IMAGES/rust" /etc/ssl/certs/ca-certificates.crt
    build rust-base --build-arg "DEBIAN_IMAGE=$DEBIAN_IMAGE" --file "$ROOT/tests/e2e/lib/rust.Dockerfile" "$IMAGES/rust"
    RUST_IMAGE=$REPOSITORY:rust-base
}

# build_targets DOCKERFILE TARGET...
build_targets() {
    local target
    for target in "${@:2}"; do
        build "$target" --file "$ROOT/$1" --target "$target" "${MOUNTS[@]}" \
            --build-arg "DEBIAN_IMAGE=$DEBIAN_IMAGE" --build-arg "RUST_IMAGE=$RUST_IMAGE" "$ROOT"
    done
}

# build_images TARGET...: the bases, and these targets of the Dockerfile.
build_images() {
    need podman:podman crun:crun
    use_store "$IMAGES"
    say "Building the images with podman; the first time takes some minutes"
    # Old layers would fill the disk, and recent ones spare this run a compilation.
    private podman image prune --force --filter until=24h >/dev/null
    [ -n "${DEBIAN_IMAGE:-}" ] || make_debian_base
    [ -n "${RUST_IMAGE:-}" ] || make_rust_base
    build_targets Dockerfile "$@"
    MOUNTS=()
}
