#!/bin/bash
# weft-info describes the transports and settings, and the example runs.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

# info FILTER [ARGUMENT]...
info() {
    timeout 120 weft-info --json "${@:2}" | holds "$1"
}

# shows PATTERN [ARGUMENT]...
shows() {
    timeout 120 weft-info "${@:2}" | tee "$scratch/shown"
    grep -qE -- "$1" "$scratch/shown"
}

usable='map(select(.usable).transport) | unique'

check "the transports are listed best first" info \
    '[.[].transport] | [index("self", "shm", "rc_mlx5", "rc_verbs", "tcp")] | all and . == sort'
check "every transport says why it is used or not" info 'length >= 5 and all(.why | length > 0)'
check "a usable transport has limits and capabilities" info \
    '.[] | select(.transport == "shm") | .max_segment >= 4096 and .capabilities == ["processes", "rma"]'
check "the table has a row for each transport" shows '^shm .* yes +[0-9]+ +[0-9]+ +processes'
WEFT_TLS=self check "--why says what excluded a transport" shows 'not used: WEFT_TLS excl' --why
WEFT_TLS=' SHM , Self ' check "WEFT_TLS ignores case and spaces" info "$usable"' == ["self", "shm"]'
WEFT_TLS=^shm,rc check "WEFT_TLS excludes with ^" info "$usable"' == ["self", "tcp"]'
WEFT_TLS=shn check "an unknown transport is refused with the choices" \
    refused 1 'shn.*shm.*Available: self' weft-info
WEFT_TLS=^self,shm,tcp,rc check "a choice that leaves nothing is refused" \
    refused 1 'leaves no usable transport.*Available: self' weft-info
WEFT_NET_DEVICES=no_such0 check "an unknown device is refused" refused 1 'no_such0' weft-info
WEFT_PEER_TIMEOUT=soon check "a bad value is refused" refused 1 'WEFT_PEER_TIMEOUT.*soon' weft-info

on_card() {
    "${card[@]}" weft-info --json | holds "map(select(.usable)) | length == 1 and
        (.[0] | .transport == \"$transport\" and .device == \"mlx5_0:1\" and .max_inline > 0)"
}
for tl in rc_verbs rc_mlx5 dc_mlx5 xrc; do
    check_on $tl "it is usable on the modelled card" on_card
done

WEFT_PEER_TIMEOUT=7s check "--config gives each setting's value and source" info \
    'INDEX(.setting) | (.WEFT_PEER_TIMEOUT | .value == "7s" and .source == "environment") and
     .WEFT_TLS.source == "default" and all(.help | length > 0)' --config
round_trip() {
    local values='map(select(.setting != "WEFT_CONFIG_FILE") | [.setting, .value])' odd="it's a #\$\"x"
    WEFT_TLS='self, shm' WEFT_XRC_FILE=$odd weft-info --config >"$scratch/saved"
    grep -x "WEFT_TLS='self, shm'  # environment" "$scratch/saved"
    WEFT_CONFIG_FILE=$scratch/saved weft-info --config --json 2>"$scratch/err" | jq -s "$values" |
        diff - <(WEFT_TLS='self, shm' WEFT_XRC_FILE=$odd weft-info --config --json | jq -s "$values")
    [ ! -s "$scratch/err" ]
}
check "--config prints a file that gives the same settings" round_trip
stored() {
    WEFT_CONFIG_FILE=$1 weft-info --config --json 2>"$scratch/err" |
        jq -r 'select(.source == "file") | "\(.setting)=\(.value)"' | sort |
        diff - <(grep -v '^#' "$1" | sort)
    [ ! -s "$scratch/err" ]
}
check "a settings file of release 0.1 is read whole" stored "$SRCDIR/test/cli/weft-0.1.conf"
check "--config and --why combine" info 'any(.setting) and any(.transport)' --config --why
WEFT_LOG_LEVEL=error WEFT_MODULE_PATH=$'"\\\t\xc3\xa9\xff\xed\xa0\x80' \
    check "JSON carries any bytes of a value" info \
    'INDEX(.setting).WEFT_MODULE_PATH.value == "\"\\\t\u00e9\ufffd\ufffd\ufffd\ufffd"' --config
check "--version prints it" shows '^Weft [0-9]+\.[0-9]+\.[0-9]+$' --version
check "--help names the options" shows '--why.*--config.*--json' --help
check "an unknown argument is named" refused 2 "unknown argument '--who'" weft-info --who
check "a full disk is an error" refused 1 'cannot write' sh -c 'weft-info >/dev/full'

lanes() {
    WEFT_MAX_LANES=$1 softmlx5 --cards 3 weft-info --why --json |
        holds "[.[].lanes[]? | .device + \" \" + .state] == $2"
    WEFT_MAX_LANES=$1 softmlx5 --cards 3 weft-info --why | grep 'lane mlx5_0:1: ordered'
}
check_on rc_verbs "--why shows the lanes, up to WEFT_MAX_LANES" lanes 2 \
    '["mlx5_0:1 ordered", "mlx5_1:1 striping", "mlx5_2:1 unused"]'

hello() {
    "${card[@]}" "$BUILDDIR/examples/hello" | grep -x "received \"hello\" over $transport"
}
for tl in shm tcp rc_verbs rc_mlx5 dc_mlx5 xrc; do
    check_on $tl "the example delivers its greeting" hello
done

finish
