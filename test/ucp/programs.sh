#!/bin/bash
# UCX's own programs under weft-run: ucx_perftest, io_demo and the examples.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"
# shellcheck source=test/softmlx5/ports.sh
. "$SRCDIR/test/softmlx5/ports.sh"

needs "UCX's programs" cc ucx_perftest io_demo
# They listen on every address, so they get a network of their own where one can be made.
if [ "${1-}" != inside ]; then
    export PATH=$PATH:/usr/sbin
    isolate=(unshare --net)
    "${isolate[@]}" true 2>/dev/null || isolate+=(--map-root-user)
    "${isolate[@]}" ip link set lo up 2>/dev/null ||
        skip_all "UCX's programs" "cannot make a network namespace here"
    "${isolate[@]}" bash "$0" inside
    exit
fi
ip link set lo up

# meet CLIENT_ARGUMENTS COMMAND...: a server, and a client with those too. A server that never ends
# is stopped once it has printed $stop. Their output is in $scratch/server and $scratch/client.
# shellcheck disable=SC2154 # check_on sets `card` and `transport`
meet() {
    local port server more status=0
    read -ra more <<<"$1"
    shift
    port=$(free_port)
    "${card[@]}" weft-run "$@" -p "$port" >"$scratch/server" 2>&1 &
    server=$!
    await_listener "$port" $server &&
        "${card[@]}" weft-run "$@" -p "$port" "${more[@]}" >"$scratch/client" 2>&1 || status=$?
    [[ $status != 0 || -z ${stop-} ]] || eventually grep -q "$stop" "$scratch/server" || status=1
    if [ $status != 0 ] || [ -n "${stop-}" ]; then
        kill $server || status=1
        wait $server || :
    else
        wait $server || status=$?
    fi
    tail -n 30 "$scratch/server" "$scratch/client"
    [ $status = 0 ]
    grep -q "^weft: process .* over $transport: " "$scratch/client"
    fails grep -E '^weft\[[0-9]+\] error|UCX +(ERROR|WARN)' "$scratch/server" "$scratch/client"
}

# batch PERFTEST TEST...: one pair of processes runs them all. Each is a line of options.
batch() {
    local perftest=$1
    shift
    printf 'run -t %s -n 20 -w 2\n' "$@" >"$scratch/batch"
    meet 127.0.0.1 "$perftest" -f -b "$scratch/batch"
    [ "$(grep -cE '^ *run +[0-9]+ +[0-9.]+ ' "$scratch/client")" = $# ]
}

messages=(tag_lat tag_bw tag_sync_lat tag_sync_bw stream_lat stream_bw ucp_am_lat ucp_am_bw)
remote=(ucp_put_lat ucp_put_bw ucp_get ucp_add ucp_fadd ucp_swap ucp_cswap)
all=("${messages[@]}" "${remote[@]}")
variants=("${messages[@]/%/ -s 300000}" 'ucp_put_bw -s 300000' 'ucp_get -s 300000' 'ucp_fadd -s 4'
    'tag_bw -D iov,iov -s 8,9000,100' 'tag_lat -U -C -e' 'stream_bw -r recv_data' 'ucp_am_bw -H 100')

try_perftest() {
    local tl
    for tl in "${main_transports[@]}"; do
        check_on "$tl" "$1: each test" batch "$2" "${all[@]}" "${variants[@]}"
        [ -n "${LONG_TESTS-}" ] || [ "$tl" = "$3" ] || continue
        check_on "$tl" "$1: each test, with threads" batch "$2" "${all[@]/%/ -M multi}" \
            "${all[@]/%/ -T 2 -M multi}"
        check_on "$tl" "$1: each test, with wake-up" batch "$2" "${all[@]/%/ -I}" \
            "${all[@]/%/ -I -E sleep}"
    done
}

try_io_demo() {
    local tl api
    for tl in "${main_transports[@]}"; do
        for api in "" -A; do
            stop=disconnecting check_on "$tl" "$1 $api checks its data" meet "-i 100 127.0.0.1" "$2" -q -w 4 \
                -o read,write -d 8:400000 $api
        done
    done
}

try_perftest "the system's ucx_perftest" ucx_perftest shm
try_io_demo "the system's io_demo" io_demo
if [ -x "${CONDA_RDMA:-/nowhere}/bin/ucx_perftest" ]; then
    try_perftest "conda-forge's ucx_perftest" "$CONDA_RDMA/bin/ucx_perftest" tcp
    [ -z "${LONG_TESTS-}" ] || try_io_demo "conda-forge's io_demo" "$CONDA_RDMA/bin/io_demo"
else
    skip "conda-forge's UCX" "set CONDA_RDMA to a prefix that has it, as .ci/run does"
fi

examples=/usr/share/doc/libucx-dev/examples
[ -f $examples/ucp_hello_world.c ] || skip_all "UCX's examples" "they are not in $examples"
for name in hello_world client_server; do
    check "ucp_$name builds" cc -w -o "$scratch/$name" "$examples/ucp_$name.c" -lucp -lucs
done

hello() {
    meet "-n 127.0.0.1" "$scratch/hello_world" "$@"
    grep -q 'UCP TEST SUCCESS' "$scratch/client"
}

# Its server counts active messages with a flag. On UCX too, it hangs if one progress brings two.
client_server() {
    local rounds=3 stop='iteration #3'
    [ "$2" != am ] || rounds=1 stop=ABCDEFGHIJKLMNO
    meet "-a 127.0.0.1" stdbuf -oL "$scratch/client_server" -i $rounds "$@"
    grep -q ABCDEFGHIJKLMNO "$scratch/server"
}

for tl in "${main_transports[@]}"; do
    for how in -b -w -f; do
        check_on "$tl" "ucp_hello_world $how" hello $how
    done
    for api in stream tag am; do
        check_on "$tl" "ucp_client_server -c $api" client_server -c $api
    done
done
finish
