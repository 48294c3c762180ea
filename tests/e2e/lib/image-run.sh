# shellcheck shell=bash
# Runs the built images inside a case. It is always podman that runs them: having no daemon, it starts
# them in the case's namespaces, where Docker's host network would be the machine's own.
. tests/e2e/lib/image-build.sh
. tests/e2e/lib/kubernetes.sh

# podman would otherwise add capabilities and writable directories, and so hide what an image needs.
# shellcheck disable=SC2034 # The topics use these.
{
    SHARED_LOCK=(--volume /run/xtables.lock:/run/xtables.lock)
    # As in the manual's recipe for the shim-only image.
    HOST_PROGRAMS=()
    for directory in /usr/sbin /usr/local/{sbin,bin} /etc/alternatives "/usr/lib/$(uname -m)-linux-gnu"; do
        HOST_PROGRAMS+=(--volume "$directory:/host$directory:ro")
    done
    READ_ONLY=(--read-only --read-only-tmpfs=false)
    TWO_CAPABILITIES=(--cap-drop ALL --cap-add NET_ADMIN --cap-add NET_RAW)
    NON_ROOT=(--user 65534:65534)
}

# Lets the case start containers. They live in $WORK, and the images stay as they are.
start_engine() {
    in_sandbox
    use_store "$WORK/engine" "$IMAGES/store"
    show_one_cgroup_version
}

# run_in host|POD FLAG... IMAGE COMMAND...: a fresh container on the network of the host or of a pod.
run_in() {
    local network=ns:/run/netns/$1
    in_sandbox
    [ "$1" != host ] || network=host
    podman run --rm --interactive --pull never --network "$network" "${@:2}"
}

# make_image_node BACKEND
make_image_node() {
    make_node "$1"
    start_engine
}

# expect_rules_land COMMAND...: COMMAND, given an iptables command line, runs it on the host's rules.
expect_rules_land() {
    # The names tcp and ssh need the image's data files, and the matches need its extensions.
    "$@" iptables -w -A INPUT -s 192.0.2.1 -p tcp --dport ssh -m conntrack --ctstate NEW -j DROP
    printf '%s\n' '*nat' '-A POSTROUTING -p ospf -j MASQUERADE' COMMIT | "$@" ip6tables-restore -w --noflush
    real "$BACKEND" iptables -C INPUT -s 192.0.2.1 -p tcp --dport 22 -m conntrack --ctstate NEW -j DROP
    real "$BACKEND" ip6tables -t nat -C POSTROUTING -p 89 -j MASQUERADE
    grep -- '-A INPUT -s 192.0.2.1/32' <<<"$("$@" iptables-save -t filter)"
    expect_empty "$OTHER"
}

# root_of IMAGE: a directory that shows its files.
root_of() {
    local container
    container=$(podman create --pull never --network none "$1" never-started)
    podman mount "$container"
}

# files_of IMAGE: the path of each of its regular files.
files_of() { find "$(root_of "$1")" -type f -printf '/%P\n' | sort; }
