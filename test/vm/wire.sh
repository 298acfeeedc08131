#!/bin/bash
# Inside the guest: `up` makes the devices rxe_a and rxe_b, on the interfaces end_a and end_b, with the
# addresses 198.51.100.1 and .2. Those are cabled to port_a and port_b of a switch. `down` removes all.
set -e
if ! grep -qw weft_guest=1 /proc/cmdline; then
    echo "This changes the network, so it runs only in the guest of contrib/vm/run." >&2
    exit 2
fi

if [ "$1" = down ]; then
    for device in /sys/class/infiniband/rxe_?; do
        [ ! -e "$device" ] || rdma link delete "${device##*/}"
    done
    exec ip -batch <(printf 'link delete %s\n' end_a end_b switch)
fi

# Soft-RoCE works only in the first network namespace, where both addresses are local. These rules
# come before the local routes, and so make the devices' packets cross the switch.
if ! ip rule | grep -q end_a; then
    ip -batch - <<END
rule add pref 100 lookup local
rule delete pref 0
rule add pref 1 oif end_a to 198.51.100.2 lookup 1
rule add pref 2 oif end_b to 198.51.100.1 lookup 2
END
    echo 1 | tee /proc/sys/net/ipv4/conf/all/{accept_local,arp_ignore} >/dev/null
fi
ip link add switch up type bridge
for side in a:1:2 b:2:1; do
    IFS=: read -r name own other <<<"$side"
    ip -batch - <<END
link add end_$name type veth peer name port_$name
address add 198.51.100.$own/24 dev end_$name
link set port_$name master switch up
link set end_$name up
route add 198.51.100.$other dev end_$name table $own
END
    rdma link add "rxe_$name" type rxe netdev "end_$name"
done
