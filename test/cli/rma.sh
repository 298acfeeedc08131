#!/bin/bash
# The remote-memory tests of weft-perf, the domain example, and cards of other kinds.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

verifies_all() {
    local test size
    for test in put_lat put_bw get_lat get_bw; do
        for size in 0 8 4097; do
            verifies $test $size 100
        done
        verifies $test 4194304 2
    done
    for test in fadd cas; do
        verifies $test 4 100
        verifies $test 8 100 --sleep
    done
}

example_uses() {
    "${card[@]}" "$BUILDDIR/examples/domain" | grep "came back whole, through $1"
}

for tl in self shm tcp rc_verbs rc_mlx5 dc_mlx5 xrc; do
    check_on $tl "puts, gets and atomics are verified" verifies_all
done
check "an atomic of another width is refused" refused 1 '4 or 8 bytes' weft-perf fadd -s 16

if [ -x "$BUILDDIR/examples/domain" ]; then
    check_on shm "the domain example copies" example_uses "pull and push"
    check_on rc_mlx5 "the domain example uses keys" example_uses keys
else
    skip "the domain example" "built without rdma-core"
fi

# with_card OPTIONS COMMAND...
with_card() {
    read -ra options <<<"$1"
    card+=("${options[@]}")
    "${@:2}"
}

info_has() {
    "${card[@]}" weft-info --json | grep "\"$transport\"" | tee /dev/stderr | grep -qE -- "$1"
}

no_atomics_shown() {
    info_has '"atomic64"'
    card+=(--no-atomics)
    info_has '"rma"'
    fails info_has '"atomic64"'
}

# nearest CPU CARD: a worker on that CPU takes that card.
nearest() {
    "${card[@]}" weft-perf am_lat -s 8 -n 5 --cpus "$1,$1" --json | holds ".[0].device == \"$2:1\""
}

read -r first second _ < <(sed -n 's/^Cpus_allowed_list://p' /proc/self/status | tr ,- '  ')
for tl in rc_verbs rc_mlx5; do
    check_on $tl "a card without atomics says so" no_atomics_shown
    check_on $tl "atomics work without the card's" with_card --no-atomics verifies fadd 8 100
    check_on $tl "puts work where relaxed ordering is refused" \
        with_card --no-relaxed-ordering verifies put_bw 100000 20
    for link in ib roce; do
        check_on $tl "long messages cross $link" with_card "--link $link --mtu 1024" verifies am_bw 1000003 3
    done
    for test in put_bw get_bw tag_bw; do
        check_on $tl "$test keeps to the port's longest message" \
            with_card "--max-message 65536" verifies $test 1000003 3
    done
    check_on $tl "a peer that does not answer ARP is named" refused 1 \
        'mlx5_0:1 does not reach 127.0.0.1: no neighbour.*ping' \
        softmlx5 --link roce --fault no-arp weft-perf am_lat -s 8 -n 1
    check_on $tl "RoCE prefers v2 over IPv4" with_card "--link roce" info_has 'RoCE v2 over IPv4'
    WEFT_NET_DEVICES=::1 check_on $tl "an IP address chooses its GID" \
        with_card "--link roce" info_has 'RoCE v2 over IPv6.*\(::1\)'
    if [ -z "$second" ]; then
        skip "$tl: a worker takes the nearest card" "there is only one CPU"
        continue
    fi
    two="--cards 2 --device mlx5_0 --local-cpus $first --device mlx5_1 --local-cpus $second"
    check_on $tl "a worker takes the nearest card" with_card "$two" nearest "$first" mlx5_0
    check_on $tl "a worker elsewhere takes the other" with_card "$two" nearest "$second" mlx5_1
    check_on $tl "atomics cross two cards" with_card "$two" verifies fadd 8 100 --cpus "$first,$second"
done
finish
