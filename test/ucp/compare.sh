#!/bin/bash
# One program sees the same on Weft's libucp, over each transport, as on UCX's.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

unset "${!UCX_@}"
# A sanitized library cannot be preloaded, so the search path brings it.
ours=$BUILDDIR/src/ucp/.libs trace=$BUILDDIR/test/ucp-trace
parts=(tags requests datatypes threads streams messages memory atomics closing listeners wakeups)
export UCX_MEM_EVENTS=n UCX_HANDLE_ERRORS=none UCX_VFS_ENABLE=n

# on_ucx FILE [FOLDER]
on_ucx() {
    LD_LIBRARY_PATH=${2-} UCX_TLS=self,tcp UCX_NET_DEVICES=lo UCX_LOG_LEVEL=fatal \
        timeout 120 "$trace" "${parts[@]}" | tee "$1"
}

# shellcheck disable=SC2154 # check_on sets `card` and `transport`
on_weft() {
    [ "$transport" != tcp ] || export WEFT_NET_DEVICES=lo
    LD_LIBRARY_PATH=$ours WEFT_STATS=1 "${card[@]}" "$trace" "$@" 2>"$scratch/said" |
        tee "$scratch/weft" || { cat "$scratch/said" && false; }
    grep -q " over $transport: " "$scratch/said"
}

same_on_weft() {
    on_weft "${parts[@]}"
    [ -n "${SANITIZE-}" ] || diff "$scratch/ucx" "$scratch/weft"
}

same_on_newer() {
    on_ucx "$scratch/newer" "$CONDA_RDMA/lib"
    diff "$scratch/ucx" "$scratch/newer"
}

beyond() {
    on_weft weft_only
    grep 'does not support ucp_ep_evaluate_perf' "$scratch/said"
    grep 'does not support ucp_device_counter_init' "$scratch/said"
    grep 'every peer must run on Weft' "$scratch/said"
}

on_gpu() {
    card+=(softcuda)
    on_weft gpu
}

exports() {
    nm -D --defined-only "$1" | sed 's/.* //' | sort
}

# exports_all HEADERS LIBRARY: Weft's has each function of that UCX's public headers.
exports_all() {
    comm -12 <(grep -rohE '\bucp_\w+' "$1" | sort -u) <(exports "$2") >"$scratch/public"
    [ "$(wc -l <"$scratch/public")" -gt 100 ]
    fails grep . <(comm -23 "$scratch/public" <(exports "$ours/libucp.so.0"))
    fails grep -v '^ucp_' <(exports "$ours/libucp.so.0")
}

if [ -n "${SANITIZE-}" ]; then
    skip "the trace on UCX" "UCX does not run under a sanitizer"
else
    check "the trace on the system's UCX" on_ucx "$scratch/ucx"
    check "each function of the system's UCX exists" exports_all \
        "$(pkg-config --variable=includedir ucx)/ucp/api" "$(pkg-config --variable=libdir ucx)/libucp.so.0"
    if [ -f "${CONDA_RDMA:-/nowhere}/lib/libucp.so.0" ]; then
        check "the trace is the same on conda-forge's UCX" same_on_newer
        check "each function of conda-forge's UCX exists" exports_all "$CONDA_RDMA/include/ucp/api" \
            "$CONDA_RDMA/lib/libucp.so.0"
    else
        skip "conda-forge's UCX" "set CONDA_RDMA to a prefix that has it, as .ci/run does"
    fi
fi
for tl in shm tcp rc_verbs rc_mlx5; do
    check_on "$tl" "the trace is the same on Weft" same_on_weft
    check_on "$tl" "what UCX leaves undefined is an error, or works" beyond
    check_on "$tl" "each kind of call takes GPU memory" on_gpu
done
finish
