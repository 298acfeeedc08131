# shellcheck shell=bash
# For scripts whose programs meet at a TCP port.

# port_in_use PORT STATE: as /proc/net/tcp shows them. An empty state stands for any.
port_in_use() {
    grep -qs ":$(printf %04X "$1") [0-9A-F]*:[0-9A-F]* $2" /proc/net/tcp /proc/net/tcp6
}

free_port() {
    local port
    until port=$((20000 + RANDOM % 10000)) && ! port_in_use $port ''; do :; done
    echo $port
}

# await_listener PORT PID: fails if that process ends first.
await_listener() {
    until port_in_use "$1" 0A; do
        kill -0 "$2" || return
        sleep 0.01
    done
}
