# shellcheck shell=bash
# The real engines read what `runtime enable` writes, and keep their other settings.
. scripts/lib/debs.sh
. tests/e2e/lib/engines.sh
. tests/e2e/lib/host.sh

RUNTIMES=/etc/iptables-shim/runtimes
CONFIG=/etc/containerd/config.toml
CRI='plugins."io.containerd.grpc.v1.cri"'

prepare() {
    need_engines
    unpack_debs docker docker.io containerd
}

# make_node DIRECTORY: a host with the shim, and with the engines of that unpacked tree.
make_node() {
    make_host nft
    install -m 755 "$SHIM" /usr/sbin/iptables-shim
    rm -rf /etc/containerd /etc/docker
    mkdir -p /etc/containerd/conf.d /etc/docker
    ln -sf "$(command -v crun)" /usr/local/bin/runc
    PATH=$1/usr/bin:$1/usr/sbin:$PATH
}

# runtime_table NAME: the runtime's settings as containerd has merged them, without quotes or indent.
runtime_table() {
    containerd config dump | tr -d "\"' " | awk -v name="runtimes[.]$1[].]" '/^\[/ { on = $0 ~ name } on'
}

# is_wrapped HANDLER REAL_RUNTIME [SETTING...]: enable and then disable, as containerd sees them.
is_wrapped() {
    local table setting
    cp -a /etc/containerd "$WORK/before"
    iptables-shim runtime enable containerd
    table=$(runtime_table "$1")
    for setting in "BinaryName=$RUNTIMES/containerd-$2/iptables-shim-" runtime_type=io.containerd.runc.v2 \
        'iptables-shim.io/*' "${@:3}"; do
        expect_contains "the runtime $1" "$setting" "$table"
    done
    iptables-shim runtime disable containerd
    diff -r "$WORK/before" /etc/containerd
    rm -r "$WORK/before"
}

containerd_reads_each_layout() {
    is_wrapped runc runc

    echo 'oom_score = 0' >$CONFIG
    is_wrapped runc runc

    cp "$CACHE/debs/docker/etc/containerd/config.toml" $CONFIG
    is_wrapped runc runc

    containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/; s/ShimCgroup = .*/ShimCgroup = "kept"/' >$CONFIG
    is_wrapped runc runc ShimCgroup=kept

    cat >$CONFIG <<END
version = 2
imports = ["/etc/containerd/conf.d/*.toml"]
[$CRI]
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.pod_annotations = ["example.com/*"]
containerd.runtimes.runc.options = { SystemdCgroup = true }
END
    is_wrapped runc runc SystemdCgroup=true 'example.com/*'

    cat >/etc/containerd/conf.d/99-gpu.toml <<END
version = 2
[$CRI.containerd]
default_runtime_name = "gpu"
[$CRI.containerd.runtimes.gpu]
runtime_type = "io.containerd.runc.v2"
[$CRI.containerd.runtimes.gpu.options]
BinaryName = "/usr/bin/crun"
SystemdCgroup = true
END
    is_wrapped gpu crun SystemdCgroup=true
}

containerd_1() {
    make_node "$CACHE/debs/docker"
    containerd_reads_each_layout
}

containerd_2() {
    make_node "$DOCKER"
    containerd_reads_each_layout
    iptables-shim runtime enable containerd
    test -f /etc/containerd/conf.d/zz-iptables-shim.toml
    iptables-shim runtime disable containerd

    # A drop-in in an older format than the main file's, and then the newest name in an older file.
    sed -i 's/^version = 2/version = 3/; /^\[/,$d' $CONFIG
    is_wrapped gpu crun SystemdCgroup=true
    sed -i 's/^version = 3/version = 2/' $CONFIG
    sed -i 's/grpc.v1.cri/cri.v1.runtime/' /etc/containerd/conf.d/99-gpu.toml
    is_wrapped gpu crun SystemdCgroup=true
}

dockerd_accepts_the_file() {
    local text
    make_node "$DOCKER"
    for text in '' '{}' $'\xef\xbb\xbf{"debug": true}\r\n' '{"runtimes": null}' \
        '{"default-runtime": "gpu", "runtimes": {"gpu": {"path": "/usr/bin/crun", "runtimeArgs": ["--debug"]}}}'; do
        printf %s "$text" >/etc/docker/daemon.json
        iptables-shim runtime enable docker
        dockerd --validate
        expect_contains status "docker: enabled" "$(iptables-shim runtime status docker)"
        iptables-shim runtime disable docker
        cmp /etc/docker/daemon.json <(printf %s "$text")
    done
}

podman_runtime() {
    podman --root "$WORK/podman" --storage-driver vfs --cgroup-manager cgroupfs --events-backend none \
        info --format '{{.Host.OCIRuntime.Name}} {{.Host.OCIRuntime.Path}}'
}

podman_keeps_the_runtimes_name() {
    make_node "$DOCKER"
    show_one_cgroup_version
    iptables-shim runtime enable podman
    expect_equal runtime "crun $RUNTIMES/podman-crun/iptables-shim-crun" "$(podman_runtime)"
    mv /usr/sbin/iptables-shim{,.away}
    expect_equal "runtime without the shim" "crun $RUNTIMES/podman-crun/iptables-shim-crun" "$(podman_runtime)"
    mv /usr/sbin/iptables-shim{.away,}
    mv $RUNTIMES{,.away}
    expect_equal "runtime without the wrapper" "crun /usr/bin/crun" "$(podman_runtime)"
    mv $RUNTIMES{.away,}
    iptables-shim runtime disable podman
    expect_equal runtime "crun /usr/bin/crun" "$(podman_runtime)"
}

add_case containerd_1
add_case containerd_2
add_case dockerd_accepts_the_file
add_case podman_keeps_the_runtimes_name
