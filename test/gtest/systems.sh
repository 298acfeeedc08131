#!/bin/bash
# Runs the RDMA transports on cards and networks that each differ from the usual in some way.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

cases() {
    TEST_SYSTEMS=1 WEFT_TLS=rc_verbs WEFT_NET_DEVICES=mlx5_1 timeout 300 \
        softmlx5 --unlimited-memlock --cards 8 \
        --device mlx5_0 --max-inline 96 \
        --device mlx5_1 --uars-per-page 16 \
        --device mlx5_2 --only-relaxed-ordering \
        --device mlx5_3 --umem-page 2097152 \
        --device mlx5_4 --link roce --bond --ece \
        --device mlx5_5 --link roce --traffic-class 160 \
        --device mlx5_6 --pkeys 0x7fff,0x8002,0x8001 \
        --device mlx5_7 --pkeys 0x7fff,0x8001,0,2 \
        "$BUILDDIR/test/weft-test" --gtest_filter='*Systems.*'
}

record "the system's rdma-core" cases
relay "the system's rdma-core"
finish
