#!/bin/bash
# The manual: its examples run, its links lead somewhere, and every call and setting is in it.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

pages=("$SRCDIR"/{README,CHANGELOG}.md "$SRCDIR"/docs/*.md)

# Each block of C is an excerpt of an example, apart from white space.
excerpts() {
    local block examples count=0
    examples=$(cat "$SRCDIR"/examples/*.c "$SRCDIR"/examples/component/*.c | tr -d ' \n')
    while read -r block; do
        echo "$block"
        [[ $examples = *"$block"* ]]
        count=$((count + 1))
    done < <(awk '/^```/ { if (inside) print ""; inside = $0 == "```c"; next }
        inside { gsub(/ /, ""); printf "%s", $0 }' "${pages[@]}")
    [ $count -ge 3 ]
}

links() {
    local page link file
    for page in "${pages[@]}"; do
        while read -r link; do
            echo "$page: $link"
            file=${link%#*}
            file=$(dirname "$page")/${file:-$(basename "$page")}
            [ -e "$file" ]
            [[ $link != *'#'* ]] ||
                sed -n 's/^#\+ //p' "$file" | tr 'A-Z ' 'a-z-' | tr -d '`,:.' | grep -xF "${link#*#}"
        done < <(grep -oE '\]\([^):]+\)' "$page" | tr -d ']()')
    done
}

call_pages() {
    diff <(nm -D --defined-only "$BUILDDIR/.libs/libweft.so" | sed -n 's/.* \(.*\)@@WEFT_.*/\1.3/p' |
        sort) <(find "$BUILDDIR/man/man3" -type f -printf '%f\n' | sort)
    grep -F 'WEFT_CLOSE_FORCE = 1' "$BUILDDIR/man/man3/weft_ep_close.3"
    grep -F 'weft_ep_close \- flushes the endpoint' "$BUILDDIR/man/man3/weft_ep_close.3"
    # A sanitized build does not run its tools to make their pages.
    [ -n "${SANITIZE-}" ] || grep -F '\-\-verify' "$BUILDDIR/man/man1/weft-perf.1"
}

overview() {
    local page=$BUILDDIR/man/man7/weft.7
    grep -x '.SH GLOSSARY' "$page"
    grep -F '\fBweft_open\fR' "$page"
    fails grep -E '[`*]|\]\(' "$page"
}

# Each function, type and constant that the manual names is in the code.
names() {
    local name
    while read -r name; do
        [[ $name = *_ || $name = weft_*_NAME ]] ||
            grep -rqwF "$name" "$SRCDIR"/{include,src,examples,weft-config.cmake.in} ||
            { echo "$name is not in the code" && false; }
    done < <(grep -ohE '\b(weft|WEFT)_\w+' "${pages[@]}" | sort -u)
}

settings() {
    local name
    for name in $(weft-info --config --json | jq -r .setting); do
        echo "$name"
        grep -qE "^\| [^|]*\`$name\`" "$SRCDIR/docs/settings.md"
    done
}

example() {
    "${card[@]}" "$BUILDDIR/examples/$1" | grep -F "$2"
}

# pair PREFIX...: runs both sides of the tutorial's program under PREFIX, and side 1 also under $FAR.
pair() {
    rm -f "$scratch/back"
    mkfifo "$scratch/back"
    # shellcheck disable=SC2016 # the inner shell expands them
    "$@" bash -o pipefail -c 'timeout 60 "$0" 0 <"$1" | timeout 60 ${FAR-} "$0" 1 >"$1"' \
        "$BUILDDIR/examples/pair" "$scratch/back" 2>&1 | tee "$scratch/stdout"
    grep -x "received \"hello from 0\" over $transport" "$scratch/stdout"
    grep -x "received \"hello from 1\" over $transport" "$scratch/stdout"
    grep -x 'the column adds up to 500500' "$scratch/stdout"
    grep -x 'the region holds "written by 0"' "$scratch/stdout"
}

pair_on_one_host() {
    [ "$transport" != tcp ] || export WEFT_NET_DEVICES=lo
    pair "${card[@]}"
}

# two_hosts COMMAND...: in a new network namespace, joins another by a cable, which $FAR enters.
two_hosts() {
    local far
    unshare --net sleep 120 >/dev/null 2>&1 &
    far=$!
    # shellcheck disable=SC2064 # `far` is local
    trap "kill $far" EXIT
    while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.02; done
    export FAR="nsenter --net --target $far"
    ip link add name net0 up type veth peer name net0 netns $far
    ip address add 10.1.0.1/24 dev net0
    $FAR ip address add 10.1.0.2/24 dev net0
    $FAR ip link set net0 up
    until [[ $(ip link show net0 && $FAR ip link show net0) = *"state UP"*"state UP"* ]]; do
        sleep 0.02
    done
    "$@"
}

# Weft has to find for itself that shm does not reach the other side.
pair_on_two_hosts() {
    transport=tcp
    WEFT_TLS=shm,tcp pair timeout 120 "${isolate[@]}" \
        bash -ec "$(declare -f two_hosts); two_hosts \"\$@\"" two_hosts
}

# mlx5_example LINE: with LINE as the last that it prints.
mlx5_example() {
    WEFT_MLX5_ODP=on "${card[@]}" "$BUILDDIR/examples/mlx5" >"$scratch/stdout"
    cat "$scratch/stdout"
    grep -x 'cards that fetched the region: 1' "$scratch/stdout"
    grep -x 'request 100: RTS, 256 blocks' "$scratch/stdout"
    tail -n 1 "$scratch/stdout" | grep -E "$1"
}

check "the manual's C comes from the examples" excerpts
for tl in shm tcp; do
    check_on $tl "examples/tags runs" example tags 'received "hello" with tag 42'
done
for tl in shm tcp rc_verbs rc_mlx5 dc_mlx5 xrc; do
    check_on $tl "examples/pair runs as two processes" pair_on_one_host
done
PATH=$PATH:/usr/sbin
isolate=(unshare --net)
"${isolate[@]}" true 2>/dev/null || isolate+=(--map-root-user)
if "${isolate[@]}" ip link add name a type veth peer name b 2>/dev/null; then
    check "examples/pair runs on two hosts" pair_on_two_hosts
else
    skip "examples/pair runs on two hosts" "cannot make namespaces and veth pairs here"
fi
check_on rc_verbs "examples/events runs" example events 'mlx5_0 has drained'
check_on rc_mlx5 "examples/mlx5 runs" mlx5_example 'exports nothing|has 0 packets'
if has_newer "examples/mlx5 shares a counter" mlx5dv_devx_obj_export; then
    check_on rc_mlx5 "examples/mlx5 shares a counter" newer mlx5_example 'has 0 packets'
fi
check "the manual's links lead somewhere" links
check "every public call has a manual page" call_pages
check "the overview is a manual page" overview
check "the names in the manual are in the code" names
check "every setting is in the manual" settings
finish
