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

check "the example carries messages" sound
check "a file that is no library" not_a_library
check "one that exports nothing" flawed 's/^const weft_tl_component_t/static &/' 'does not export'
check "one for a later Weft" flawed 's/= WEFT_TL_ABI/= 99/' 'interface version 99.*rebuild it'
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
check "a long address" flawed 's/ADDRESS_LENGTH = 9/ADDRESS_LENGTH = 300/' 'WEFT_TL_MAX_ADDRESS'
finish
