#!/bin/bash
# tcp between two hosts, which are network namespaces joined by a virtual cable.
# shellcheck source=test/cli/cables.sh
. "$SRCDIR/test/cli/cables.sh"

start_apart "tcp between network namespaces" "$@"
export WEFT_TLS=tcp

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

# The only way between the hosts is one that hosts mostly keep for their guests.
doubtful() {
    two_hosts
    cable "$1" "$2.1/16" "$2.2/16"
    crosses "$2.2" "$1"
    cable net1 10.1.0.1/24 10.2.0.2/24
    crosses "$2.2" net1
}
check "a guests' bridge serves if nothing else does" doubtful cni0 10.244.0
check "IPv4 link-local addresses serve if nothing else does" doubtful net0 169.254.0

# routed DEVICE NEAR FAR: each host has one address on DEVICE, and a router is between them. The
# uplinks have link-local addresses, which the router does not pass on.
routed() {
    local router side here ends=("$2" "$3") via
    two_hosts
    unshare --net sleep 300 &
    router=(nsenter --net --target $!)
    eventually is_apart $!
    for side in 0 1; do
        here=()
        [ $side = 0 ] || here=("${far[@]}")
        "${here[@]}" ip link add name up0 up type veth peer name down$side netns "${router[3]}"
        "${router[@]}" ip link set down$side up
        eventually is_running up0 "${here[@]}"
        add_address "$1" "${ends[side]}" "${here[@]}"
        via=("169.254.$side.1" "169.254.$side.2" 24)
        [[ $2 != *:* ]] || via=(fe80::1 fe80::2 64)
        add_address down$side "${via[0]}/${via[2]}" "${router[@]}"
        add_address up0 "${via[1]}/${via[2]}" "${here[@]}"
        "${here[@]}" ip route add "${ends[1 - side]}" via "${via[0]}" dev up0
        "${router[@]}" ip route add "${ends[side]}" via "${via[1]}" dev down$side
    done
    if [[ $2 = *:* ]]; then
        "${router[@]}" sysctl -qw net.ipv6.conf.all.forwarding=1
        crosses "[$3]" "$1"
    else
        "${router[@]}" sysctl -qw net.ipv4.ip_forward=1
        # This cable is only for weft-perf's own connection.
        cable cni0 10.244.0.1/32 10.244.0.2/32
        ip route add 10.244.0.2 dev cni0
        "${far[@]}" ip route add 10.244.0.1 dev cni0
        WEFT_NET_DEVICES=$1 crosses 10.244.0.2 "$1"
    fi
}
check "service addresses on lo are reached through a router" routed lo 10.0.0.1 10.0.0.2
if [ -e /proc/net/if_inet6 ]; then
    check "so are those of IPv6" routed lo fd00::1 fd00::2
else
    skip "so are those of IPv6" "the kernel has no IPv6"
fi

# The near host has a route to only the last of the far host's addresses.
many_addresses() {
    local i
    two_hosts
    cable net0 10.30.0.1/24 10.1.0.2/24
    for i in {2..30}; do
        add_address net0 "10.$i.0.2/24" "${far[@]}"
    done
    crosses 10.30.0.2 net0
}
check "the thirtieth address serves" many_addresses

# Nothing answers at the far host's first address, and no timeout ends the wait.
black_hole() {
    two_hosts
    cable net0 10.1.0.1/24 10.1.0.2/24
    cable net1 10.2.0.1/24 10.2.0.2/24
    ip neighbour replace 10.1.0.2 dev net0 lladdr 02:00:00:00:00:99
    "${far[@]}" ip neighbour replace 10.1.0.1 dev net0 lladdr 02:00:00:00:00:99
    WEFT_PEER_TIMEOUT=off crosses 10.2.0.2 net0,net1
}
check "a black hole ahead of a good address is passed, even with no timeout" black_hole

# disguise [BOOT-ID]: from now on weft-perf has no /proc, or one that is the same on every host.
disguise() {
    local twin
    twin=$(mktemp -d -p "$scratch")
    mkdir -p "$twin/real" "$twin"/proc/{sys/kernel/random,thread-self/ns,self/ns}
    [ $# = 0 ] || echo "$1" | tee "$twin"/proc/{sys/kernel/random/boot_id,thread-self/ns/net,self/ns/pid}
    ln -s "$twin/real/thread-self/mem" "$twin/proc/thread-self" # the model needs these
    ln -s "$twin"/real/self/{fd,maps} "$twin/proc/self"
    cat >"$twin/weft-perf" <<END
#!/bin/sh
exec unshare --mount sh -c 'mount --rbind /proc "$twin/real" &&
    mount --bind "$twin/proc" /proc && exec "\$@"' sh "$(command -v weft-perf)" "\$@"
END
    chmod +x "$twin/weft-perf"
    PATH=$twin:$PATH
}

# twins TRANSPORTS [BOOT-ID]
twins() {
    two_hosts
    cable net0 10.1.0.1/24 10.1.0.2/24
    disguise "${@:2}"
    WEFT_TLS=$1 crosses 10.1.0.2 net0
}

# Each has a card of its own, and the listener has no process with the other's pid.
twin_cards() {
    ip link set lo up
    disguise 1-2-3
    WEFT_TLS=rc_verbs timeout 120 softmlx5 --cards 2 bash -ec '
        WEFT_NET_DEVICES=mlx5_1 unshare --pid --kill-child weft-perf --listen 7000 &
        until ss -Hltn "sport = 7000" | grep -q .; do sleep 0.02; done
        WEFT_NET_DEVICES=mlx5_0 weft-perf am_lat -s 8 -n 5 --verify --json --connect 127.0.0.1:7000
        wait $!' | holds '.[0].verified'
}
if [ -n "${SANITIZE-}" ]; then
    skip "twin hosts" "a sanitizer needs the real /proc"
else
    check "two hosts with one name and no /proc are told apart" twins tcp
    check "two hosts with one boot id are told apart, and shm gives way to tcp" twins shm,tcp 1-2-3
    check_on rc_verbs "a pid of a twin host is not taken for a local one" twin_cards
fi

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
