#!/bin/bash
# Runs the cases of dc_mlx5, the RC budget and large jobs, on cards with DC and without.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

cases() {
    TEST_DC=1 WEFT_TLS=rc_verbs WEFT_NET_DEVICES=mlx5_0 timeout 300 \
        softmlx5 --unlimited-memlock --cards 5 \
        --device mlx5_1 --link roce \
        --device mlx5_2 --no-dc \
        --device mlx5_3 --no-dc-odp \
        --device mlx5_4 --mtu 1024 \
        "$BUILDDIR/test/weft-test" --gtest_filter='Dc*'
}

record "the system's rdma-core" cases
relay "the system's rdma-core"
finish
