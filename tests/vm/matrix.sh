# shellcheck shell=bash
# Runs the scenarios on a kernel, and keeps the score.

readonly LOGS=$ROOT/target/vm-test

# start_run PATTERN
start_run() {
    PATTERN=$1 ONLY=
    WORK=$(mktemp -d)
    trap 'wait; rm -rf "$WORK"' EXIT
    rm -rf "$LOGS"
    mkdir -p "$LOGS"
    touch "$WORK"/{passed,started,skipped}
}

# scenarios_for KERNEL: those that match PATTERN, and ONLY where that is set.
scenarios_for() {
    compgen -A function scenario_ | sed "s|^scenario_|$1/|" | grep -E -- "$PATTERN" | cut -d/ -f2 | grep -E "$ONLY"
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
    *) return 1 ;;
    esac
}

# run_scenario KERNEL ARCHITECTURE SCENARIO
run_scenario() {
    local log=$LOGS/$1-$3.log started=$SECONDS
    if boot "$2" "$CACHE/vm/$1/vmlinuz" "$WORK/$1.cpio" "scenario=$3 $(boot_options "$3")" 2>&1 |
        tr -d '\r' >"$log" && grep -qx 'verdict: passed' "$log"; then
        echo "$1/$3" >>"$WORK/passed"
        echo "ok    $1/$3 ($((SECONDS - started)) s)"
    else
        printf 'FAIL  %s\n%s\n' "$1/$3" "$(sed 's/^/      /' "$log")"
    fi
}

# skip KERNEL required|optional REASON
skip() {
    [ "$2" = optional ] || die "$3"
    scenarios_for "$1" >>"$WORK/skipped"
    echo "skip  $1: $3"
}

# test_kernel KERNEL SUITE ARCHITECTURE METAPACKAGE required|optional
test_kernel() {
    local kernel=$1 architecture=$3 cached=$CACHE/vm/$1 scenario scenarios
    scenarios=$(scenarios_for "$kernel") || return 0
    # As a job, since a failure inside a condition would not stop the build.
    build_shim "$architecture" &
    wait $! || { skip "$kernel" "$5" "no shim was built for $architecture" && return; }
    if ! is_cached "$cached"; then
        say "Preparing $4 of Debian $2"
        fetch_kernel "$2" "$architecture" "$4" "$WORK/$kernel" ||
            { skip "$kernel" "$5" "cannot download $4 of Debian $2" && return; }
        keep_kernel "$WORK/$kernel" "$cached"
    fi
    prepare_qemu "$architecture"
    prepare_programs "$architecture"
    pack_tests "$WORK/shim-$architecture" |
        cat "$CACHE/vm/$architecture/programs.cpio" "$cached/modules.cpio" - >"$WORK/$kernel.cpio"

    echo "Linux $(<"$cached/release")"
    for scenario in $scenarios; do
        wait_for_free_job "${JOBS:-$(nproc)}"
        echo "$kernel/$scenario" >>"$WORK/started"
        run_scenario "$kernel" "$architecture" "$scenario" &
    done
    wait
}

# Whatever started and did not pass has failed.
summarize() {
    local started passed skipped line
    started=$(wc -l <"$WORK/started") passed=$(wc -l <"$WORK/passed") skipped=$(wc -l <"$WORK/skipped")
    line="$passed passed, $((started - passed)) failed"
    [ "$skipped" -eq 0 ] || line+=", $skipped skipped"
    echo "$line"
    [ "$started" -gt 0 ] || die "nothing ran that matches '$PATTERN'"
    [ "$passed" -eq "$started" ]
}
