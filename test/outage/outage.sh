#!/bin/bash
# Cuts, silences and restores paths at seeded moments, while weft-outage checks its traffic.
# Arguments choose the runs. TEST_FAULTS is the number of faults in each, and TEST_SEED varies them.
# shellcheck disable=SC2030,SC2031,SC2094 # each run has its own $scratch, and reads its log there
# shellcheck source=test/cli/cables.sh
. "$SRCDIR/test/cli/cables.sh"

start_apart "failover" "$@"
chosen=" $* " faults=${TEST_FAULTS:-4} seed=${TEST_SEED:-1}

# nap MOST: sleeps for up to so many milliseconds.
nap() {
    local time=$((RANDOM % $1))
    sleep "$((time / 1000)).$(printf %03d $((time % 1000)))"
}

# Each of these breaks one path, and mends it after a while. The first break outlasts any patience.
outlast() {
    [ "$fault" != 0 ] || sleep 4
    nap 3000
}

break_cable() {
    local name=net$((fault ? RANDOM % 3 : 0)) host=()
    ((RANDOM % 2)) || host=("${far[@]}")
    if ((RANDOM % 2)); then
        "${host[@]}" ip link set "$name" down
        outlast
        "${host[@]}" ip link set "$name" up
    else
        "${host[@]}" tc qdisc add dev "$name" root pfifo limit 0
        outlast
        "${host[@]}" tc qdisc del dev "$name" root
    fi
}

break_card() {
    local cards=("mlx5_$((fault ? RANDOM % card_count : 0))") card
    if [ "$WEFT_NET_DEVICES" = mlx5_0 ] || ((fault && RANDOM % 3 == 0)); then
        softmlx5 --device "${cards[0]}" --inject retry-exceeded
        nap 30
        softmlx5 --inject clear
        return
    fi
    [[ $WEFT_TLS != *tcp* ]] || ((RANDOM % 3)) || cards=(mlx5_0 mlx5_1)
    for card in "${cards[@]}"; do
        softmlx5 --device "$card" --inject port-down
    done
    outlast
    for card in "${cards[@]}"; do
        softmlx5 --device "$card" --inject port-up
    done
}

# suffer BREAK [NAMESPACE]: the program runs until the faults' end of its pipe is closed.
suffer() {
    local status=0
    {
        RANDOM=$seed
        eventually grep -qs '^ready' "$scratch/log"
        for ((fault = 0; fault < faults; fault++)); do
            nap 1500
            "$1"
            ! grep -q '^weft-outage' "$scratch/log" || break
        done
    } | "$BUILDDIR/test/weft-outage" "$seed" "${@:2}" >"$scratch/out" 2>"$scratch/log" || status=$?
    tail -n 30 "$scratch/log" "$scratch/out"
    [ $status = 0 ]
    jq -es 'length == 2 and all(.messages > 0) and (map(.failovers) | add) > 0' "$scratch/out"
}

on_cables() {
    two_hosts
    for i in 0 1 2; do
        cable net$i 10.$i.0.1/24 10.$i.0.2/24
    done
    [ -z "${TEST_LONG_FRAMES-}" ] ||
        "${far[@]}" sh -c 'echo 4096 16384 16777216 >/proc/sys/net/ipv4/tcp_wmem'
    WEFT_TLS=tcp suffer break_cable "/proc/$far_host/ns/net"
}

# Only a host that is tuned for a fast network writes the longest frames. It needs cables of its own.
on_tuned_cables() {
    TEST_LONG_FRAMES=1 unshare --net bash "$0" tcp | tee "$scratch/tap"
    grep -q '^ok 1' "$scratch/tap"
}

# The script starts once more inside the model, so that it can tell the cards to fail.
if [ -n "${ON_CARDS-}" ]; then
    set -e -o pipefail
    card_count=$ON_CARDS
    export WEFT_TLS=$CARD_TLS WEFT_NET_DEVICES=$CARD_DEVICES
    suffer break_card
    exit
fi

# on_cards COUNT TRANSPORTS DEVICES
on_cards() {
    ip link set lo up
    ON_CARDS=$1 CARD_TLS=$2 CARD_DEVICES=$3 softmlx5 --unlimited-memlock --cards "$1" bash "$0"
}

# The runs mostly sleep, so they all go at once.
names=()
# run NAME COMMAND...
run() {
    [[ $chosen = "  " || $chosen = *" $1 "* ]] || return 0
    if [ "$2" = on_cards ] && [ ! -x "$BUILDDIR/softmlx5" ]; then
        skip "$1" "built without rdma-core"
        return
    fi
    if [ "$2" = on_tuned_cables ] && [ ! -w /proc/sys/net/ipv4/tcp_wmem ]; then
        skip "$1" "cannot set a namespace's socket buffers here"
        return
    fi
    names+=("$1")
    (
        set -e -o pipefail
        scratch=$scratch/$1
        mkdir "$scratch"
        "${@:2}"
        touch "$scratch/passed"
    ) >"$scratch/$1.out" 2>&1 &
}

has_passed() {
    cat "$scratch/$1.out"
    [ -e "$scratch/$1/passed" ]
}

run tcp on_cables
run long_frames on_tuned_cables
run rc_mlx5 on_cards 2 rc_mlx5 mlx5_0,mlx5_1
run rc_verbs on_cards 2 rc_verbs mlx5_0,mlx5_1
run dc_mlx5 on_cards 2 dc_mlx5 mlx5_0,mlx5_1
run cards_and_tcp on_cards 2 rc,tcp mlx5_0,mlx5_1,lo
run one_card on_cards 1 rc_mlx5 mlx5_0
wait
for name in "${names[@]}"; do
    check "$name: paths that fail and return harm no data" has_passed "$name"
    grep '^{' "$scratch/$name.out" | sed 's/^/# /'
done
finish
