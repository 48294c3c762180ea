# shellcheck shell=bash
# The node's container images, made from its own packages without a registry or an image builder.
#
#   iptables-shim:minimal    what the Dockerfile's `minimal` target holds
#   iptables-shim:shell      that with busybox; it is also the pods' pause image
#   iptables-shim:non-root   that with the RUN line of docs/examples/non-root.yaml applied

# make_images SYSTEM SHIM ARCHIVE: writes all three to one archive, in the format of `docker save`.
make_images() {
    local system=$1 tree=$1/image saved=$WORK/images
    mkdir "$saved"

    install scripts/minimal-root "$system/tmp"
    chroot "$system" /tmp/minimal-root /image
    install "$2" "$tree/usr/sbin/iptables-shim"
    chroot "$tree" /usr/sbin/iptables-shim install >/dev/null
    save_image "$tree" minimal "$saved"

    # kube-proxy is mounted from the node, since importing it under emulation is slow. It needs these.
    add_programs "$system" /bin/busybox /lib/x86_64-linux-gnu/lib{pthread.so.0,resolv.so.2,dl.so.2}
    chroot "$tree" /bin/busybox --install -s /bin
    save_image "$tree" shell "$saved"

    add_programs "$system" /usr/bin/setpriv /sbin/setcap
    mkdir -p "$tree/usr/local/bin"
    chroot "$tree" /bin/sh -ec "$(sed -n 's/^# *RUN //p' docs/examples/non-root.yaml)"
    save_image "$tree" non-root "$saved"

    jq --slurp . "$saved"/*.entry >"$saved/manifest.json"
    (cd "$saved" && tar --create --file "$3" -- *.json *.tar)
    rm -rf "$tree"
}

# add_programs SYSTEM FILE...: copies those files of SYSTEM, and their libraries, into SYSTEM/image.
add_programs() {
    local file libraries
    libraries=$(chroot "$1" ldd "${@:2}" | sed -n 's|^[^/]*\(/.*\) (0x.*|\1|p')
    # shellcheck disable=SC2086 # One path a line, with no blanks.
    for file in "${@:2}" $libraries; do chroot "$1" install -D "$file" "/image$file"; done
}

# save_image TREE TAG DIRECTORY: an image of one layer, and its entry for the archive's manifest.
save_image() {
    local digest
    tar --create --xattrs --xattrs-include=security.capability --file "$3/$2.tar" --directory "$1" .
    digest=$(sha256sum <"$3/$2.tar")
    cat >"$3/$2.json" <<END
{"architecture": "amd64", "os": "linux",
 "config": {"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"], "Cmd": ["sleep", "inf"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}}
END
    cat >"$3/$2.entry" <<END
{"Config": "$2.json", "RepoTags": ["registry.example/iptables-shim:$2"], "Layers": ["$2.tar"]}
END
}
