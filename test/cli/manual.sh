#!/bin/bash
# The manual: its examples run, its links lead somewhere, and every call and setting is in it.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

pages=("$SRCDIR/README.md" "$SRCDIR"/docs/*.md)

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
check_on rc_verbs "examples/events runs" example events 'mlx5_0 has drained'
check_on rc_mlx5 "examples/mlx5 runs" mlx5_example 'exports nothing|has 0 packets'
if has_newer "examples/mlx5 shares a counter" mlx5dv_devx_obj_export; then
    check_on rc_mlx5 "examples/mlx5 shares a counter" newer mlx5_example 'has 0 packets'
fi
check "the manual's links lead somewhere" links
check "every public call has a manual page" call_pages
check "every setting is in the manual" settings
finish
