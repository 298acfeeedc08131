#!/bin/bash
# Runs the cases of GPU memory on softcuda: on every transport, and then without each shortcut.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

model=()
[ ! -x "$BUILDDIR/softmlx5" ] || model=(softmlx5)

# cases NAME FILTER [OPTION OF softcuda]...
cases() {
    TEST_GPU=1 record "$1" timeout 600 softcuda "${@:3}" "${model[@]}" "$BUILDDIR/test/weft-test" \
        --gtest_filter="$2"
    relay "$1"
}

cases "softcuda" 'Gpu*'
WEFT_TLS=shm,rc_mlx5 cases "staged" 'Gpu*' --no-ipc --no-dmabuf --no-kernels
# With a driver there, host buffers take other ways into the library.
WEFT_TLS=shm cases "host memory" 'AnyPath.*/shm_to_shm'

# shellcheck disable=SC2154 # check_on sets `card`
each_pair() {
    card+=(softcuda)
    for memory in cuda host,cuda cuda,host; do
        verifies "$@" --memory $memory
    done
}

for tl in shm tcp rc_mlx5; do
    check_on $tl "tagged pieces between two processes" each_pair tag_bw 100000 5 --layout iov
    check_on $tl "active messages between two processes" each_pair am_bw 5000 40
    check_on $tl "a vector is put between two processes" each_pair put_bw 100000 3 --layout blocks
    check_on $tl "gets between two processes" each_pair get_lat 100000 3
done

# says PATTERN COMMAND...
says() {
    "${@:2}" | tee "$scratch/said"
    grep -qE -- "$1" "$scratch/said"
}

check "--why names the ways that work" says 'dma-buf: on' softcuda weft-info --why
check "--why names one that does not" says 'ipc: off' softcuda --no-ipc weft-info --why
WEFT_CUDA=off check "--why says what has turned it off" says 'WEFT_CUDA is off' \
    softcuda weft-info --why --json
WEFT_CUDA=off check "without it, --memory cuda is refused" \
    refused 1 'cannot allocate cuda memory' weft-perf tag_lat -s 8 --memory cuda
check "an unknown memory type is refused" refused 2 'give host or cuda' weft-perf tag_lat --memory rocm
finish
