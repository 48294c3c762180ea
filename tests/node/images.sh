# shellcheck shell=bash
# The node's container images, made from its own packages without a registry or an image builder.
#
#   iptables-shim:minimal    what the Dockerfile's `minimal` target holds
#   iptables-shim:shell      that with busybox; it is also the pods' pause image
#   iptables-shim:non-root   that with the RUN line of docs/examples/non-root.yaml applied
#   iptables-shim:absent     both backends and busybox, and no shim

# make_images SYSTEM SHIM ARCHIVE: writes them all to one archive, in the format of `docker save`.
# They share layers, since the import is slow under emulation.
make_images() {
    local system=$1 tree=$1/image saved=$WORK/images
    mkdir "$saved"
    : >"$saved/files"

    install scripts/minimal-root "$system/tmp"
    chroot "$system" /tmp/minimal-root /image
    save_layer "$tree" "$saved" iptables

    install "$2" "$tree/usr/sbin/iptables-shim"
    chroot "$tree" /usr/sbin/iptables-shim install >/dev/null
    save_layer "$tree" "$saved" shim

    # kube-proxy is mounted from the node, to spare its import too. It needs these libraries.
    add_programs "$system" /bin/busybox /lib/x86_64-linux-gnu/lib{pthread.so.0,resolv.so.2,dl.so.2}
    chroot "$tree" /bin/busybox --install -s /bin
    save_layer "$tree" "$saved" busybox

    add_programs "$system" /usr/bin/setpriv /sbin/setcap
    mkdir -p "$tree/usr/local/bin"
    chroot "$tree" /bin/sh -ec "$(sed -n 's/^# *RUN //p' docs/examples/non-root.yaml)"
    save_layer "$tree" "$saved" setpriv

    save_image "$saved" minimal iptables shim
    save_image "$saved" shell iptables shim busybox
    save_image "$saved" non-root iptables shim busybox setpriv
    save_image "$saved" absent iptables busybox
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

# save_layer TREE DIRECTORY NAME: what is new in TREE since the last layer, or has changed its type.
save_layer() {
    find "$1" -mindepth 1 -printf '%P %y\n' | sort >"$2/files.new"
    comm -13 "$2/files" "$2/files.new" | sed 's/ .$//' |
        tar --create --xattrs --xattrs-include=security.capability --file "$2/$3.tar" \
            --directory "$1" --no-recursion --verbatim-files-from --files-from -
    mv "$2/files.new" "$2/files"
}

# save_image DIRECTORY TAG LAYER...: the image's configuration, and its entry for the archive's manifest.
save_image() {
    local layers=("${@:3}") digests
    layers=("${layers[@]/%/.tar}")
    mapfile -t digests < <(cd "$1" && sha256sum "${layers[@]}" | sed 's/^/sha256:/; s/ .*//')
    jq --null-input --args '{architecture: "amd64", os: "linux",
        config: {Env: ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"], Cmd: ["sleep", "inf"]},
        rootfs: {type: "layers", diff_ids: $ARGS.positional}}' "${digests[@]}" >"$1/$2.json"
    jq --null-input --arg tag "$2" --args '{Config: "\($tag).json",
        RepoTags: ["registry.example/iptables-shim:\($tag)"], Layers: $ARGS.positional}' "${layers[@]}" >"$1/$2.entry"
}
