#!/bin/bash
# Runs the cases of rc_mlx5's features on the cards that they expect, with each rdma-core.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

cases() {
    TEST_MLX5_CARDS=1 WEFT_TLS=rc_mlx5 WEFT_NET_DEVICES=mlx5_0 timeout 300 softmlx5 --cards 6 \
        --device mlx5_1 --no-devx \
        --device mlx5_2 --max-no-dbr-qps 0 --no-blueflame --no-odp \
        --device mlx5_3 --max-no-dbr-qps 4 --no-blueflame --no-devx-odp \
        --device mlx5_4 --confidential \
        --device mlx5_5 --link roce \
        "$BUILDDIR/test/weft-test" --gtest_filter='Mlx5.*'
}

record "the system's rdma-core" cases
relay "the system's rdma-core"
if has_newer "rdma-core 65" "ibv_alloc_buf and mlx5dv_devx_umem_export"; then
    record "rdma-core 65" newer cases
    relay "rdma-core 65"
fi
finish
