#!/usr/bin/env bash
# Runs rdma-core's and perftest's programs, unmodified, on the model.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/softmlx5/ports.sh
. "$SRCDIR/test/softmlx5/ports.sh"

card=()

# pair PROGRAM ARGUMENT...: a server and a client, each on a card of its own, meet over loopback.
pair() {
    local port server status=0
    port=$(free_port)
    timeout 60 softmlx5 "${card[@]}" "$@" -p "$port" &
    server=$!
    await_listener "$port" $server
    timeout 60 softmlx5 "${card[@]}" "$@" -p "$port" 127.0.0.1 || { status=$? && kill $server; }
    wait $server
    return $status
}

on_roce() {
    card=(--link roce)
    "$@"
}

portably() {
    card=(--portable)
    "$@"
}

# prints PATTERN COMMAND...
prints() {
    "${@:2}" | tee "$scratch/output"
    grep -Eq "$1" "$scratch/output"
}

# The ping-pong programs report bad data, but do not fail for it.
pingpong() {
    prints ' iters in |^success' pair "$@" -n 600
    fails grep 'invalid data' "$scratch/output"
}

perftest() {
    prints '^ *[0-9]+ +[0-9]+ +[0-9.]+' pair "$@" -F
}

roce_gids() {
    softmlx5 --link roce --address 10.1.2.3 ibv_devinfo -v | tee "$scratch/output"
    grep -Eq 'GID\[ *0\]:\s+fe80:.*RoCE v1' "$scratch/output"
    grep -Eq 'GID\[ *1\]:\s+fe80:.*RoCE v2' "$scratch/output"
    grep -Eq 'GID\[ *2\]:.*ffff:0a01:0203, RoCE v1' "$scratch/output"
    grep -Eq 'GID\[ *3\]:\s+::ffff:10.1.2.3, RoCE v2' "$scratch/output"
}

asyncwatch() {
    # shellcheck disable=SC2016
    timeout 60 softmlx5 bash -ec '
        await() { until grep -q "$1" "$0"; do sleep 0.01; done; }
        stdbuf -oL ibv_asyncwatch >"$0" &
        trap "kill $!" EXIT
        await "async event FD"
        softmlx5 --inject port-down
        await "IBV_EVENT_PORT_ERR (10), port 1"
        ibv_devinfo | grep PORT_DOWN
        softmlx5 --inject port-up
        await "IBV_EVENT_PORT_ACTIVE (9), port 1"
        softmlx5 --inject gid-change
        await "IBV_EVENT_GID_CHANGE (18), port 1"
        softmlx5 --inject device-fatal
        await "IBV_EVENT_DEVICE_FATAL"' "$scratch/events"
}

# writes_at DEVICE: the megabits a second at which it writes, where mlx5_1 alone has a rate.
writes_at() {
    card=(--cards 2 --device mlx5_1 --rate 80)
    perftest ib_write_bw -d "$1" -n 40 --report_gbits >&2
    awk '$1 == 65536 { print int($4 * 1000); exit }' "$scratch/output"
}

# A busy machine can only slow a card down, so this checks the limit, and that the other has none.
link_rate() {
    [ "$(writes_at mlx5_1)" -le 88 ]
    card=(--cards 2 --device mlx5_1 --rate 1)
    perftest ib_write_bw -d mlx5_0 -n 1000
}

# Each side sends 600 messages of 4 KiB, and receives as many, with a completion of 64 bytes each.
bus_counts() {
    local name
    card=(--bus -)
    pair ibv_rc_pingpong -n 600 2>"$scratch/bus"
    cat "$scratch/bus"
    [ "$(grep -c '^pid=' "$scratch/bus")" = 2 ]
    for name in $(tail -1 "$scratch/bus"); do
        local "${name?}"
    done
    # shellcheck disable=SC2154 # the file names them
    ((doorbells + blueflame_writes == 600 && entries_fetched + blueflame_writes == 600 &&
        receives_fetched == 600 && completions == 1200 && bytes_written == 600 * (4096 + 128) &&
        bytes_read == 600 * (4096 + 16) + 64 * entries_fetched))
}

# with PROGRAM NAME COMMAND...: a check that needs one of Debian's programs.
with() {
    if command -v "$1" >/dev/null; then
        check "${@:2}"
    else
        skip "$2" "$1 is missing (Debian: ibverbs-utils, perftest)"
    fi
}

# try RUNNER... PROGRAM ARGUMENT...: a check that is named by its command.
try() {
    with "$(grep -Eom1 '\<ibv?_\w+' <<<"$*")" "$*" "$@"
}

try prints 'PORT_ACTIVE' softmlx5 ibv_devinfo -v
try prints 'mlx5_2' softmlx5 --cards 3 ibv_devices
with ibv_devinfo "ibv_devinfo lists the RoCE GIDs" roce_gids
with ibv_asyncwatch "ibv_asyncwatch prints injected events" asyncwatch
with ib_write_bw "a card keeps to its own link rate" link_rate
with ibv_rc_pingpong "--bus counts what a ping-pong asks of its card" bus_counts

try pingpong ibv_rc_pingpong -c
try pingpong ibv_rc_pingpong -e
try pingpong ibv_rc_pingpong -N -s 16 -g 0
try on_roce pingpong ibv_rc_pingpong -c -g 3
try portably pingpong ibv_rc_pingpong -c -e
try pingpong ibv_srq_pingpong -c
try pingpong ibv_srq_pingpong -e
try pingpong ibv_ud_pingpong -c
try on_roce pingpong ibv_ud_pingpong -c -g 3
try pingpong ibv_xsrq_pingpong
try pingpong ibv_xsrq_pingpong -e

try perftest ib_send_lat
try perftest ib_send_lat -c UD
try perftest ib_send_bw
try perftest ib_send_bw -s 8 -n 70000
try perftest ib_send_bw -s 512 -q 4 --use-srq
try on_roce perftest ib_send_bw -s 64 -l 16 -n 1024
try perftest ib_write_lat
try perftest ib_write_bw -n 1000
try perftest ib_read_lat
try perftest ib_read_bw
try perftest ib_atomic_bw -A FETCH_AND_ADD
try perftest ib_atomic_bw -A CMP_AND_SWAP
finish
