#!/usr/bin/env bash
# Runs the GoogleTest cases on the three cards that they expect. The cases count misuses themselves.
exec timeout 300 softmlx5 --allow-misuse --cards 3 "$@" \
    --device mlx5_1 --link roce --raw-for-all --address 10.1.2.3 --address fd00::5 \
    --device mlx5_2 --no-atomics --no-relaxed-ordering \
    "$BUILDDIR/test/softmlx5/card_test"
