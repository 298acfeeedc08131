#!/usr/bin/env bash
# The softmlx5 command: what passes through it, what it refuses, and what it leaves behind.
# shellcheck disable=SC2016
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"

# A fabric of our own, so that we can watch it leave.
export SOFTMLX5_TMPDIR=$scratch/fabric
mkdir "$SOFTMLX5_TMPDIR"

await() {
    for _ in {1..2000}; do
        "$@" && return
        sleep 0.01
    done
    return 1
}

# exits STATUS TEXT COMMAND...: the text is part of what the command prints.
exits() {
    local status=0 output
    output=$("${@:3}" 2>&1) || status=$?
    echo "$output"
    [ $status = "$1" ] && [[ $output = *"$2"* ]]
}

no_fabric() {
    [ -z "$(ls -A "$SOFTMLX5_TMPDIR")" ]
}

passes_stdin() {
    [ "$(echo hello | softmlx5 cat)" = hello ]
}

passes_signals() {
    local status=0
    softmlx5 bash -c 'trap "exit 9" TERM; : >"$0"; for _ in {1..2000}; do sleep 0.01; done' \
        "$scratch/trapped" &
    await test -e "$scratch/trapped"
    kill -TERM $!
    wait $! || status=$?
    [ $status = 9 ]
}

takes_its_command_along() {
    softmlx5 bash -c 'echo $$ >"$0"; exec sleep 60' "$scratch/pid" &
    await test -s "$scratch/pid"
    [ "$(stat -c %a "$SOFTMLX5_TMPDIR"/*)" = 700 ]
    kill -KILL $!
    await fails grep -qs '^State:.[RS]' "/proc/$(cat "$scratch/pid")/status"
    await no_fabric
}

starts_and_leaves_in_a_crowd() {
    local jobs=()
    for _ in 1 2 3 4; do
        (for _ in {1..25}; do softmlx5 softmlx5 --stats | grep -cx qps=0; done) &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do
        wait "$job"
    done
    await no_fabric
}

# One who has opened the file still reads the old state, and never an empty one.
replaces_the_port_state() {
    softmlx5 bash -ec '
        state=$SYSFS_PATH/class/infiniband/mlx5_0/ports/1/state
        exec <"$state"
        softmlx5 --inject port-down
        grep ACTIVE
        grep DOWN "$state"'
}

# The names of faults and counters are those that the model prints, and of options those of --help.
documents_each_name() {
    local name faults options counters
    faults=$(fails softmlx5 --fault oops true 2>&1 | sed 's/.*there are//; s/[,)]//g')
    options=$(softmlx5 --help | grep -Eo -- '--[a-z-]+')
    counters=$(softmlx5 softmlx5 --stats | cut -d = -f 1)
    set -f
    for name in $faults; do
        softmlx5 --help | grep -F -- " $name"
    done
    for name in $faults $options $counters; do
        grep -qwF -- "$name" "$SRCDIR/docs/softmlx5.md" || { echo "$name is missing" && false; }
    done
}

runs_from_a_moved_prefix() {
    make -C "$BUILDDIR" install-binPROGRAMS install-softmlx5LTLIBRARIES bin_PROGRAMS=softmlx5 \
        lib_LTLIBRARIES= DESTDIR="$scratch/staged"
    mv "$scratch/staged" "$scratch/a prefix"
    exits 0 libsoftmlx5.so "$(find "$scratch/a prefix" -type f -name softmlx5)" \
        grep 'a prefix' /proc/self/maps
}

check "the exit status passes through" exits 7 '' softmlx5 sh -c 'exit 7'
check "death by a signal passes through" exits 137 '' softmlx5 sh -c 'kill -KILL $$'
check "stdin passes through" passes_stdin
check "signals reach the command" passes_signals
check "a killed softmlx5 ends its command and its fabric" takes_its_command_along
check "fabrics start and leave while others arrive" starts_and_leaves_in_a_crowd
check "it runs from a prefix that was moved" runs_from_a_moved_prefix
check "each card has its local CPUs" exits 0 $'0-3,8\n5' \
    softmlx5 --cards 2 --local-cpus 0-3,8 --device mlx5_1 --local-cpus 5 \
    sh -c 'cat "$SYSFS_PATH"/class/infiniband/*/device/local_cpulist'
check "--fault holds from the start" exits 0 DOWN \
    softmlx5 --fault port-down sh -c 'cat "$SYSFS_PATH"/class/infiniband/mlx5_0/ports/1/state'

check "a port's state changes in one step" replaces_the_port_state
check "the manual has each option, fault and counter" documents_each_name
check "a missing command is named" exits 127 'cannot run no-such-thing' softmlx5 no-such-thing
check "no command is refused" exits 2 'no command' softmlx5 --cards 2
check "a bad link is refused" exits 2 'expected ib or roce' softmlx5 --link token-ring true
check "a bad address is refused" exits 2 'IPv4 or IPv6' softmlx5 --address 1.2.3 true
check "too many cards are refused" exits 2 'from 1 to 8' softmlx5 --cards 9 true
check "an unknown fault lists the known" exits 2 'port-down, port-up' softmlx5 --fault oops true
check "a fault without its number is refused" exits 2 'rnr=COUNT' softmlx5 --fault rnr true
check "a fault on no QP is refused" exits 2 'no QP' softmlx5 softmlx5 --inject qp-fatal=1
check "--stats needs a card" exits 2 'no card here' env -u SOFTMLX5_HOST softmlx5 --stats

if [ -x "$BUILDDIR/test/softmlx5/card_test" ]; then
    check "misuse fails a command that succeeded" exits 123 'mlx5_0: misuse: CQ' \
        softmlx5 "$BUILDDIR/test/softmlx5/card_test" --gtest_filter=Misuse.ACqThatOverruns
else
    skip "misuse fails a command that succeeded" "GoogleTest is missing"
fi
check "nothing is left behind" await no_fabric
finish
