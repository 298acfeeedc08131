#!/bin/bash
# UCX's variables keep their meaning on Weft's libucp, and Weft's own win over them.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

unset "${!UCX_@}"
export UCX_MEM_EVENTS=n UCX_HANDLE_ERRORS=none UCX_VFS_ENABLE=n UCX_NET_DEVICES=lo
trace=(env LD_LIBRARY_PATH="$BUILDDIR/src/ucp/.libs" "$BUILDDIR/test/ucp-trace" settings)

# leaves RESOURCES VARIABLE... [COMMAND]
leaves() {
    timeout 60 env "${@:2}" "${trace[@]}" | tee "$scratch/shown"
    [ "$(sed -n 's|^# resource .* -- ||; T; s|/memory||; p' "$scratch/shown" | xargs)" = "$1" ]
}

# shows TEXT VARIABLE...
shows() {
    timeout 60 env "${@:2}" "${trace[@]}" 2>&1 | grep -F -- "$1"
}

stops() {
    fails timeout 60 env "${@:2}" "${trace[@]}" >"$scratch/shown" 2>&1
    grep -F -- "$1" "$scratch/shown"
}

check "UCX's names for shared memory" leaves "self shm" UCX_TLS=posix,cma,self,cuda_copy
check "an exclusion" leaves "self tcp/lo" UCX_TLS=^sm,ud
check "one kind of shared memory leaves the other" leaves "self shm" UCX_TLS=^posix,tcp
check "a device of another host is passed over" leaves tcp/lo UCX_TLS=tcp UCX_NET_DEVICES=mlx5_9:1,lo
check "Weft's variable wins" leaves shm UCX_TLS=tcp WEFT_TLS=shm
echo WEFT_TLS=shm >"$scratch/weft.conf"
check "Weft's file wins" leaves shm UCX_TLS=tcp WEFT_CONFIG_FILE="$scratch/weft.conf"
check "a threshold" shows "read in place from 20480 B" UCX_RNDV_THRESH=intra:8k,inter:20k
check "a level" shows "info" UCX_LOG_LEVEL=diag UCX_TLS=sm,rocm
check "UCX's spellings of the others" leaves "self shm tcp/lo" UCX_TLS=all UCX_ZCOPY_THRESH=inf \
    UCX_RNDV_THRESH=0 UCX_IB_SL=auto UCX_IB_GID_INDEX=3 UCX_IB_PKEY=0x8001 UCX_IB_TRAFFIC_CLASS=106 \
    UCX_IB_PCI_RELAXED_ORDERING=try UCX_RC_TIMEOUT=1000000.00us UCX_KEEPALIVE_INTERVAL=2m \
    UCX_RCACHE_MAX_SIZE=inf UCX_TCP_PORT_RANGE=0
check "transports that Weft lacks are an error that names the variable" stops UCX_TLS=ugni UCX_TLS=ugni
check "so are devices that the host lacks" stops UCX_NET_DEVICES=mlx5_9:1 UCX_NET_DEVICES=mlx5_9:1
check "so is a bad value" stops UCX_RNDV_THRESH=soon UCX_RNDV_THRESH=soon
if [ -x "$BUILDDIR/softmlx5" ]; then
    check "a site's line for cards" leaves "self shm rc_mlx5/mlx5_0:1" UCX_TLS=rc_x,ud_x,sm,self \
        UCX_NET_DEVICES=mlx5_0:1 softmlx5
    check "datagrams stand for xrc" leaves "xrc/mlx5_0:1" UCX_TLS=ud UCX_NET_DEVICES=^lo softmlx5
    check "DC stands for itself" leaves "dc_mlx5/mlx5_0:1" UCX_TLS=dc,ud UCX_NET_DEVICES=^lo softmlx5
else
    skip "cards" "built without rdma-core"
fi
finish
