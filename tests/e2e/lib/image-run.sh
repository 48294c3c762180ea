# shellcheck shell=bash
# Runs the built images inside a case. It is always podman that runs them: having no daemon, it starts
# them in the case's namespaces, where Docker's host network would be the machine's own.
. tests/e2e/lib/image-build.sh

# podman would otherwise add capabilities and writable directories, and so hide what an image needs.
# shellcheck disable=SC2034 # The topic uses these.
{
    SHARED_LOCK=(--volume /run/xtables.lock:/run/xtables.lock)
    READ_ONLY=(--read-only --read-only-tmpfs=false)
    TWO_CAPABILITIES=(--cap-drop ALL --cap-add NET_ADMIN --cap-add NET_RAW)
    NON_ROOT=(--user 65534:65534)
}

# Lets the case start containers. They live in $WORK, and the images stay as they are.
start_engine() {
    local unified
    in_sandbox
    use_store "$WORK/engine" "$IMAGES/store"
    # crun refuses a mix of cgroup versions, even with cgroups disabled.
    unified=$(findmnt --first-only --noheadings --types cgroup2 --output TARGET) || return 0
    [ "$unified" = /sys/fs/cgroup ] || mount --bind "$unified" /sys/fs/cgroup
}

# run_in host|POD FLAG... IMAGE COMMAND...: a fresh container on the network of the host or of a pod.
run_in() {
    local network=ns:/run/netns/$1
    in_sandbox
    [ "$1" != host ] || network=host
    podman run --rm --interactive --pull never --network "$network" "${@:2}"
}

# files_of IMAGE: the path of each of its regular files.
files_of() {
    local container
    container=$(podman create --pull never --network none "$1" never-started)
    find "$(podman mount "$container")" -type f -printf '/%P\n' | sort
}
