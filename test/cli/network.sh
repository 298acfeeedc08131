#!/bin/bash
# tcp between two hosts, which are network namespaces joined by a virtual cable.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

# The script starts again in a namespace of its own, which vanishes with it. That is one host.
if [ "${1-}" != inside ]; then
    isolate=(unshare --net)
    "${isolate[@]}" true 2>/dev/null || isolate+=(--map-root-user)
    if PATH=$PATH:/usr/sbin "${isolate[@]}" ip link add name a type veth peer name b 2>/dev/null; then
        PATH=$PATH:/usr/sbin "${isolate[@]}" bash "$0" inside
        exit
    fi
    skip "tcp between network namespaces" "cannot make namespaces and veth pairs here"
    finish
    exit
fi

export WEFT_TLS=tcp

is_apart() {
    [ "$(readlink "/proc/$1/ns/net")" != "$(readlink /proc/$$/ns/net)" ]
}

# cable NAME [NEAR FAR]...: joins the hosts, and gives its two ends each pair of addresses.
cable() {
    local name=$1
    shift
    ip link add name "$name" type veth peer name "$name" netns "$far_host"
    ip link set "$name" up
    "${far[@]}" ip link set "$name" up
    while [ $# != 0 ]; do
        add_address "$name" "$1"
        add_address "$name" "$2" "${far[@]}"
        shift 2
    done
    eventually is_running "$name"
    eventually is_running "$name" "${far[@]}"
}

# add_address NAME ADDRESS [PREFIX]...
add_address() {
    local flags=()
    [[ $2 != *:* ]] || flags=(nodad)
    "${@:3}" ip address add "$2" dev "$1" "${flags[@]}"
}

is_running() {
    [[ $("${@:2}" ip link show "$1") = *"state UP"* ]]
}

# Makes a new far host, on which "${far[@]}" COMMAND runs, and clears the near one.
two_hosts() {
    local name
    end_jobs_on_exit
    for name in $(ip -json link | jq -r '.[].ifname | select(. != "lo")'); do
        ip link delete "$name" 2>/dev/null || :
    done
    unshare --net sleep 300 &
    far_host=$!
    far=(nsenter --net --target "$far_host")
    eventually is_apart $far_host
    ip link set lo up
    "${far[@]}" ip link set lo up
}

# start_listener [SETTING]...: on the far host. Sets $listener and $port.
start_listener() {
    rm -f "$scratch/listener"
    "${far[@]}" env "$@" weft-perf --listen 0 2>"$scratch/listener" &
    listener=$!
    port=$(port_in "$scratch/listener")
}

# crosses HOST DEVICES [SETTING]...: verified data goes both ways, from these near interfaces.
crosses() {
    start_listener "${@:3}"
    timeout 120 weft-perf am_lat -s 1000003 -n 5 --verify --json --connect "$1:$port" |
        holds ".[0] | .verified and .transport == \"tcp\" and .device == \"$2\""
    wait $listener
}

ipv4() {
    two_hosts
    cable net0 10.1.0.1/24 10.1.0.2/24
    crosses 10.1.0.2 net0
}
check "data crosses over IPv4" ipv4

ipv6() {
    two_hosts
    cable net0 fd01::1/64 fd01::2/64
    crosses '[fd01::2]' net0
}
if [ -e /proc/net/if_inet6 ]; then
    check "data crosses over IPv6" ipv6
else
    skip "data crosses over IPv6" "the kernel has no IPv6"
fi

# chooses DEVICES DETAIL [SETTING]...
chooses() {
    env "${@:3}" weft-info --json |
        holds ".[] | select(.transport == \"tcp\") | .device == \"$1\" and .detail == \"$2\""
}

choice() {
    two_hosts
    chooses lo 127.0.0.1
    cable docker0 172.17.0.1/16 172.17.0.2/16
    cable br-0123456789ab 172.18.0.1/16 172.18.0.2/16
    cable net0 10.1.0.1/24 10.1.0.2/24 10.3.0.1/24 10.3.0.2/24
    cable net1 10.2.0.1/24 10.2.0.2/24
    cable net2 10.4.0.1/24 10.4.0.2/24
    ip link set net2 down
    chooses net0,net1 '10.1.0.1, 10.3.0.1, 10.2.0.1, 127.0.0.1'
    chooses net1 '10.2.0.1, 127.0.0.1' WEFT_NET_DEVICES=net1
    chooses net0 '10.3.0.1, 127.0.0.1' WEFT_NET_DEVICES=10.3.0.1
    chooses docker0 '172.17.0.1, 127.0.0.1' WEFT_NET_DEVICES=docker0
    refused 1 'no interface that is up.*net0, net1' env WEFT_NET_DEVICES=net2 weft-info
}
check "bridges and dead links are passed over, and WEFT_NET_DEVICES has the last word" choice

# The far host's first address leads nowhere, and its second is the near host's too.
second_choice() {
    two_hosts
    cable net0 10.1.0.1/24 10.1.0.2/24
    cable net1 10.9.0.1/32 10.9.0.1/32
    cable net2 10.2.0.1/24 10.2.0.2/24
    ip route add blackhole 10.1.0.2
    "${far[@]}" ip route add unreachable 10.1.0.1
    crosses 10.2.0.2 net0,net1,net2
    ip route delete blackhole 10.1.0.2
    WEFT_PEER_TIMEOUT=2s crosses 10.2.0.2 net0,net1,net2
}
check "an address that fails, or is silent, gives way to the next" second_choice

only_loopback() {
    two_hosts
    cable net0 10.1.0.1/24 10.1.0.2/24
    start_listener WEFT_NET_DEVICES=lo
    refused 1 'only loopback' weft-perf am_lat --connect "10.1.0.2:$port"
    fails wait $listener
}
check "a peer that offers only loopback is refused with the reason" only_loopback

partition() {
    local driver
    two_hosts
    cable net0 10.1.0.1/24 10.1.0.2/24
    export WEFT_PEER_TIMEOUT=1s
    start_listener
    rm -f "$scratch/rows"
    timeout 120 weft-perf "$@" --json --connect "10.1.0.2:$port" >"$scratch/rows" \
        2>"$scratch/driver" &
    driver=$!
    eventually [ -s "$scratch/rows" ]
    "${far[@]}" ip link set net0 down
    fails wait $driver
    fails wait $listener
    grep 'timed out.*WEFT_PEER_TIMEOUT' "$scratch/driver"
    grep 'timed out.*WEFT_PEER_TIMEOUT' "$scratch/listener"
}
check "a partition times out the sender and the side that only receives" partition am_bw
check "a partition wakes both sleeping sides with a timeout" partition am_lat --sleep

finish
