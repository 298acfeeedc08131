#!/bin/bash
# Replays the corpora of the targets that need the card model.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

# A fabric of its own, since the inputs name queue pairs at random.
export SOFTMLX5_TMPDIR=$scratch WEFT_XRC_FILE=$scratch/xrc

# replay TARGET
replay() {
    FUZZ_TARGET=$1 timeout 120 softmlx5 "$BUILDDIR/test/fuzz/rdma-replay" \
        "$SRCDIR/test/fuzz/corpus/$1"/*
}

# The empty input sends nothing, even if the guard is broken.
refuses() {
    fails env -u SOFTMLX5_HOST FUZZ_TARGET="$1" "$BUILDDIR/test/fuzz/rdma-replay" /dev/null \
        2>"$scratch/refusal"
    grep 'only under softmlx5' "$scratch/refusal"
}

check "rdma refuses to run without the model" refuses rdma
check "import refuses to run without the model" refuses import
check "the corpus of rdma" replay rdma
if has_newer "the corpus of import" mlx5dv_devx_umem_export; then
    check "the corpus of import" newer replay import
fi
finish
