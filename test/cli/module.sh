#!/bin/bash
# A module with a flaw is refused by name, and the other transports go on.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

export WEFT_MODULE_PATH=$scratch

# build EDIT: the example component, changed by that sed script.
build() {
    sed "$1" "$SRCDIR/examples/component/example.c" |
        cc -w -shared -fPIC -I"$SRCDIR/include" -x c - -o "$scratch/weft_tl_example.so"
}

# sends_over TRANSPORT
sends_over() {
    transport=$1 card=(timeout 120)
    WEFT_TLS=example,shm verifies am_lat 8 10 2>"$scratch/said"
}

sound() {
    build ''
    transport=example card=(timeout 120)
    WEFT_TLS=example verifies am_lat 8 10
}

# flawed EDIT PATTERN
flawed() {
    build "$1"
    sends_over shm
    grep -E "example.*$2" "$scratch/said"
}

not_a_library() {
    echo text >"$scratch/weft_tl_example.so"
    sends_over shm
    grep 'example.*its module does not load' "$scratch/said"
}

# setting NAME: its value and source, as weft-info shows them, with nothing to warn of.
setting() {
    { weft-info --config --json 2>"$scratch/said" || true; } |
        jq -r "select(.setting == \"$1\") | .value + \" \" + .source"
    cat "$scratch/said"
}

own_setting() {
    build ''
    [ "$(WEFT_TLS=shm setting WEFT_EXAMPLE_DEPTH)" = "64 default" ]
    [ "$(WEFT_TLS=shm WEFT_EXAMPLE_DEPTH=2 setting WEFT_EXAMPLE_DEPTH)" = "2 environment" ]
    transport=example card=(timeout 120)
    WEFT_TLS=example WEFT_EXAMPLE_DEPTH=1 verifies am_bw 8 100
}

bad_value() {
    build ''
    printf 'WEFT_TLS=shm\nWEFT_EXAMPLE_DEPTH=65\n' >"$scratch/conf"
    WEFT_CONFIG_FILE=$scratch/conf setting WEFT_TLS |
        grep "conf:2: WEFT_EXAMPLE_DEPTH=65 (from the file): expected a whole number from 1 to 64"
}

mistyped() {
    build ''
    WEFT_TLS=shm WEFT_EXAMPLE_DEPT=2 setting WEFT_TLS | grep 'the nearest is WEFT_EXAMPLE_DEPTH'
}

# The example announces its loading.
left_unloaded() {
    # shellcheck disable=SC2016 # sed's last line
    build '$ a __attribute__((constructor)) static void say(void) { puts("loaded"); }'
    [ "$(WEFT_TLS=shm WEFT_SHM_RING=64k weft-info | grep -c '^loaded')" = 0 ]
    WEFT_TLS=shm weft-info --config | grep '^loaded'
}

# Files that are no libraries hide Weft's own modules.
owner_missing() {
    mkdir "$scratch/broken"
    touch "$scratch"/broken/weft_tl_{rc_mlx5,rc_verbs,dc_mlx5,xrc}.so
    export WEFT_MODULE_PATH=$scratch/broken WEFT_TLS=shm WEFT_IB_SL=1
    [ -z "$(setting WEFT_IB_SL)" ]
    WEFT_LOG_LEVEL=info setting WEFT_IB_SL | grep 'WEFT_IB_SL is ignored, as rc_mlx5 is not available'
}

check "the example carries messages" sound
check "its setting is listed and takes effect" own_setting
check "a bad value names its line, though the module is excluded" bad_value
check "a mistyped name gets the module's as the nearest" mistyped
check "an excluded module is loaded only to list its settings" left_unloaded
check "the settings of a missing module of Weft's own are forgiven" owner_missing
check "a setting with a bad default" flawed 's/DEPTH", "64"/DEPTH", "65"/' 'default of its setting'
check "a file that is no library" not_a_library
check "one that exports nothing" flawed 's/^const weft_tl_component_t/static &/' 'does not export'
check "one for a later Weft" flawed 's/= WEFT_TL_ABI/= 99/' 'interface version 99.*rebuild it'
check "one for Weft 0.1" flawed 's/= WEFT_TL_ABI/= 1/' 'interface version 1, and this library has 2'
check "one of another name" flawed 's/name = "example"/name = "other"/' 'not describe a whole'
check "operations without their size" flawed '/\.size = sizeof(ops)/d; s/calloc(1, sizeof(\*iface))/({ static iface_t one; \&one; })/' 'lack their .size.'
check "a missing operation" flawed '/\.arm = /d' 'lacks one of the operations'
check "a capability without its operations" \
    flawed 's/device->max_inline =/device->caps = WEFT_CAP_RMA, &/' 'WEFT_CAP_RMA needs'
check "zero copy without its operation" \
    flawed 's/device->max_inline =/device->caps = WEFT_CAP_ZCOPY, &/' 'WEFT_CAP_ZCOPY needs'
check "atomics without their operation" flawed 's/device->max_inline =/device->atomics = 1, &/' 'lacks .atomic.'
check "an interface without its worker" flawed 's/\.worker = worker, //' 'lacks its .worker.'
check "short segments" flawed 's/MAX_SEGMENT = 8192/MAX_SEGMENT = 512/' 'WEFT_TL_MIN_SEGMENT'
check "long segments" flawed 's/MAX_SEGMENT = 8192/MAX_SEGMENT = 2 << 20/' 'WEFT_TL_MAX_SEGMENT'
check "a long address" flawed 's/ADDRESS_LENGTH = 9/ADDRESS_LENGTH = 300/' 'WEFT_TL_MAX_ADDRESS'
finish
