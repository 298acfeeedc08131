#!/bin/bash
# Runs the parameterized suite on rc_mlx5 in each of its modes, and the RDMA tests on rdma-core 65.
# DevX with doorbell records is the default, in which test/gtest/suite.sh runs it.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

names=()

# suite TRANSPORT SETTING [OPTION]...
suite() {
    env WEFT_TLS="$1" "$2" timeout 900 softmlx5 "${@:3}" "$BUILDDIR/test/weft-test" \
        --gtest_filter="*/$1_*:-${left_out-}"
}

# start NAME COMMAND...: the cases mostly wait for the model, so two runs go at once.
start() {
    [ "$(jobs -rp | wc -l)" -lt 2 ] || wait -n
    names+=("$1")
    record "$@" &
}

# These two change how queues are made and rung, and not how a long message is cut or registered.
[ -n "${LONG_TESTS-}" ] || left_out='*4GiB*'
start mlx5dv suite rc_mlx5 WEFT_MLX5_DEVX=off
start "no doorbell records" suite rc_mlx5 WEFT_MLX5_NO_DBR=on
left_out=
start "on-demand paging" suite rc_mlx5 WEFT_MLX5_ODP=on
if has_newer "confidential, and all on rdma-core 65" ibv_alloc_buf; then
    start confidential newer suite rc_mlx5 WEFT_MLX5_CONFIDENTIAL=on --confidential
    left_out='*4GiB*' # it takes long, and has run on each of these above or in suite.sh
    start "rc_mlx5 on 65" newer suite rc_mlx5 WEFT_MLX5_DEVX=on
    start "xrc on 65" newer suite xrc WEFT_MLX5_DEVX=auto
    [ -z "${LONG_TESTS-}" ] || start "dc_mlx5 on 65" newer suite dc_mlx5 WEFT_DC_INITIATORS=1
    start "rc_verbs on 65" newer suite rc_verbs WEFT_MLX5_DEVX=auto
    start "the model on 65" newer bash "$SRCDIR/test/softmlx5/card.sh"
    start "capture on 65" newer bash "$SRCDIR/test/capture/suite.sh"
fi
wait
for name in "${names[@]}"; do
    relay "$name"
done
finish
