#!/usr/bin/env bash
# Runs UCX's ucx_perftest, unmodified, on the model: Debian's, and conda-forge's from $CONDA_RDMA.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/softmlx5/ports.sh
. "$SRCDIR/test/softmlx5/ports.sh"

count=2000
card=()
# The hook of UCX 1.13 replaces mmap, and so the model's, with a system call.
export UCX_MEM_MMAP_HOOK_MODE=none UCX_NET_DEVICES=mlx5_0:1

# side ARGUMENT...: one end of a test, on a card of its own, whose counters it then prints.
side() {
    # shellcheck disable=SC2016 # the inner shell expands it
    timeout 60 softmlx5 --unlimited-memlock "${card[@]}" \
        sh -c '"$@" && softmlx5 --stats' sh "$perftest" -n $count -w 10 -f "$@"
}

# moves COUNTER ARGUMENT...: the test ends well, and the client's card has done each operation.
moves() {
    local counter=$1 port server status=0
    shift
    port=$(free_port)
    side -p "$port" "$@" >"$scratch/server" 2>&1 &
    server=$!
    await_listener "$port" $server
    side 127.0.0.1 -p "$port" "$@" 2>&1 | tee "$scratch/client" || status=$?
    wait $server || status=$?
    cat "$scratch/server"
    [ $status = 0 ]
    fails grep -E 'UCX +(ERROR|WARN)' "$scratch/client" "$scratch/server"
    [ "$(sed -n "s/^$counter=//p" "$scratch/client")" -ge $count ]
}

# uct TRANSPORT COUNTER ARGUMENT...
uct() {
    moves "$2" -d mlx5_0:1 -x "$1" "${@:3}"
}

# ucp TRANSPORTS COUNTER ARGUMENT...
ucp() {
    UCX_TLS=$1 moves "${@:2}"
}

# on OPTIONS COMMAND...
on() {
    read -ra card <<<"$1"
    "${@:2}"
}

try_version() {
    local name=$1
    perftest=$2
    check "$name: rc_mlx5 sends" uct rc_mlx5 sends -t am_bw
    check "$name: rc_mlx5 sends on RoCE" on "--link roce" uct rc_mlx5 sends -t am_lat
    check "$name: rc_mlx5 sends without DevX" on --no-devx uct rc_mlx5 sends -t am_bw
    check "$name: rc_mlx5 writes" uct rc_mlx5 rdma_writes -t put_lat
    check "$name: rc_mlx5 reads" uct rc_mlx5 rdma_reads -t get -D zcopy -s 4096
    check "$name: rc_mlx5 adds to 32 bits" uct rc_mlx5 atomics -t fadd -s 4
    check "$name: dc_mlx5 sends" uct dc_mlx5 dc_requests -t am_bw
    check "$name: dc_mlx5 sends on RoCE" on "--link roce" uct dc_mlx5 dc_requests -t am_lat
    check "$name: dc_mlx5 sends without DevX" on --no-devx uct dc_mlx5 dc_requests -t am_bw
    check "$name: dc_mlx5 writes" uct dc_mlx5 rdma_writes -t put_lat
    check "$name: dc_mlx5 reads" uct dc_mlx5 rdma_reads -t get -D zcopy -s 4096
    check "$name: dc_mlx5 adds to 32 bits" uct dc_mlx5 atomics -t fadd -s 4
    check "$name: tagged messages over dc_mlx5" ucp dc_x dc_requests -t tag_bw -s 20000
    check "$name: rc_verbs sends" uct rc_verbs sends -t am_bw
    check "$name: tagged messages over rc_mlx5" ucp rc_x sends -t tag_bw -s 20000
    check "$name: tagged messages over rc_verbs" ucp rc_v sends -t tag_lat
}

if [ -x /usr/bin/ucx_perftest ]; then
    # On some AMD processors UCX 1.13 asks for relaxed ordering, which it gets right only with
    # indirect keys. The model has none.
    UCX_IB_PCI_RELAXED_ORDERING=off try_version "the system's UCX" /usr/bin/ucx_perftest
else
    skip "the system's UCX" "ucx_perftest is missing (Debian: ucx-utils)"
fi
if [ -x "${CONDA_RDMA:-/nowhere}/bin/ucx_perftest" ]; then
    try_version "conda-forge's UCX" "$CONDA_RDMA/bin/ucx_perftest"
else
    skip "conda-forge's UCX" "set CONDA_RDMA to a prefix that has it, as .ci/run does"
fi
finish
