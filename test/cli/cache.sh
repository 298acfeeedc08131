#!/bin/bash
# The block cache of examples/: its server stays flat while clients come, go and are killed.
# TEST_CLIENTS sets how many visit it.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

descriptors() {
    find "/proc/$server/fd" -mindepth 1 | wc -l
}

has_descriptors() {
    [ "$(descriptors)" = "$1" ]
}

kilobytes() {
    awk '/^RssAnon/ { print $2 }' "/proc/$server/status"
}

# ThreadSanitizer has a thread that wakes by itself, so under it only the first one counts.
wakeups() {
    local threads=("/proc/$server/task/"*/status)
    ! grep -qa __tsan_init "/proc/$server/exe" || threads=("/proc/$server/status")
    awk '/^voluntary_ctxt/ { sum += $2 } END { print sum }' "${threads[@]}"
}

is_asleep() {
    local before
    before=$(wakeups)
    sleep 0.2
    [ "$(wakeups)" = "$before" ] && grep -q '^State:.S' "/proc/$server/status"
}

# Each round is 200 clients that come and go, and 8 that are killed at whatever they were doing.
rounds() {
    local round victim
    for ((round = 0; round < $1; round++)); do
        "$BUILDDIR/examples/cache_client" 127.0.0.1 "$port" 8 1000000 &
        victim=$!
        timeout 120 "$BUILDDIR/examples/cache_client" 127.0.0.1 "$port" 8 25 | grep '^200 visits'
        kill -KILL $victim
        wait $victim || [ $? = 137 ]
    done
}

stays_flat() {
    local server port idle warm
    end_jobs_on_exit
    rm -f "$scratch/server"
    "$BUILDDIR/examples/cache_server" 127.0.0.1 0 2>"$scratch/server" &
    server=$!
    eventually grep -qs '^listening on' "$scratch/server"
    port=$(sed -n 's/^listening on .*://p' "$scratch/server")
    eventually is_asleep
    idle=$(descriptors)

    rounds 1
    eventually has_descriptors "$idle"
    warm=$(kilobytes)
    rounds $((${TEST_CLIENTS:-400} / 200))
    eventually has_descriptors "$idle"
    eventually is_asleep
    echo "$idle descriptors; $warm KiB when warm, and $(kilobytes) at the end"
    # A sanitizer holds freed memory back, and finds leaks by itself.
    grep -qa '__[at]san_init' "/proc/$server/exe" || [ "$(kilobytes)" -le $((warm + 1024)) ]

    kill -TERM $server
    wait $server
    [ "$(wc -l <"$scratch/server")" = 1 ] || fails cat "$scratch/server"
}
for transport in shm tcp; do
    check_on $transport "the block cache stays flat, and sleeps when idle" stays_flat
done

finish
