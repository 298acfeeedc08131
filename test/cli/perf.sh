#!/bin/bash
# weft-perf moves and verifies data on every transport, and reports it truthfully.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

for tl in self shm tcp rc_verbs rc_mlx5 dc_mlx5 xrc; do
    for size in 0 8 4097 4194304; do
        check_on $tl "am_bw verifies $size bytes" verifies am_bw $size $((size > 4097 ? 5 : 2000))
        check_on $tl "am_lat verifies $size bytes" verifies am_lat $size $((size > 4097 ? 2 : 50))
    done
    for size in 8 40000 4194304; do
        check_on $tl "tag_bw verifies $size bytes" verifies tag_bw $size $((size > 8 ? 9 : 2000))
        check_on $tl "tag_lat verifies $size bytes" verifies tag_lat $size $((size > 8 ? 2 : 50))
    done
    check_on $tl "am_lat sleeps and wakes" verifies am_lat 8 200 --sleep
    check_on $tl "am_bw sleeps until it can inject" verifies am_bw 4096 5000 --sleep
    check_on $tl "am_bw sleeps until a long send is done" verifies am_bw 1000003 40 --sleep
done

figures_agree() {
    timeout 120 weft-perf "$1" -s 2k --json | holds ".[0] | .size == 2048 and .transport == \"shm\"
        and (.verified | not) and .latency_us <= .latency_p99_us
        and (.messages_per_s * .seconds / .count / $2 - 1 | fabs) < 0.001
        and (.bytes_per_s / .messages_per_s / .size - 1 | fabs) < 0.001
        and (.latency_mean_us * .messages_per_s / 1e6 - 1 | fabs) < 0.01
        and .latency_us <= 2.1 * .latency_mean_us"
}
check "am_bw chooses a count, and its figures agree" figures_agree am_bw 1
check "am_lat counts two messages for each round trip" figures_agree am_lat 2

# A single lap is the whole round, which ties the histogram's ticks to the clock.
one_lap() {
    timeout 120 weft-perf am_lat -s 64M -n 1 --json |
        holds '.[0] | .latency_us / .latency_mean_us | . > 0.7 and . < 1.01'
}
check "the median of one round trip is its time" one_lap

sweeps() {
    timeout 120 weft-perf am_bw -n 3 --verify --json |
        holds 'map(.size) == [range(23) | pow(2; .)] and all(.verified)'
}
check "without a size it sweeps from 1 byte to 4 MiB" sweeps

laid_out() {
    local test size
    for test in am_bw tag_lat tag_bw put_bw get_bw; do
        for size in 300 1100001; do
            timeout 120 weft-perf $test -s $size -n 3 --layout "$1" --verify --json |
                holds ".[0] | .verified and .layout == \"$1\""
        done
    done
}
for layout in contiguous iov strided; do
    check "--layout $layout verifies in each test" laid_out $layout
done
check "an unknown layout is refused" refused 2 'iov, strided or blocks' weft-perf am_bw --layout x

table() {
    timeout 120 weft-perf am_lat -s 1M -n 2 --verify | tee "$scratch/table"
    grep -q '^am_lat over shm' "$scratch/table"
    grep -qE '^ +1048576 +2( +[0-9.]+){5}  verified$' "$scratch/table"
}
check "the table names the transport and has a row for the size" table

one_cpu() {
    local cpu
    cpu=$(taskset -cp $$ | sed 's/.*: //; s/[-,].*//')
    timeout 120 taskset -c "$cpu" weft-perf am_lat -s 8 -n 200 --verify --json | holds '.[0].verified'
}
check "both sides can share one CPU" one_cpu

two_commands() {
    local listener
    end_jobs_on_exit
    weft-perf --listen "$1:0" 2>"$scratch/listener.$2" &
    listener=$!
    timeout 120 weft-perf am_bw -s 5000 -n 1k --verify --json \
        --connect "$1:$(port_in "$scratch/listener.$2")" | holds '.[0] | .verified and .count == 1000'
    wait $listener
}
check "--listen and --connect run one side each" two_commands 127.0.0.1 4
if grep -qs ' lo$' /proc/net/if_inet6; then
    check "--listen and --connect take IPv6 addresses" two_commands '[::1]' 6
