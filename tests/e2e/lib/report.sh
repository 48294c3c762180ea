# shellcheck shell=bash
# What scripts/e2e prints about a case.

# report VERDICT NAME SECONDS
report() { printf '%-5s %s (%s s)\n' "$@"; }

# show_logs DIRECTORY: the end of each program's log, and last the case's own.
show_logs() {
    {
        find "$1" -name '*.log' ! -name case.log -size +0 -exec tail --verbose --lines=12 {} + | cut -c 1-240
        echo
        tail --verbose --lines=40 "$1/case.log"
        echo "The whole logs are in $1"
    } | sed 's/^/      /'
}
