#!/bin/bash
# If one side of weft-perf is killed, the other exits non-zero and names the cause.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

# below PID: the weft-perf processes under it, parents first.
below() {
    local child
    for child in $(pgrep -P "$1"); do
        if [[ $(ps -o comm= -p "$child") = *weft-perf ]]; then
            echo "$child"
        fi
        below "$child"
    done
}

gone() {
    [[ $(ps -o stat= -p "$1") != [^Z]* ]]
}

end_sides() {
    local side
    for side in "${sides[@]}"; do
        gone "$side" || kill -KILL "$side"
    done
}

# killed VICTIM SIGNAL PATTERN TEST [OPTION]...: VICTIM is 0 for the driver, 1 for the responder.
# The signal comes in the middle of a sweep, once its first row shows that messages are moving.
killed() {
    local victim=$1 signal=$2 pattern=$3 run status=0
    shift 3
    rm -f "$scratch/rows"
    # The shell outlives a killed driver, and keeps the card there for the responder.
    # shellcheck disable=SC2016 # that shell expands them
    "${card[@]}" bash -c 'set -o pipefail; weft-perf "$@" --json | cat' - "$@" \
        >"$scratch/rows" 2>"$scratch/stderr" &
    run=$!
    eventually [ -s "$scratch/rows" ]
    mapfile -t sides < <(below $run)
    trap end_sides EXIT
    [ ${#sides[@]} = 2 ]
    kill "-$signal" "${sides[victim]}"
    eventually gone "${sides[1 - victim]}"
    wait $run || status=$?
    cat "$scratch/stderr"
    [ $status = $((victim == 1 ? 1 : 137)) ]
    grep -qE "^weft-perf: lost the other side: .*$pattern" "$scratch/stderr"
    # Weft itself must have noticed, and not just the tool's own socket.
    fails grep -q 'control connection' "$scratch/stderr"
}

died=':[0-9]+ over [a-z_0-9]+: .*(exited|died|dropped|reset|closed)'
for tl in shm tcp rc_verbs rc_mlx5 dc_mlx5 xrc; do
    check_on $tl "the driver reports a killed responder" killed 1 KILL "$died" am_bw
    check_on $tl "the responder reports a killed driver" killed 0 KILL "$died" am_bw
    check_on $tl "a sleeping driver reports a killed responder" killed 1 KILL "$died" am_lat --sleep
    check_on $tl "a sleeping responder reports a killed driver" killed 0 KILL "$died" am_lat --sleep
    WEFT_PEER_TIMEOUT=1s check_on $tl "the driver reports a stopped responder" \
        killed 1 STOP WEFT_PEER_TIMEOUT am_lat --sleep
done

listener_survives() {
    local listener driver
    end_jobs_on_exit
    weft-perf --listen 127.0.0.1:0 2>"$scratch/listener" &
    listener=$!
    weft-perf am_bw --json --connect "127.0.0.1:$(port_in "$scratch/listener")" >"$scratch/sweep" &
    driver=$!
    eventually [ -s "$scratch/sweep" ]
    kill -KILL $driver
    eventually gone $listener
    fails wait $listener
    grep 'lost the other side' "$scratch/listener"
}
check "a listener exits non-zero when its driver is killed" listener_survives

finish
