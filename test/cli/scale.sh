#!/bin/bash
# Many processes and many endpoints work, and a peer costs no more memory than among a tenth as many.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

export WEFT_NET_DEVICES=lo

# flat KIND COUNT
flat() {
    local count
    [[ $transport != [rd]c_* ]] || unset WEFT_NET_DEVICES
    for count in $(($2 / 10 + 1)) "$2"; do
        "${card[@]}" "$BUILDDIR/contrib/bench/scale" "$1" "$count"
    done | holds 'length == 2 and .[1].descriptors < 1.1 and
        .[1].resident_kib < 1.25 * .[0].resident_kib + 2'
}

if [ -n "${SANITIZE-}" ]; then
    skip "scale" "a sanitizer's own memory would hide Weft's"
    finish
    exit
fi
# As an ordinary user has it: the limit also bounds the descriptors on their way between processes.
ordinary() {
    ulimit -n 1024
    [ "$(id -u)" != 0 ] || card+=(setpriv "--bounding-set=-sys_admin,-sys_resource")
    "$@"
}
check_on shm "256 processes exchange all to all" ordinary flat processes 256
for tl in tcp rc_mlx5 rc_verbs; do
    check_on $tl "64 processes exchange all to all" flat processes 64
done
# Of 64 processes, the seven that it kills have 1,094 of the endpoints.
hub() {
    unset WEFT_NET_DEVICES
    if [ "$(ulimit -l)" = unlimited ] || [ "$(ulimit -l)" -gt 8192 ]; then
        ulimit -l 8192
    fi
    "${card[@]}" "$BUILDDIR/contrib/bench/scale" hub 10000 -k |
        holds '.[0] | .failed == 1094 and .resident_kib <= 2'
}
check_on dc_mlx5 "a worker has 10,000 endpoints in 2 KiB each, and loses only killed peers" hub
for tl in shm tcp; do
    if [ "$(ulimit -Hn)" = unlimited ] || [ "$(ulimit -Hn)" -gt 10100 ]; then
        check_on $tl "a worker holds 10,000 endpoints" flat endpoints 10000
    else
        skip "$tl: a worker holds 10,000 endpoints" "ulimit -Hn is only $(ulimit -Hn)"
    fi
done
finish
