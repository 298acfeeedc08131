#!/bin/bash
# Inside the guest: weft-info, weft-perf and the examples on Soft-RoCE.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

transport=rc_verbs card=(timeout 120)
"$SRCDIR/test/vm/wire.sh" up || exit

# entry TRANSPORT DEVICE FILTER
entry() {
    weft-info --json | holds "map(select(.transport == \"$1\" and .device == \"$2\")) |
        length == 1 and (.[0] | $3)"
}

check "rc_verbs takes the device" entry rc_verbs rxe0:1 \
    '.usable and (.capabilities | contains(["rma", "atomic64"])) and (.detail | test("v2 over IPv4"))'
check "rc_mlx5 declines it, and says what serves it" entry rc_mlx5 rxe0:1 \
    '(.usable | not) and (.why | test("not a ConnectX.*rc_verbs serves it"))'
WEFT_TLS=rc_mlx5 check "rc_mlx5 alone is refused with that reason" \
    refused 1 'rc_mlx5 on rxe0:1 \(the card is not a ConnectX' weft-info
WEFT_TLS=xrc check "xrc alone is refused with its reason" refused 1 'xrc on rxe0:1 \([^)]*XRC' weft-info
WEFT_TLS=^shm check "rc_verbs is preferred to tcp" verifies am_lat 8 10

export WEFT_TLS=rc_verbs

# finds NAME DEVICE GID
finds() {
    export WEFT_NET_DEVICES=$1
    weft-info --json | holds "map(select(.usable)) | length == 1 and
        (.[0] | .device == \"$2\" and (.detail | contains(\"($3)\")))"
    verifies tag_bw 300000 3
}
check "an IPv4 address finds its device" finds 192.0.2.1 rxe0:1 ::ffff:192.0.2.1
check "another finds another" finds 198.51.100.2 rxe_b:1 ::ffff:198.51.100.2
check "an IPv6 address finds its GID" finds 2001:db8::1 rxe0:1 2001:db8::1
check "an interface finds its device" finds end_a rxe_a:1 ::ffff:198.51.100.1
WEFT_NET_DEVICES=127.0.0.1 check "an address without a device is refused" \
    refused 1 'rc_verbs on rxe0:1 \(WEFT_NET_DEVICES leaves it out' weft-info
WEFT_NET_DEVICES=192.0.2.1,192.0.2.99 check "an address of no interface is named" \
    refused 1 '192\.0\.2\.99' weft-info

export WEFT_NET_DEVICES=rxe0
WEFT_IB_GID_INDEX=0 check "a link-local GID carries messages" verifies tag_bw 300000 3

# The last size is more than the longest message of Linux 6.1's Soft-RoCE.
sizes() {
    local size
    for size in 0 8 220 4097 8257; do
        verifies "$1" $size 200
    done
    verifies "$1" 300000 10 --sleep
    verifies "$1" 9000001 2
}
for test in {am,tag,put,get}_{lat,bw}; do
    check "$test is verified at each size" sizes "$test"
done
for test in fadd cas; do
    check "$test is verified by the device" verifies $test 8 500
    check "$test is verified by messages" verifies $test 4 200 --sleep
done

# across TEST SIZE COUNT
across() {
    end_jobs_on_exit
    rm -f "$scratch/listener"
    WEFT_NET_DEVICES=198.51.100.2 "${card[@]}" weft-perf --listen 127.0.0.1:0 2>"$scratch/listener" &
    WEFT_NET_DEVICES=198.51.100.1 verifies "$@" --connect "127.0.0.1:$(port_in "$scratch/listener")"
    wait $!
    [ "$(cat /sys/class/net/end_b/statistics/rx_packets)" -gt $((packets + $3)) ]
}
for test in am_bw tag_bw put_bw get_bw fadd; do
    packets=$(cat /sys/class/net/end_b/statistics/rx_packets)
    check "$test is verified across the switch" across $test "$([ $test = fadd ] && echo 8 || echo 100000)" 30
done

# as_user KIB COMMAND...: without root's freedom to lock memory.
as_user() {
    ulimit -l "$1"
    card+=(setpriv --reuid 1000 --regid 1000 --clear-groups)
    "${@:2}"
}
too_little() {
    refused 1 'locked-memory limit is 0\.06.*ulimit -l' "${card[@]}" weft-perf am_lat -s 8 -n 1
}
chmod a+rw /dev/infiniband/*
check "8 MiB of locked memory carries messages of 16 MiB" as_user 8192 verifies tag_bw 16777216 2
check "too little locked memory is named" as_user 64 too_little

prints() {
    "${card[@]}" "$BUILDDIR/examples/$1" | grep "$2"
}
check "the first example runs" prints hello 'received "hello" over rc_verbs'
check "the domain example uses keys" prints domain 'came back whole, through keys'
finish