else
    skip "--listen and --connect take IPv6 addresses" "loopback has no IPv6 address"
fi

different_tests() {
    local listener
    end_jobs_on_exit
    weft-perf am_lat --listen 127.0.0.1:0 2>"$scratch/other" &
    listener=$!
    refused 1 'the listener runs am_lat and the driver am_bw' \
        weft-perf am_bw --connect "127.0.0.1:$(port_in "$scratch/other")"
    fails wait $listener
}
check "sides that name different tests both fail" different_tests

stranger() {
    local listener port
    end_jobs_on_exit
    weft-perf --listen 127.0.0.1:0 2>"$scratch/stranger" &
    listener=$!
    port=$(port_in "$scratch/stranger")
    echo 'good morning' >"/dev/tcp/127.0.0.1/$port"
    weft-perf get_bw -s 100000 -n 20 --layout blocks --verify --json --connect "127.0.0.1:$port" |
        holds '.[0].verified'
    wait $listener
}
check "a listener takes its driver after a stranger" stranger
check "a vector of blocks is only for a put or a get" refused 2 'for the put and get' \
    weft-perf tag_bw --layout blocks

# spoiled HOW PATTERN: see spoil.c.
spoiled() {
    refused 1 "$2" env SPOIL="$1" LD_PRELOAD="$BUILDDIR/test/cli/.libs/spoil.so" \
        ASAN_OPTIONS=verify_asan_link_order=0 weft-perf am_bw -s 1003 -n 100 --verify
}
check "--verify finds one wrong bit" spoiled 500 'wrong data: byte 500 of message [0-9]+ '
check "--verify finds one in the last byte" spoiled 1002 'wrong data: byte 1002 of message'
check "--verify finds a message that came twice" spoiled repeat 'wrong data: byte 0 of message'
unshared() {
    fails env SPOIL=unshared LD_PRELOAD="$BUILDDIR/test/cli/.libs/spoil.so" \
        ASAN_OPTIONS=verify_asan_link_order=0 weft-perf get_bw -n 10 --verify 2>"$scratch/err"
    grep 'malformed question' "$scratch/err"
}
check "a responder refuses to fill a region of an earlier size" unshared

check "no test is refused with the list" refused 2 'am_bw' weft-perf
check "an unknown test is refused with the list" refused 2 'am_lat' weft-perf am_speed
check "two tests are refused" refused 2 'name one test' weft-perf am_lat am_bw
check "an unknown option is named" refused 2 "unknown option '--fast'" weft-perf am_bw --fast
check "a missing value is named" refused 2 '-s needs a value' weft-perf am_bw -s
for size in '' -1 8x 1kk 1.5M 2000G 18014398509481984k 99999999999999999999; do
    check "size '$size' is refused" refused 2 "'$size' is not a size" weft-perf am_bw -s "$size"
done
check "count 0 is refused" refused 2 'is not a count' weft-perf am_bw -n 0
check "a port above 65535 is refused" refused 2 'port up to 65535' weft-perf --listen 65536
check "--connect needs a host" refused 2 'give HOST:PORT' weft-perf am_bw --connect 5000
check "one process cannot be both sides" refused 2 'to one process' \
    weft-perf am_bw --listen 127.0.0.1:0 --connect 127.0.0.1:1
check "--cpus needs two" refused 2 'not two CPUs' weft-perf am_bw --cpus 0
check "a CPU that does not exist is named" refused 1 'cannot run on CPU 99999' \
    weft-perf am_bw --cpus 99999,99999

unknown_transport() {
    refused 1 'smh.*shm' env WEFT_TLS=smh weft-perf am_bw
    [ "$(wc -l <"$scratch/stderr")" = 1 ]
}
check "an unknown transport is reported once" unknown_transport

help_text() {
    weft-perf --help >"$scratch/help"
    for word in am_lat am_bw --size --count --verify --json --sleep --listen --connect --cpus; do
        grep -e "$word" "$scratch/help"
    done
}
check "--version prints it" grep -xE 'Weft [0-9.]+' <(weft-perf --version)
check "--help names every test and option" help_text

finish
