# shellcheck shell=bash
# Runs the Rust tests, with those in tests/kernel that a plain `cargo test` ignores.
. scripts/lib/sandbox.sh

need_kernel_tests() {
    need strace:strace setpriv:util-linux script:bsdutils sysctl:procps setcap:libcap2-bin readelf:binutils
    need ipset:ipset conntrack:conntrack crun:crun busybox:busybox-static
    need_sandbox
    need_rust
}

# run_tests SHIM CARGO_OPTION FILTER...: runs every test that can run here, and names the others.
run_tests() {
    local cargo=(cargo test --locked --tests "$2") listing name skipped=() options
    # The tests mostly wait for other processes, so more of them run at once than there are cores.
    options=(--include-ignored --test-threads $(($(nproc) * 2)))
    # Without --include-ignored this runs nothing, and prints why each test is ignored.
    listing=$(cargo test --locked --test kernel "$2" -- "${@:3}" 2>&1) || die "$listing"

    while read -r _ name _ reason; do
        if ! is_root && [[ $reason == 'ignored, needs '* ]]; then
            skipped+=("$name, which ${reason#ignored, }")
        elif [[ $name == *with_br_netfilter* && ! -d /proc/sys/net/bridge ]]; then
            # Loading it would send the machine's own bridged traffic through its firewall.
            skipped+=("$name, since br_netfilter is not loaded")
        else
            continue
        fi
        options+=(--skip "$name")
    done < <(grep '^test .* \.\.\. ignored' <<<"$listing")

    SHIM=$1 "${cargo[@]}" -- "${options[@]}" "${@:3}"
    [ ${#skipped[@]} -eq 0 ] || printf 'SKIPPED: %s\n' "${skipped[@]}" >&2
}
