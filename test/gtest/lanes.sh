#!/bin/bash
# Runs the cases of striping and failover on two modelled cards. They mostly wait, so each transport
# has its run at the same time.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

cases() {
    TEST_LANES=1 WEFT_TLS=rc_verbs WEFT_NET_DEVICES=mlx5_0 timeout 600 \
        softmlx5 --unlimited-memlock --cards 2 "$BUILDDIR/test/weft-test" --gtest_filter="Lanes.*/$1"
}

transports=(rc_mlx5 rc_verbs)
for transport in "${transports[@]}"; do
    record "$transport" cases "$transport" &
done
wait
for transport in "${transports[@]}"; do
    relay "$transport"
done
finish
