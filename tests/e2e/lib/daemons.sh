# shellcheck shell=bash
# Programs that run beside a case. Those still running end with its PID namespace.

declare -A DAEMON_PIDS

# start_daemon NAME PROGRAM ARGUMENT...: its output goes to $LOGS/NAME.log.
start_daemon() {
    "${@:2}" >>"$LOGS/$1.log" 2>&1 &
    DAEMON_PIDS[$1]=$!
}

# stop_daemon NAME
stop_daemon() {
    kill "${DAEMON_PIDS[$1]}" || fail "$1 had already stopped"
    wait "${DAEMON_PIDS[$1]}" || true
}
