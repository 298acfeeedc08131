#!/bin/bash
# weft-dump on each back end, as a user runs it, with tcpdump as the judge.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/capture/card.sh
. "$SRCDIR/test/capture/card.sh"

PATH=$PATH:/usr/sbin
# The script starts again on the cards, and if it may, in a network namespace of its own.
if [ $# = 0 ]; then
    if unshare --net ip link add name a type veth peer name b 2>/dev/null; then
        unshare --net "${on_cards[@]}" bash "$0" isolated
    else
        "${on_cards[@]}" bash "$0" shared
    fi
    exit
fi
network=$1
[ "$network" != isolated ] || ip link set lo up
cd "$scratch" || exit
group=239.$(($$ >> 8 & 127)).$(($$ & 255)).200:7148
dump=(timeout --foreground 30 weft-dump -i 127.0.0.1)

# hex DIGITS...: those bytes.
hex() {
    printf %b "$(echo "$*" | sed 's/ //g; s/../\\x&/g')"
}

# datagram MICROSECONDS LENGTH LETTER [PROTOCOL]: a record of a big-endian file of raw IP.
datagram() {
    hex "$(printf '00000001 %08x %08x %08x' "$1" $(($2 + 28)) $(($2 + 28)))" \
        "$(printf '4500 %04x 0000 0000 40%02x 0000 c0000201 c0000202' $(($2 + 28)) "${4:-17}")" \
        "$(printf '0007 0009 %04x 0000' $(($2 + 8)))"
    printf %.*s "$2" "$(seq -f "$3%g" -s "" 3000)"
}

make_input() {
    hex a1b2c3d4 0002 0004 00000000 00000000 00040000 00000065
    datagram 0 100 a
    datagram 1 0 b
    datagram 2 30 c 6
    datagram 3 9000 d
    datagram 4 1 e
    datagram 200000 1472 f
}

read_file() {
    tcpdump -n -r - "${@:2}" <"$1" 2>tcpdump.err
}

# payloads FILE: a line of hexadecimal digits for each UDP payload, as tcpdump sees it.
payloads() {
    read_file "$1" -q -t -x udp | awk '
        function show() { if (size != "") print size, substr(digits, 57, 2 * size) }
        /^IP/ { show(); size = $NF; digits = ""; next }
        { for (i = 2; i <= NF; i++) digits = digits $i }
        END { show() }'
}

wait_for() {
    for _ in $(seq 1000); do
        ! grep -q "$1" log 2>/dev/null || return 0
        sleep 0.01
    done
    cat log
    return 1
}

# record OPTION...: starts a recorder, whose process is $!.
record() {
    rm -f log
    "${dump[@]}" "$@" "$group" 2>log &
    wait_for "listening on .* $WEFT_CAPTURE back end"
}

replay() {
    "${dump[@]}" --replay "$@" "$group"
}

comes_back() {
    record -c 5 -w first.pcap
    replay input.pcap 2>&1 | grep '5 packets sent, 1 skipped'
    wait $!
    grep '5 packets written, 0 dropped, 0 malformed' log
    [ "$(payloads input.pcap | cut -d ' ' -f 1 | xargs)" = "100 0 9000 1 1472" ]
    cmp <(payloads input.pcap) <(payloads first.pcap)
    [ "$(read_file first.pcap -vv | grep -c "127.0.0.1.[0-9]* > ${group/:/.}: .no cksum. UDP")" = 5 ]
    fails grep -E 'bad|trunc' <(read_file first.pcap -vv)
    # It kept the file's timing: the last packet cannot have come sooner.
    read_file first.pcap -tt | awk -v start="$start" 'END { exit $1 < start + 0.199 }'

    record -c 5 -w second.pcap
    replay first.pcap --rate 100M
    wait $!
    cmp <(payloads input.pcap) <(payloads second.pcap)
}

ends_on_ctrl_c() {
    record -w stopped.pcap
    replay input.pcap --rate max -c 3
    [ "$WEFT_CAPTURE" != socket ] || wait_for '^3 packets, [0-9]* packets/s, .* Mb/s, 0 dropped'
    kill -INT $!
    wait $!
    cmp <(payloads input.pcap | head -n 3) <(payloads stopped.pcap)
}

# ends_when_full FILE CAUSE: there is room for the first two packets and part of the third.
ends_when_full() {
    record -w "$1"
    replay input.pcap --rate max
    fails wait $!
    grep "$2; it ends with the last whole packet" log
    grep '2 packets written' log
    read_file "$1"
    cmp <(payloads input.pcap | head -n 2) <(payloads "$1")
}

ends_at_the_size_limit() {
    dump=(prlimit --fsize=4096 "${dump[@]}")
    ends_when_full limited.pcap 'File too large'
}

# Its file system is mounted in a namespace that a sleeper keeps.
ends_on_a_full_disk() {
    mkdir disk
    rm -f log
    "${isolate[@]}" sh -c 'mount -t tmpfs -o size=4k tmpfs disk && echo mounted >log && exec sleep 30' &
    # shellcheck disable=SC2064 # it is this process that is meant
    trap "kill $!" EXIT
    wait_for mounted
    ends_when_full "/proc/$!/root$PWD/disk/full.pcap" 'No space left on device'
}

# On loopback all MAC addresses are zero, so this takes two interfaces.
reaches_a_host_by_its_mac() {
    local group=192.0.2.1:7148 dump=(timeout --foreground 30 weft-dump -i 192.0.2.1)
    local far=(-i 192.0.2.2 --rate max --replay input.pcap "$group")
    record -c 1 -w host.pcap
    ip neighbour replace 192.0.2.1 dev far lladdr 02:00:00:00:00:09
    weft-dump "${far[@]}" -c 2 --ttl 8
    ip neighbour replace 192.0.2.1 dev far lladdr 02:00:00:00:00:01
    weft-dump "${far[@]}" -c 1 --ttl 9
    wait $!
    read_file host.pcap -e -v | grep '02:00:00:00:00:02 > 02:00:00:00:00:01.* ttl 9,'
    refuses 1 'at most 1472 (raise the MTU' "${far[@]}"
}

lay_cable() {
    ip link add name near address 02:00:00:00:00:01 up type veth \
        peer name far address 02:00:00:00:00:02
    ip link set far up
    ip address add 192.0.2.1/24 dev near
    ip address add 192.0.2.2/24 dev far
}

# refuses STATUS WORDS OPTION...
refuses() {
    local status=0
    weft-dump "${@:3}" 2>log || status=$?
    cat log
    [ $status = "$1" ] && grep -qF -- "$2" log
}

refuses_bad_commands() {
    echo kept >old.pcap
    refuses 2 '-i must give' -w old.pcap "$group"
    refuses 2 'either -w' -i 127.0.0.1 "$group"
    refuses 2 'name an endpoint' -i 127.0.0.1 -w old.pcap
    refuses 2 '-c 5x: expected' -i 127.0.0.1 -c 5x -w old.pcap "$group"
    refuses 1 'not an address of this host' -i 203.0.113.9 -w old.pcap "$group"
    refuses 1 'cannot write no/file' -i 127.0.0.1 -w no/file "$group"
    [ "$(cat old.pcap)" = kept ]
}

refuses_bad_files() {
    head -c 5000 input.pcap >cut.pcap
    refuses 1 'cannot replay log' -i 127.0.0.1 --replay log "$group"
    refuses 1 'truncated' -i 127.0.0.1 --replay cut.pcap "$group"
    grep '2 packets sent' log
}

runs_the_example() {
    [ "$(WEFT_CAPTURE=$1 timeout 30 "$BUILDDIR/examples/capture" 127.0.0.1 "$group" | xargs)" = \
        "one two three" ]
}

says_why_it_uses_sockets() {
    local dump=(timeout --foreground 30 weft-dump -i 127.0.0.9) WEFT_CAPTURE=socket
    export -n WEFT_CAPTURE
    record -w why.pcap
    kill -INT $!
    wait $!
    grep -E 'back end .*(127.0.0.9 is on lo, which is not on an RDMA device|is not installed)' log
}

warns_of_a_smaller_buffer() {
    local dump=(softmlx5 --link roce --raw-for-all --unlimited-memlock "${dump[@]}")
    WEFT_CAPTURE=verbs fails "${dump[@]}" -B 64M --max-payload 1 -w no/file "$group" 2>log
    grep 'mlx5_0:1 can queue only 4194304 bytes, not 67108864' log
}

prints_its_version() {
    [ "$(weft-dump --version)" = "$(weft-info --version)" ]
}

check "--version is as weft-info's" prints_its_version
check "bad commands are refused" refuses_bad_commands
check "it says why it uses sockets" says_why_it_uses_sockets
[ -z "${SOFTMLX5_HOST-}" ] || check "it warns of a smaller buffer" warns_of_a_smaller_buffer
for name in ${SOFTMLX5_HOST:+mlx5 verbs} socket; do
    check "$name: examples/capture runs" runs_the_example "$name"
done
if ! command -v tcpdump >/dev/null || ! grep -q 'define HAVE_PCAP' "$BUILDDIR/config.h"; then
    skip "recording and replaying" "tcpdump or libpcap is missing (Debian: tcpdump libpcap-dev)"
    finish
    exit
fi
make_input >input.pcap
check "bad files are refused" refuses_bad_files
[ "$network" != isolated ] || lay_cable
for WEFT_CAPTURE in ${SOFTMLX5_HOST:+mlx5 verbs} socket; do
    export WEFT_CAPTURE
    start=$(date +%s.%N)
    check "$WEFT_CAPTURE: tcpdump reads a capture, and a replay brings its payloads back" comes_back
    check "$WEFT_CAPTURE: Ctrl-C leaves a valid file" ends_on_ctrl_c
    if [ "$WEFT_CAPTURE" = socket ]; then
        continue
    elif [ "$network" = isolated ]; then
        check "$WEFT_CAPTURE: a host is reached by its MAC address" reaches_a_host_by_its_mac
    else
        skip "$WEFT_CAPTURE: a host is reached by its MAC address" "cannot make namespaces here"
    fi
done
check "the limit on a file's size leaves a valid file" ends_at_the_size_limit
isolate=(unshare --mount)
"${isolate[@]}" true 2>/dev/null || isolate+=(--map-root-user)
if "${isolate[@]}" mount -t tmpfs tmpfs "$scratch" 2>/dev/null && [ "$(getconf PAGESIZE)" = 4096 ]; then
    check "a full disk leaves a valid file" ends_on_a_full_disk
else
    skip "a full disk leaves a valid file" "cannot mount a file system of 4 KiB here"
fi
finish
