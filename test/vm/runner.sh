#!/bin/bash
# contrib/vm/run returns what its command did, and keeps the guest to itself.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

run=$SRCDIR/contrib/vm/run
cd "$scratch" || exit

if ! "$run" --time-limit 300 true; then
    echo "Bail out! The guest does not start."
    exit 1
fi

returns_all() {
    local status=0
    mkdir "a folder"
    head -c 200000 /dev/urandom >"a folder/bytes"
    # shellcheck disable=SC2016 # the guest expands them
    WEFT_TLS='a "b' UNRELATED=1 "$run" --add "a folder" \
        bash -c 'sleep 1000 & cat "$1"; echo "$WEFT_TLS/${UNRELATED-}" >&2; exit 42' - "a folder/bytes" \
        >out 2>err || status=$?
    cat err
    [ $status = 42 ]
    cmp out "a folder/bytes"
    [ "$(tail -n 1 err)" = 'a "b/' ]
}
check "output, errors, arguments, variables and the status pass whole" returns_all

# shellcheck disable=SC2016 # the guest expands them
is_enclosed() {
    touch unpacked
    "$run" bash -exc '
        [ ! -e unpacked ]
        [ -z "$(find /sys/class/net/*/ -maxdepth 1 -name device)" ]
        [ -z "$(grep -l ^0x02 /sys/bus/pci/devices/*/class)" ]
        [ -z "$(grep -vE " (rootfs|proc|sysfs|devtmpfs|tmpfs) " /proc/mounts)" ]
        [ "$(grep MemTotal /proc/meminfo | tr -dc 0-9)" -le $((2 << 20)) ]
        [ -z "$(type -P poweroff reboot halt shutdown busybox)" ]
        [ "$(weft_guest=1 /init 2>&1; echo $?)" = "$1"$'"'\n'"'2 ]' - \
        "This is the init of the guest of contrib/vm/run, and runs only as its process 1."
}
check "the guest has no network card and no host folder, and its init runs only once" is_enclosed

no_guest_is_left() {
    flock -n "$(type -P qemu-system-x86_64)" true
}

ends_in_time() {
    refused 124 'no result within 3 s.*--time-limit' "$run" --time-limit 3 sleep 1000
    no_guest_is_left
    fails compgen -G "$BUILDDIR/vm/run.*"
}
check "the time limit ends the guest" ends_in_time

slow_reader() {
    "$run" head -c 300000 /dev/zero | {
        read -rn 1 -d ''
        eventually no_guest_is_left
        [ "$(wc -c)" = 299999 ]
    }
}
check "a slow reader loses nothing, and does not keep the guest" slow_reader

reader_leaves() {
    local status=0
    "$run" --time-limit 120 seq 1000000000 | head -n 2 || status=$?
    [ $status = 141 ]
    no_guest_is_left
}
check "a reader that leaves ends the guest" reader_leaves

through_a_link() {
    mkdir real
    ln -s real link
    printf '#!/bin/sh\ncat kept/file\n' >real/script
    mkdir real/kept
    echo found >real/kept/file
    chmod +x real/script
    chmod a-w real/kept
    (cd link && "$run" --add kept ./script) | grep -x found
    chmod u+w real/kept
}
check "relative paths work in a folder that is reached by a link" through_a_link

# ends_with SIGNAL
ends_with() {
    local first
    end_jobs_on_exit
    "$run" bash -c 'echo started; sleep 1000' >"$1.out" &
    first=$!
    eventually grep -q started "$1.out"
    refused 124 'another guest has run' "$run" --time-limit 1 true
    kill "-$1" $first
    fails wait $first
    eventually no_guest_is_left
}
check "a second guest waits, and a signal ends the first" ends_with TERM
check "a runner that is killed takes its guest along" ends_with KILL

check "a missing command is named" refused 127 'no-such-program: no such program' "$run" no-such-program
check "a missing file is named" refused 2 "'./nothing' is no readable file" "$run" --add ./nothing true
check "the build's own folder is refused" refused 2 'holds the build folder' "$run" --add "$BUILDDIR" true
check "a bad time limit is refused" refused 2 "whole seconds.*'soon'" "$run" --time-limit soon true
check "an unknown kernel is refused" \
    refused 125 'no kernel package linux-image-0: .*apt-cache search' "$run" --kernel linux-image-0 true
BUILDDIR=$scratch check "a missing build is named" refused 125 'not built in .*quickstart' "$run" true
check "no command is an error" refused 2 'no command' "$run"
finish
