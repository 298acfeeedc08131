#!/bin/bash
# Weft in containers and under limits, and what it leaves behind.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

export WEFT_NET_DEVICES=lo
as_root=()
[ "$(id -u)" = 0 ] || as_root=(--map-current-user --keep-caps)

# crosses TRANSPORT COMMAND...: data reaches a listener that runs under COMMAND.
crosses() {
    local test
    end_jobs_on_exit
    for test in tag_bw am_bw put_bw get_bw; do
        rm -f "$scratch/listener"
        timeout 60 "${@:2}" weft-perf --listen 127.0.0.1:0 2>"$scratch/listener" &
        timeout 60 weft-perf $test -s 2M -n 4 --verify --json \
            --connect "127.0.0.1:$(port_in "$scratch/listener")" |
            holds "length == 1 and .[0].verified and (.[0].transport | test(\"$1\"))"
        wait $!
    done
}

own_pids() {
    local container=(unshare "${as_root[@]}" --pid --fork --kill-child --mount-proc)
    crosses shm "${container[@]}"
    "${container[@]}" weft-info --why | grep 'PID namespace'
}

own_users() {
    crosses 'shm|tcp' unshare --map-user=54321
    unshare --map-user=54321 weft-info --why | grep 'user namespace'
}

# in_empty_folders SCRIPT: runs it where /dev/shm, /var/tmp and /run are empty, and 4 KiB each.
in_empty_folders() {
    unshare "${as_root[@]}" --mount bash -ec "
        for folder in /dev/shm /var/tmp /run; do mount -t tmpfs -o size=4k none \$folder; done
        cd /var/tmp
        export TMPDIR=/var/tmp
        $1"
}

tiny_shm() {
    in_empty_folders 'weft-perf put_bw -s 8M -n 4 --verify --json' |
        holds 'length == 1 and .[0].verified and .[0].transport == "shm"'
}

# Both sides are killed in mid-transfer, as timeout signals the group that it made.
leaves_nothing() {
    [[ $transport != rc_* ]] || unset WEFT_NET_DEVICES
    "${card[@]}" bash -c "as_root=(${as_root[*]}); $(declare -f in_empty_folders)"'
        in_empty_folders "timeout -s KILL 1 weft-perf put_bw -s 1M -n 1G || [ \$? = 137 ]
            ! find /dev/shm /var/tmp /run -mindepth 1 | grep ."'
}

small_lock_limit() {
    unset WEFT_NET_DEVICES
    if [ "$(ulimit -l)" = unlimited ] || [ "$(ulimit -l)" -gt 8192 ]; then
        ulimit -l 8192
    fi
    verifies tag_bw 33554432 2
}

# It exports only its own names, so it can replace no allocator, and it imports no way to end a job.
keeps_to_itself() {
    local library=$BUILDDIR/.libs/libweft.so modules
    mapfile -t modules < <(find "$BUILDDIR" -name 'weft_*.so' -path '*.libs*')
    nm -D --defined-only "$library" | grep ' weft_open@@WEFT_'
    fails grep -vE ' (WEFT_.*|weft_.*@@WEFT_.*)$' <(nm -D --defined-only "$library")
    fails grep -E ' (abort|exit|_exit|__assert_fail|signal|sigaction|raise|mallopt|__\w+_hook)(@|$)' \
        <(nm -D --undefined-only "$library" "${modules[@]}")
}

if ! unshare "${as_root[@]}" --pid --fork --mount-proc true 2>/dev/null; then
    skip "containers" "cannot make namespaces here"
elif [ -n "${SANITIZE-}" ]; then
    skip "containers" "the sanitizers need the /proc and /tmp that they started with"
else
    check "a peer with its own PID namespace is reached on shm, and says what that costs" own_pids
    if unshare --map-user=54321 true 2>/dev/null; then
        check "a peer with its own user namespace is reached, and says what that costs" own_users
    else
        skip "a peer with its own user namespace" "cannot make user namespaces here"
    fi
    check "a tiny /dev/shm does not matter" tiny_shm
    for tl in shm tcp rc_mlx5; do
        check_on $tl "a killed job leaves no file" leaves_nothing
    done
fi
for tl in rc_mlx5 rc_verbs dc_mlx5 xrc; do
    check_on $tl "8 MiB of locked memory carries messages of 32 MiB" small_lock_limit
done
name="the library exports only its own names, and cannot end a process"
if [ -n "${COVERAGE-}" ]; then
    skip "$name" "gcov's runtime, which is linked in, can"
else
    check "$name" keeps_to_itself
fi
finish
