# shellcheck shell=bash
# Builds the images into a store of their own under $CACHE. Settings:
#   IMAGE_BUILDER              buildah (the default), podman or docker
#   DEBIAN_IMAGE, RUST_IMAGE   base images to pull; by default they are made here, with no registry

IMAGE_BUILDER=${IMAGE_BUILDER:-buildah}
IMAGES=$CACHE/images
REPOSITORY=localhost/iptables-shim-test
# What the Dockerfile's build is given besides its context.
MOUNTS=()

# use_store DIRECTORY [READ_ONLY_STORE]: keeps buildah and podman in DIRECTORY, and away from the machine's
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
    local layers=(--layers)
    [ "$IMAGE_BUILDER" != docker ] || layers=()
    private "$IMAGE_BUILDER" build "${layers[@]}" --network host --tag "$REPOSITORY:$1" "${@:2}" \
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
    local sysroot directory
    need_rust
    sysroot=$(rustc --print sysroot)
    [[ $IMAGE_BUILDER != docker && $sysroot != /usr ]] || die "with Docker or with Debian's Rust, set RUST_IMAGE"
    # Fetches musl and the standard library's source, which the stand-in has no rustup to do.
    scripts/build
    MOUNTS=(--volume "$sysroot:/rust:ro")
    for directory in "$CACHE"/{rust-src,debs/musl}-*; do
        [ ! -d "$directory" ] || MOUNTS+=(--volume "$directory:/cache${directory#"$CACHE"}:ro")
    done
    need /etc/ssl/certs/ca-certificates.crt:ca-certificates
    install -D -m 644 -t "$IMAGES/rust" /etc/ssl/certs/ca-certificates.crt
    build rust-base --build-arg "DEBIAN_IMAGE=$DEBIAN_IMAGE" --file "$ROOT/tests/e2e/lib/rust.Dockerfile" "$IMAGES/rust"
    RUST_IMAGE=$REPOSITORY:rust-base
}

# build_for_cases NAME ARGUMENT...: like build, for an image that podman is to run.
build_for_cases() {
    build "$@"
    [ "$IMAGE_BUILDER" != docker ] || docker save "$REPOSITORY:$1" | private podman load --quiet >/dev/null
}

# build_targets DOCKERFILE TARGET...
build_targets() {
    local target
    for target in "${@:2}"; do
        build_for_cases "$target" --file "$ROOT/$1" --target "$target" "${MOUNTS[@]}" \
            --build-arg "DEBIAN_IMAGE=$DEBIAN_IMAGE" --build-arg "RUST_IMAGE=$RUST_IMAGE" "$ROOT"
    done
}

# build_images TARGET...: the bases, and these targets of the Dockerfile.
build_images() {
    need podman:podman crun:crun
    case $IMAGE_BUILDER in
    buildah | podman) need "$IMAGE_BUILDER:$IMAGE_BUILDER" ;;
    docker) docker info >/dev/null || die "IMAGE_BUILDER is docker, but no Docker engine answers" ;;
    *) die "IMAGE_BUILDER must be buildah, podman or docker" ;;
    esac
    use_store "$IMAGES"
    say "Building the images with $IMAGE_BUILDER; the first time takes some minutes"
    # Old layers would fill the disk, and recent ones spare this run a compilation.
    private podman image prune --force --filter until=24h >/dev/null
    [ -n "${DEBIAN_IMAGE:-}" ] || make_debian_base
    [ -n "${RUST_IMAGE:-}" ] || make_rust_base
    build_targets Dockerfile "$@"
    MOUNTS=()
}
