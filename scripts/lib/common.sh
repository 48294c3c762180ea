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
        say "Installing ${missing[*]}"
        # One unreachable source must not stop an install from the others.
        "${sudo[@]}" apt-get update -qq >&2 || true
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends --no-remove "${missing[@]}" >/dev/null && return
    fi
    die "install these Debian packages, or their equivalents: ${missing[*]}"
}

# conda_install PREFIX ARGUMENT...: makes PREFIX of conda-forge's packages. Fails without micromamba.
conda_install() {
    command -v micromamba >/dev/null || return
    say "Installing ${*:2} into $1"
    micromamba create --yes --quiet --root-prefix "$CACHE/micromamba" --prefix "$1" \
        --override-channels --channel conda-forge "${@:2}" >&2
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
