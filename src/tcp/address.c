/* The packed address of an interface, the route to one, and the handshake message that proves
 * knowing it. */
#include <errno.h>

#include "base/version.h"
#include "tcp/tcp.h"

/*
 * Version, count, port, network, secrets and the loopback address; then `count` packed addresses.
 */
enum { FIXED_PART = 1 + 1 + 2 + 8 + sizeof(weft_tcp_secrets_t) + sizeof(weft_ip_t) };

_Static_assert(FIXED_PART + WEFT_TCP_PACKED <= WEFT_TL_MAX_ADDRESS, "the longest address fits");

static const uint8_t magic[8] = {'w', 'e', 'f', 't', 't', 'c', 'p', WEFT_TCP_VERSION};

void weft_tcp_address_pack(weft_tcp_iface_t *iface)
{
    const weft_tcp_device_t *device = iface->device;
    uint8_t *at = iface->tl.address;

    weft_pack(&at, WEFT_TCP_VERSION, 1);
    weft_pack(&at, device->offer.count, 1);
    weft_pack(&at, weft_door_port(&iface->door), 2);
    weft_pack(&at, weft_host(iface->env)->network, 8);
    weft_pack_bytes(&at, &iface->secrets, sizeof(iface->secrets));
    weft_pack_bytes(&at, &device->loopback, sizeof(device->loopback));
    weft_pack_bytes(&at, device->packed, device->packed_length);
    iface->tl.address_length = at - iface->tl.address;
}

/*
 * The number of a network namespace is only a hint. Clones of a host share it, and two processes
 * of one host differ in it if only one can read /proc. The handshake tells who is where.
 */
static int find_paths(const weft_tcp_device_t *device, const weft_ip_t *ips, size_t count,
                      bool seems_here, weft_tcp_route_t *route)
{
    if (device->offer.count == 0 || count == 0)
        return seems_here
                   ? 0
                   : weft_fail(-EHOSTUNREACH,
                               "the peer is on another host or network namespace, and %s has only "
                               "loopback (see WEFT_NET_DEVICES)",
                               count == 0 ? "it" : "this side");
    route->count +=
        weft_ip_offer_paths(&device->offer, ips, count, !seems_here, route->paths + route->count);
    return 0;
}

static int damaged(void)
{
    return weft_fail(-EINVAL, "the peer's tcp address is damaged");
}

int weft_tcp_route(const weft_tcp_iface_t *iface, const void *address, size_t length,
                   weft_tcp_route_t *route)
{
    const uint8_t *at = address, *end = at + length;
    weft_ip_t ips[WEFT_MAX_IPS], loopback, last = weft_ip_zero;
    bool seems_here;
    size_t count;
    int error = weft_version_check(at, length, WEFT_TCP_VERSION);

    if (error)
        return error;
    if (length < FIXED_PART || at[1] > WEFT_MAX_IPS)
        return damaged();
    at++;
    count = weft_unpack(&at, 1);
    route->port = weft_unpack(&at, 2);
    seems_here = weft_unpack(&at, 8) == weft_host(iface->env)->network;
    weft_unpack_bytes(&at, &route->secrets, sizeof(route->secrets));
    weft_unpack_bytes(&at, &loopback, sizeof(loopback));
    for (size_t i = 0; i < count; i++) {
        if (!weft_ip_unpack(&at, end, &last))
            return damaged();
        ips[i] = last;
    }
    if (at != end || !weft_ip_is_loopback(&loopback))
        return damaged();
    route->paths[0] = (weft_ip_path_t){.ip = loopback};
    route->count = seems_here;
    route->way_count =
        weft_ip_offer_pairs(&iface->device->offer, ips, count, route->ways, WEFT_TCP_WAYS);
    return find_paths(iface->device, ips, count, seems_here, route);
}

size_t weft_tcp_ways(weft_tl_iface_t *tl, const void *address, size_t length, const char **names,
                     size_t most)
{
    weft_tcp_route_t route;
    size_t count = 0;

    if (weft_tcp_route(weft_tcp_iface(tl), address, length, &route) || route.way_count < 2)
        return 0;
    for (; count < route.way_count && count < most; count++)
        names[count] = route.ways[count].interface;
    return count;
}

void weft_tcp_handshake_pack(uint8_t *handshake, const uint8_t *secret, weft_tcp_terms_t terms)
{
    weft_pack_bytes(&handshake, magic, sizeof(magic));
    weft_pack(&handshake, terms.tick, 8);
    weft_pack(&handshake, terms.link, 8);
    weft_pack_bytes(&handshake, secret, WEFT_TCP_SECRET);
}

bool weft_tcp_handshake_valid(const uint8_t *handshake, const uint8_t *secret,
                              weft_tcp_terms_t *terms)
{
    const uint8_t *at = handshake + sizeof(magic);

    terms->tick = weft_unpack(&at, 8);
    terms->link = weft_unpack(&at, 8);
    return weft_ip_same_secret(at, secret, WEFT_TCP_SECRET) &&
           memcmp(handshake, magic, sizeof(magic)) == 0;
}
