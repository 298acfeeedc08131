# shellcheck shell=bash
# Two hosts for a script, which are network namespaces joined by virtual cables.
# shellcheck source=test/cli/runs.sh
declare -F check_on >/dev/null || . "$SRCDIR/test/cli/runs.sh"

# start_apart NAME [ARGUMENT]...: starts the script again in a namespace of its own, which vanishes
# with it. That is the near host.
start_apart() {
    local isolate=(unshare --net)
    [ -z "${STARTED_APART-}" ] || return 0
    export PATH=$PATH:/usr/sbin
    "${isolate[@]}" true 2>/dev/null || isolate+=(--map-root-user)
    if "${isolate[@]}" ip link add name a type veth peer name b 2>/dev/null; then
        STARTED_APART=1 "${isolate[@]}" bash "$0" "${@:2}"
        exit
    fi
    skip "$1" "cannot make namespaces and veth pairs here"
    finish
    exit
}

is_apart() {
    [ "$(readlink "/proc/$1/ns/net")" != "$(readlink /proc/$$/ns/net)" ]
}

# cable NAME [NEAR FAR]...: joins the hosts, and gives its two ends each pair of addresses.
cable() {
    local name=$1
    shift
    ip link add name "$name" type veth peer name "$name" netns "$far_host"
    ip link set "$name" up
    "${far[@]}" ip link set "$name" up
    while [ $# != 0 ]; do
        add_address "$name" "$1"
        add_address "$name" "$2" "${far[@]}"
        shift 2
    done
    eventually is_running "$name"
    eventually is_running "$name" "${far[@]}"
}

# add_address NAME ADDRESS [PREFIX]...
add_address() {
    local flags=()
    [[ $2 != *:* ]] || flags=(nodad)
    "${@:3}" ip address add "$2" dev "$1" "${flags[@]}"
}

is_running() {
    [[ $("${@:2}" ip link show "$1") = *"state UP"* ]]
}

# Makes a new far host, on which "${far[@]}" COMMAND runs, and clears the near one.
two_hosts() {
    local name
    end_jobs_on_exit
    for name in $(ip -json link | jq -r '.[].ifname | select(. != "lo")'); do
        ip link delete "$name" 2>/dev/null || :
    done
    unshare --net sleep 3600 &
    far_host=$!
    far=(nsenter --net --target "$far_host")
    eventually is_apart $far_host
    ip address flush dev lo scope global
    ip link set lo up
    "${far[@]}" ip link set lo up
}
