# shellcheck shell=bash
# What the shell tests share: TAP output, and a scratch folder in $scratch.

tap_count=0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# check NAME COMMAND...: passes if COMMAND does. It runs in a subshell under `set -e`.
check() {
    local name=$1 status
    shift
    (set -e -o pipefail; "$@") >"$scratch/tap.out" 2>&1
    status=$?
    tap_count=$((tap_count + 1))
    if [ $status = 0 ]; then
        echo "ok $tap_count - $name"
    else
        echo "not ok $tap_count - $name"
        sed 's/^/# /' "$scratch/tap.out"
    fi
}

# skip NAME REASON
skip() {
    tap_count=$((tap_count + 1))
    echo "ok $tap_count - $1 # SKIP $2"
}

# fails COMMAND...: the negation that `set -e` notices, which `! COMMAND` is not.
fails() {
    if "$@"; then
        echo "expected a failure: $*"
        return 1
    fi
}

# The last line of every test script.
finish() {
    echo "1..$tap_count"
}
