#!/bin/bash
# Runs weft-random on each transport and on all together, or on those that the arguments name.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"

unset "${!WEFT_@}"
chosen=" $* "

# play NAME DEVICES TRANSPORTS...: each process takes one TRANSPORTS as its WEFT_TLS.
play() {
    local name="$1: random operations, closes, stops and kills harm no data" card=()
    [[ $chosen = "  " || $chosen = *" $1 "* ]] || return 0
    if [[ $2 = mlx5* ]]; then
        if [ ! -x "$BUILDDIR/softmlx5" ]; then
            skip "$name" "built without rdma-core"
            return
        fi
        card=(softmlx5 --unlimited-memlock)
    fi
    WEFT_NET_DEVICES=$2 check "$name" "${card[@]}" "$BUILDDIR/test/weft-random" "${@:3}"
    grep '^seed' "$scratch/tap.out" | sed 's/^/# /'
}

play shm all self,shm
play tcp lo tcp
play rc_verbs mlx5_0 rc_verbs
play rc_mlx5 mlx5_0 rc_mlx5
play xrc mlx5_0 xrc
# So few that endpoints take turns, and that RC and DC mix.
WEFT_DC_INITIATORS=2 play dc_mlx5 mlx5_0 dc_mlx5
WEFT_RC_BUDGET=2 play mixed mlx5_0 rc_mlx5,dc_mlx5
play all mlx5_0,lo self,shm,rc,tcp shm,xrc,tcp rc_verbs,tcp self,rc_mlx5,xrc,tcp

finish
