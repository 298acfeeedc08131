#!/bin/bash
# libfabric's own programs find the provider and pass data through it, on both major versions.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

needs libfabric fi_info fi_pingpong ss
export FI_PROVIDER=weft FI_PROVIDER_PATH=$BUILDDIR/.libs

# lists VERSION
lists() {
    fi_info --version | grep "^libfabric: $1"
    fi_info -p weft | tee "$scratch/info"
    grep -x 'provider: weft' "$scratch/info"
    grep 'type: FI_EP_RDM' "$scratch/info"
    fails fi_info -p weft -t FI_EP_MSG
}

# One process runs both ends, so that they share a card.
both_ends() {
    local port=$((20000 + RANDOM % 10000)) server
    while [ -n "$(ss -Hatn "sport = $port")" ]; do port=$((port + 1)); done
    fi_pingpong "$@" -B $port &
    server=$!
    until [ -n "$(ss -Hltn "sport = $port")" ]; do
        kill -0 $server || return
        sleep 0.02
    done
    fi_pingpong "$@" -P $port 127.0.0.1 || { kill $server; return 1; }
    wait $server
}
export -f both_ends

# ping_pong MODE
ping_pong() {
    local size
    export WEFT_NET_DEVICES=lo
    [[ $transport != rc* ]] || WEFT_NET_DEVICES+=,mlx5_0
    for size in 64 65536 1048576; do
        "${card[@]}" bash -c 'both_ends "$@"' - -p weft -e rdm -m "$1" -c -I 5 -S $size 2>&1 |
            tee "$scratch/job"
        [ "$(grep -c " over $transport: " "$scratch/job")" = 2 ]
    done
}

# In a network namespace of its own, it joins a second by a cable, and runs one end in each.
two_hosts() {
    local far server host name
    unshare --net sleep 100 &
    far=$!
    # shellcheck disable=SC2064 # `far` is gone by then
    trap "kill $far" EXIT
    while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.02; done
    # Ahead of the address that works are two bridges that both hosts have, and two black holes.
    for host in $$ $far; do
        for name in docker0/17 virbr0/18; do
            nsenter -t "$host" -n sh -c "ip link add name ${name%/*} up type bridge &&
                ip address add 172.${name#*/}.0.1/16 dev ${name%/*}"
        done
    done
    ip link add name near type veth peer name far netns $far
    ip address add 10.8.0.1/24 dev near
    ip address add 10.9.0.1/24 dev near
    ip address add 10.1.0.1/24 dev near
    ip link set near up
    nsenter -t $far -n sh -c 'ip address add 10.1.0.2/24 dev far && ip link set far up'
    until ip link show near | grep -q 'state UP' && nsenter -t $far -n ip link | grep -q 'state UP'
    do sleep 0.02; done
    nsenter -t $far -n sh -c 'ip route add 10.8.0.0/15 via 10.1.0.9 &&
        ip neighbour add 10.1.0.9 dev far lladdr 02:00:00:00:00:99'
    # The far host reaches no port that the kernel chooses, other than fi_pingpong's own.
    export WEFT_TCP_PORTS=20000-20050
    nsenter -t $far -n sh -ec "ip rule add pref 1 ipproto tcp sport $WEFT_TCP_PORTS lookup main
        ip rule add pref 2 ipproto tcp dport 47592 lookup main
        ip rule add pref 3 ipproto tcp dport 32768-60999 prohibit"
    timeout 60 fi_pingpong "$@" &
    server=$!
    until [ -n "$(ss -Hltn 'sport = 47592')" ]; do sleep 0.02; done
    timeout 60 nsenter -t $far -n fi_pingpong "$@" 10.1.0.1
    wait $server
}
export -f two_hosts

between_hosts() {
    timeout 100 "${isolate[@]}" bash -ec 'two_hosts "$@"' - -p weft -e rdm -c -I 5 -S 65536 2>&1 |
        tee "$scratch/job"
    [ "$(grep -c " over tcp: " "$scratch/job")" = 2 ]
}

# try_version VERSION
try_version() {
    check "libfabric $1: fi_info lists the provider" lists "$1"
    for tl in "${transports[@]}"; do
        check_on "$tl" "libfabric $1: fi_pingpong checks messages" ping_pong msg
    done
    check_on shm "libfabric $1: fi_pingpong checks tagged messages" ping_pong tagged
}

try_version "$(fi_info --version | sed -n 's/^libfabric: \([0-9]*\).*/\1/p')"

PATH=$PATH:/usr/sbin
isolate=(unshare --net)
"${isolate[@]}" true 2>/dev/null || isolate+=(--map-root-user)
if "${isolate[@]}" sh -c 'ip link add name a type veth peer name b &&
    ip rule add ipproto tcp dport 1 prohibit' 2>/dev/null; then
    check "an endpoint on another host is found by its name, within WEFT_TCP_PORTS" between_hosts
else
    skip "an endpoint on another host" "cannot make namespaces, veth pairs and routing rules here"
fi

needs_conda "conda-forge's libfabric"
# Its package has no programs, so the system's run on its libraries.
mkdir "$scratch/lib"
ln -s "$CONDA_MPICH"/lib/lib{fabric,ibverbs,mlx5,rdmacm,efa,nl-*3}.so.* "$scratch/lib"
LD_LIBRARY_PATH=$scratch/lib try_version 2
finish
