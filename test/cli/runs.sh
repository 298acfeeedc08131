# shellcheck shell=bash
# What the tests of the tools share: running them on a transport, and judging their output.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"

unset "${!WEFT_@}"

# check_on TRANSPORT NAME COMMAND...: `check`, with $transport and WEFT_TLS set. What COMMAND
# starts as "${card[@]}" PROGRAM runs with a modelled card, if the transport needs one.
check_on() {
    local transport=$1 name="$1: $2" card=(timeout 120)
    shift 2
    if [[ $transport = [rd]c_* || $transport = xrc ]]; then
        if [ ! -x "$BUILDDIR/softmlx5" ]; then
            skip "$name" "built without rdma-core"
            return
        fi
        card+=(softmlx5)
    fi
    WEFT_TLS=$transport check "$name" "$@"
}

# holds FILTER [FILE]: the JSON lines, as one array, make the jq filter true.
holds() {
    local lines
    lines=$(cat "${2:--}")
    echo "$lines"
    jq -es "$1" <<<"$lines"
}

# verifies TEST SIZE COUNT [OPTION]...
verifies() {
    "${card[@]}" weft-perf "$1" -s "$2" -n "$3" --verify --json "${@:4}" |
        holds "length == 1 and (.[0] | .test == \"$1\" and .transport == \"$transport\" and
            .size == $2 and .count == $3 and .verified and .latency_us > 0)"
}

# refused STATUS PATTERN COMMAND...: it exits so, prints no result, and says PATTERN on stderr.
refused() {
    local wanted=$1 pattern=$2 status=0
    shift 2
    timeout 120 "$@" >"$scratch/stdout" 2>"$scratch/stderr" || status=$?
    cat "$scratch/stdout" "$scratch/stderr"
    [ $status = "$wanted" ]
    [ ! -s "$scratch/stdout" ]
    grep -qE -- "$pattern" "$scratch/stderr"
}

# eventually COMMAND...: it succeeds within a minute.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        if [ $SECONDS -gt $deadline ]; then
            echo "gave up waiting for: $*"
            return 1
        fi
        sleep 0.02
    done
}

# port_in FILE: the port that a listener has announced there.
port_in() {
    eventually grep -qs '^weft-perf: listening on port' "$1" >&2
    sed -n 's/^weft-perf: listening on port //p' "$1"
}

# Ends this shell's background jobs when it exits, so that a failed case leaves nothing running.
end_jobs_on_exit() {
    trap 'jobs -p | xargs -r kill -KILL 2>/dev/null || :' EXIT
}
