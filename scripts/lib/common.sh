# shellcheck shell=bash
# What every script shares. Sourcing it turns on strict mode and moves to the top of the project.

set -euo pipefail
CALLED_FROM=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
PATH=$PATH:/usr/sbin:/sbin
ROOT=$PWD
# Downloads and tools that the scripts keep between runs.
CACHE=${IPTABLES_SHIM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/iptables-shim}
export CALLED_FROM ROOT CACHE

say() { printf '%s\n' "$*" >&2; }

die() {
    say "${0##*/}: $*"
    exit 1
}

# step COMMAND...: runs it under a heading that gives the time since the script began.
step() {
    say "== $((SECONDS / 60))m$((SECONDS % 60))s $*"
    "$@"
}

is_root() { [ "$(id -u)" -eq 0 ]; }

need_root() { is_root || die "this needs root; it works in namespaces of its own"; }

# announce ACTION: says what is about to change outside the project. With IPTABLES_SHIM_NO_INSTALL set,
# it fails instead.
announce() {
    [ -z "${IPTABLES_SHIM_NO_INSTALL:-}" ] || die "IPTABLES_SHIM_NO_INSTALL is set, and the next step is to $*"
    say "About to $*"
}

# locked NAME COMMAND...: runs COMMAND in a subshell, while no other script holds the lock NAME.
locked() {
    mkdir -p "$CACHE/locks"
    (
        flock 9
        "${@:2}" 9>&-
    ) 9>"$CACHE/locks/$1"
}

# need COMMAND:PACKAGE...: installs the Debian package of each missing command, or names it.
# COMMAND may also be the absolute path of a file.
need() {
    local pair missing=() sudo=()
    for pair; do
        [[ $pair == /* && -e ${pair%:*} ]] || command -v "${pair%:*}" >/dev/null || missing+=("${pair##*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    mapfile -t missing < <(printf '%s\n' "${missing[@]}" | sort -u)
    is_root || sudo=(sudo -n)
    if command -v apt-get >/dev/null && "${sudo[@]}" true 2>/dev/null; then
        announce "install these packages on this machine, with apt-get: ${missing[*]}"
        locked apt update_package_lists "${sudo[@]}"
        locked apt "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -o DPkg::Lock::Timeout=300 \
            --no-install-recommends --no-remove "${missing[@]}" >/dev/null && return
    fi
    die "install these Debian packages, or their equivalents: ${missing[*]}"
}

# update_package_lists [SUDO...]: at most once in ten minutes.
update_package_lists() {
    [ -z "$(find "$CACHE/apt-updated" -mmin -10 2>/dev/null)" ] || return 0
    # One unreachable source must not stop a download from the others.
    if "$@" apt-get update -qq >&2; then touch "$CACHE/apt-updated"; fi
}

# conda_install PREFIX ARGUMENT...: makes PREFIX of conda-forge's packages. Fails without micromamba.
conda_install() {
    command -v micromamba >/dev/null || return
    announce "install ${*:2} from conda-forge into $1"
    locked conda micromamba create --yes --quiet --root-prefix "$CACHE/micromamba" --prefix "$1" \
        --override-channels --channel conda-forge "${@:2}" >&2
}

# need_cargo_tool CRATE VERSION: takes its program from PATH, or else builds it into the cache.
need_cargo_tool() {
    PATH=$PATH:$CACHE/$1-$2/bin
    ! command -v "$1" >/dev/null || return 0
    announce "build $1 $2 into $CACHE, with cargo install"
    CARGO_PROFILE_DEV_DEBUG=false locked "$1" cargo install --quiet --locked --debug --root "$CACHE/$1-$2" "$1@$2" ||
        die "cannot build $1"
}

need_rust() {
    command -v cargo >/dev/null || die "install Rust 1.85 or later (Debian's package cargo-web, or rustup)"
    need cc:gcc
    [[ $(cc -print-file-name=libc.a) == /* ]] || need /usr/include/stdio.h:libc6-dev
}

need_iptables() {
    need xtables-legacy-multi:iptables xtables-nft-multi:iptables nft:nftables ip:iproute2 \
        unshare:util-linux mount:mount
}
