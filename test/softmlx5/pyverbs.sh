#!/usr/bin/env bash
# Runs the tests that Debian ships with rdma-core, unmodified.
# Given arguments, it passes them to their runner: -v runs the whole suite.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"

shipped=/usr/share/doc/rdma-core/tests

run_tests() {
    (cd "$scratch" && timeout 100 softmlx5 --unlimited-memlock --raw-for-all \
        --link "${link:-ib}" /usr/bin/python3 tests/run_tests.py "$@" 2>&1)
}

# passes_whole LINK TEST...: no case fails, and none is skipped.
passes_whole() {
    link=$1 run_tests -v "${@:2}" | tee "$scratch/output"
    grep -Eq '^Ran [1-9]' "$scratch/output"
    grep -qx OK "$scratch/output"
}

if [ ! -e $shipped/test_atomic.py ] && [ ! -e $shipped/test_atomic.py.gz ] ||
    ! /usr/bin/python3 -c 'import pyverbs, scapy' 2>/dev/null; then
    skip "rdma-core's tests" "they are missing (Debian: rdma-core python3-pyverbs python3-scapy)"
    finish
    exit
fi
cp -RL $shipped "$scratch"
find "$scratch/tests" -name '*.gz' -exec gunzip {} +
if [ $# != 0 ]; then
    run_tests "$@"
    exit
fi

check "test_atomic on RoCE" passes_whole roce test_atomic
for module in test_atomic test_cq_events test_cqex test_fork test_mlx5_devx test_pd \
    test_relaxed_ordering test_shared_pd; do
    check "$module" passes_whole ib "$module"
done
check "test_mlx5_devx on RoCE" passes_whole roce test_mlx5_devx
check "test_odp, but for implicit regions and huge pages" passes_whole ib \
    test_odp.OdpTestCase.test_odp_{{,a}sync_prefetch_rc,rc,rc_srq,ud,xrc}_traffic \
    test_odp.OdpTestCase.test_odp_rc_{atomic_cmp_and_swp,atomic_fetch_and_add,rdma_read,rdma_write}
dc=(test_mlx5_dc.DCTest.test_{dc_rdma_write,dc_send,odp_dc_traffic})
check "test_mlx5_dc, but for streams and mapped handles" passes_whole ib "${dc[@]}"
check "test_mlx5_dc on RoCE" passes_whole roce "${dc[@]}"
ethernet=(test_flow test_rss_traffic
    test_qp.QPTest.test_{create_raw_qp_{,ex_}{no,with}_attr,query_raw_qp}
    test_mlx5_timestamp.TimeStampTest)
if [ "$(id -u)" = 0 ]; then
    check "raw packets, flows, RSS and timestamps" passes_whole roce "${ethernet[@]}"
else
    skip "raw packets, flows, RSS and timestamps" "rdma-core's tests of them ask for root"
fi
finish
