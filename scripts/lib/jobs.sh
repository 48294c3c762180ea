# shellcheck shell=bash
# Runs test cases side by side and keeps the score, for scripts/e2e, scripts/node-test and scripts/vm-test.

# start_jobs LIMIT: that many cases run at a time, unless JOBS is set. $WORK is an empty directory until the script ends.
start_jobs() {
    JOB_LIMIT=${JOBS:-$1}
    [[ $JOB_LIMIT =~ ^[1-9][0-9]*$ ]] || die "JOBS is '$JOB_LIMIT', and must be a number above 0"
    WORK=$(mktemp -d)
    trap 'wait; rm -rf "$WORK"' EXIT
    touch "$WORK"/{selected,passed,skipped}
}

# run_job NAME DIRECTORY COMMAND...: starts a case once there is room for it. Its output goes to
# DIRECTORY/case.log. If it fails, the end of each *.log file there is shown.
run_job() {
    while [ "$(jobs -pr | wc -l)" -ge "$JOB_LIMIT" ]; do wait -n || true; done
    echo "$1" >>"$WORK/selected"
    mkdir -p "$2"
    {
        local started=$SECONDS
        if "${@:3}" </dev/null >"$2/case.log" 2>&1; then
            echo "$1" >>"$WORK/passed"
            echo "ok    $1 ($((SECONDS - started)) s)"
        else
            # In one piece, so that no other case's line lands inside it.
            printf '%s\n' "FAIL  $1 ($((SECONDS - started)) s)"$'\n'"$(show_logs "$2")"
        fi
    } &
}

# fail_jobs REASON NAME...: cases that could not be started.
fail_jobs() {
    local name
    for name in "${@:2}"; do
        echo "$name" >>"$WORK/selected"
        echo "FAIL  $name: $1"
    done
}

# skip_jobs WHAT: cases that may be left out. The last line names them.
skip_jobs() {
    echo "$1" >>"$WORK/skipped"
    echo "skip  $1"
}

# finish_jobs: waits for every case, and prints the last line. Whatever was selected and did not pass has failed.
finish_jobs() {
    local failed line
    wait
    mapfile -t failed < <(grep -vxFf "$WORK/passed" "$WORK/selected")
    line="$(wc -l <"$WORK/passed") passed, ${#failed[@]} failed${failed[*]:+: ${failed[*]}}"
    [ ! -s "$WORK/skipped" ] || line+="; NOT RUN: $(paste -sd ';' "$WORK/skipped" | sed 's/;/; /g')"
    echo "$line"
    [ -s "$WORK/selected" ] || die "no case ran"
    [ ${#failed[@]} -eq 0 ]
}

# show_logs DIRECTORY: the end of each program's log, and last the case's own.
show_logs() {
    {
        find "$1" -name '*.log' ! -name case.log -size +0 -exec tail --verbose --lines=12 {} + | cut -c 1-240
        echo
        tail --verbose --lines=40 "$1/case.log"
        echo "The whole logs are in $1"
    } | sed 's/^/      /'
}
