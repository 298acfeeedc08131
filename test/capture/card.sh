# shellcheck shell=bash disable=SC2034,SC2154
# Sets `on_cards` to a command that runs another on modelled cards with a wire of their own.
#   127.0.0.1   open to all
#   127.0.0.2   asks for CAP_NET_RAW
#   127.0.0.3   has no multi-packet receive queues
#   127.0.0.4   InfiniBand
#   192.0.2.1 and 192.0.2.2, for a test that makes interfaces with them
on_cards=()
[ ! -x "$BUILDDIR/softmlx5" ] || on_cards=(env SOFTMLX5_TMPDIR="$scratch" "$BUILDDIR/softmlx5"
    --cards 6
    --device mlx5_0 --link roce --raw-for-all
    --device mlx5_1 --link roce
    --device mlx5_2 --link roce --raw-for-all --no-striding
    --device mlx5_4 --link roce --raw-for-all --address 192.0.2.1
    --device mlx5_5 --link roce --raw-for-all --address 192.0.2.2)
