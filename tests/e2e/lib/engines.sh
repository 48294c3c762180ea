# shellcheck shell=bash
# Container engines inside a case: the machine's podman, and Docker with Compose and buildx from
# Debian's sid, since CDI needs Docker 25 or later.
. tests/e2e/lib/mounts.sh
. tests/vm/apt.sh

DOCKER=$CACHE/debs/docker-sid

need_engines() {
    need podman:podman crun:crun
    locked docker-sid unpack_docker
}

unpack_docker() {
    local WORK deb
    [ ! -d "$DOCKER" ] || return 0
    need /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
    announce "download Docker from Debian sid into $DOCKER"
    mkdir -p "$CACHE/debs"
    WORK=$(mktemp -d -p "$CACHE/debs")
    (cd "$WORK" && private_apt sid "$(dpkg --print-architecture)" apt-get download -qq \
        docker.io docker-cli docker-compose docker-buildx containerd) || die "cannot download Docker from Debian sid"
    for deb in "$WORK"/*.deb; do dpkg-deb --extract "$deb" "$WORK/tree"; done
    # Debian 12's crun refuses this Docker's version of the runtime spec. Sid's needs its own libraries.
    fetch_packages sid "$(dpkg --print-architecture)" "$WORK/tree/crun" crun || die "cannot download crun from Debian sid"
    mv -T "$WORK/tree" "$DOCKER"
    rm -rf "$WORK"
}

# Starts dockerd on make_host's host, and puts its `docker` first in PATH. Its socket and data are the
# case's own. The machine's cgroups are read-only there, so containers run under crun without any.
start_new_docker() {
    local libraries
    [ -n "${BACKEND:-}" ] || fail "start_new_docker needs make_host's overlays"
    show_one_cgroup_version
    mkdir -p "$WORK/docker-client" "$WORK/docker-bin"
    PATH=$DOCKER/usr/bin:$DOCKER/usr/sbin:$WORK/docker-bin:$PATH
    export DOCKER_HOST=unix:///run/docker.sock DOCKER_CONFIG=$WORK/docker-client
    unset DOCKER_CONTEXT
    ln -s "$DOCKER/usr/libexec/docker/cli-plugins" "$DOCKER_CONFIG/"
    libraries=$(echo "$DOCKER"/crun/usr/lib/*-linux-gnu)
    printf '#!/bin/bash\nexec %q --library-path %q %q --cgroup-manager=disabled "$@"\n' \
        "$libraries"/ld-linux* "$libraries" "$DOCKER/crun/usr/bin/crun" >"$WORK/docker-bin/runc"
    chmod +x "$WORK/docker-bin/runc"
    echo '{"features": {"cdi": true}}' >"$WORK/docker.json"
    start_daemon dockerd dockerd --config-file="$WORK/docker.json" --host="$DOCKER_HOST" \
        --data-root="$WORK/docker" --group=root
    wait_until 60 docker version
}
