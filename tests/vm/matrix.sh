# shellcheck shell=bash
# Runs the scenarios on a kernel.

readonly LOGS=$ROOT/target/vm-test

# scenarios_for KERNEL ONLY: as KERNEL/SCENARIO, those that match PATTERN and whose own name matches ONLY.
scenarios_for() {
    compgen -A function scenario_ | sed s/^scenario_// | grep -E "$2" | sed "s|^|$1/|" | grep -E -- "$PATTERN"
}

# build_shim ARCHITECTURE: leaves the binary at $WORK/shim-ARCHITECTURE.
build_shim() {
    local output=$WORK/shim-$1
    [ ! -e "$output" ] || return 0
    case $1/$SHIM in
    amd64/) scripts/build && cp dist/iptables-shim "$output" ;;
    amd64/*) cp "$SHIM" "$output" ;;
    # As scripts/release builds them, so that the two share one build.
    arm64/) need_auditable && compile "${TARGETS[aarch64]}" full "$output" ;;
    armhf/) need_auditable && compile "${TARGETS[armv7]}" full "$output" ;;
    s390x/) need_auditable && compile "${TARGETS[s390x]}" full "$output" ;;
    esac
}

# run_scenario KERNEL ARCHITECTURE SCENARIO: prints the guest's console.
run_scenario() {
    local console status=0
    console=$(boot "$2" "$CACHE/vm/$1/vmlinuz" "$WORK/$1.cpio" "scenario=$3 $(boot_options "$3")" 2>&1 | tr -d '\r') ||
        status=$?
    echo "$console"
    [ $status -eq 0 ] && grep -qx 'verdict: passed' <<<"$console"
}

# test_kernel KERNEL SUITE ARCHITECTURE METAPACKAGE required|optional ONLY
# An optional kernel may have left Debian's mirrors. The run then goes on, and its last line names the kernel.
test_kernel() {
    local kernel=$1 architecture=$3 cached=$CACHE/vm/$1 name names
    mapfile -t names < <(scenarios_for "$kernel" "$6")
    [ ${#names[@]} -gt 0 ] || return 0
    if [[ -n $SHIM && $architecture != amd64 ]]; then
        skip_jobs "Linux $kernel, since SHIM is for x86-64"
        return
    fi
    # As a job, since a failure inside a condition would not stop the build.
    build_shim "$architecture" &
    wait $! || { fail_jobs "no shim was built for $architecture" "${names[@]}" && return; }
    if ! is_cached "$cached"; then
        say "Preparing $4 of Debian $2"
        if fetch_kernel "$2" "$architecture" "$4" "$WORK/$kernel"; then
            keep_kernel "$WORK/$kernel" "$cached"
        elif [ "$5" = optional ]; then
            skip_jobs "Linux $kernel, since $4 of Debian $2 cannot be downloaded"
            return
        else
            fail_jobs "cannot download $4 of Debian $2" "${names[@]}"
            return
        fi
    fi
    prepare_qemu "$architecture"
    prepare_programs "$architecture"
    pack_tests "$WORK/shim-$architecture" |
        cat "$CACHE/vm/$architecture/programs.cpio" "$cached/modules.cpio" - >"$WORK/$kernel.cpio"

    echo "Linux $(<"$cached/release")"
    for name in "${names[@]}"; do
        run_job "$name" "$LOGS/$name" run_scenario "$kernel" "$architecture" "${name#*/}"
    done
}
