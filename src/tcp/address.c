/* The packed address of an interface, the route to one, and the handshake message that proves
 * knowing it. */
#include <errno.h>
#include <stdio.h>

#include "base/version.h"
#include "tcp/tcp.h"

/*
 * Version, count, port, network, secrets and the loopback address; then `count` packed addresses.
 */
enum { FIXED_PART = 1 + 1 + 2 + 8 + sizeof(weft_tcp_secrets_t) + sizeof(weft_ip_t) };

_Static_assert(FIXED_PART + WEFT_TCP_PACKED <= WEFT_TL_MAX_ADDRESS, "the longest address fits");

static const uint8_t magic[8] = {'w', 'e', 'f', 't', 't', 'c', 'p', WEFT_TCP_VERSION};

void weft_tcp_place(const weft_ip_t *ip, uint16_t port, char place[WEFT_TCP_PLACE])
{
    char text[INET6_ADDRSTRLEN];

    snprintf(place, WEFT_TCP_PLACE, "%s port %u", weft_ip_text(ip, text), port);
}

void weft_tcp_address_pack(weft_tcp_iface_t *iface)
{
    const weft_tcp_device_t *device = iface->device;
    uint8_t *at = iface->tl.address;

    weft_pack(&at, WEFT_TCP_VERSION, 1);
    weft_pack(&at, device->count, 1);
    weft_pack(&at, iface->port, 2);
    weft_pack(&at, weft_host(iface->env)->network, 8);
    weft_pack_bytes(&at, &iface->secrets, sizeof(iface->secrets));
    weft_pack_bytes(&at, &device->loopback, sizeof(device->loopback));
    weft_pack_bytes(&at, device->packed, device->packed_length);
    iface->tl.address_length = at - iface->tl.address;
}

/* An address that this host has too leads back here, where the peer may be after all. */
typedef enum nearness { SAME_SUBNET, ROUTED, OWN } nearness_t;

static bool on_subnet(const weft_ip_local_t *local, const weft_ip_t *ip)
{
    uint8_t differs = IN6_IS_ADDR_V4MAPPED(ip) != IN6_IS_ADDR_V4MAPPED(&local->ip);

    for (size_t i = 0; i < sizeof(*ip); i++)
        differs |= (ip->s6_addr[i] ^ local->ip.s6_addr[i]) & local->mask.s6_addr[i];
    return !differs;
}

/* Hosts number their guests' networks alike without being joined by them. */
static nearness_t nearness(const weft_tcp_device_t *device, const weft_ip_t *ip)
{
    for (size_t i = 0; i < device->locals.count; i++)
        if (IN6_ARE_ADDR_EQUAL(ip, &device->locals.all[i].ip))
            return OWN;
    for (uint32_t i = 0; i < device->count; i++)
        if (device->offered[i]->standing != WEFT_IP_DOUBTFUL && on_subnet(device->offered[i], ip))
            return SAME_SUBNET;
    return ROUTED;
}

static void add_paths(const weft_tcp_device_t *device, const weft_ip_t *ip, nearness_t near,
                      weft_tcp_route_t *route)
{
    route->paths[route->count++] = (weft_tcp_path_t){*ip, NULL};
    for (uint32_t i = 0; i < device->count && near == ROUTED; i++) {
        if (weft_ip_local_serves(device->offered[i], ip)) {
            route->paths[route->count++] = (weft_tcp_path_t){*ip, &device->offered[i]->ip};
            return;
        }
    }
}

/*
 * The number of a network namespace is only a hint. Clones of a host share it, and two processes
 * of one host differ in it if only one can read /proc. The handshake tells who is where.
 */
static int find_paths(const weft_tcp_device_t *device, const weft_ip_t *ips, size_t count,
                      bool seems_here, weft_tcp_route_t *route)
{
    nearness_t near[WEFT_TCP_IPS];

    if (device->count == 0 || count == 0)
        return seems_here
                   ? 0
                   : weft_fail(-EHOSTUNREACH,
                               "the peer is on another host or network namespace, and %s has only "
                               "loopback (see WEFT_NET_DEVICES)",
                               count == 0 ? "it" : "this side");
    for (size_t i = 0; i < count; i++)
        near[i] = nearness(device, &ips[i]);
    for (nearness_t wanted = SAME_SUBNET; wanted <= (seems_here ? ROUTED : OWN); wanted++)
        for (size_t i = 0; i < count; i++)
            if (near[i] == wanted)
                add_paths(device, &ips[i], wanted, route);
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
    weft_ip_t ips[WEFT_TCP_IPS], loopback, last = weft_ip_zero;
    bool seems_here;
    size_t count;
    int error = weft_version_check(at, length, WEFT_TCP_VERSION);

    if (error)
        return error;
    if (length < FIXED_PART || at[1] > WEFT_TCP_IPS)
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
    route->paths[0] = (weft_tcp_path_t){loopback, NULL};
    route->count = seems_here;
    return find_paths(iface->device, ips, count, seems_here, route);
}

/* A socket that has sent nothing yet takes so few bytes whole. */
bool weft_tcp_handshake_send(int fd, const uint8_t *secret, weft_tcp_terms_t terms)
{
    uint8_t handshake[WEFT_TCP_HANDSHAKE], *at = handshake;

    weft_pack_bytes(&at, magic, sizeof(magic));
    weft_pack(&at, terms.tick, 8);
    weft_pack(&at, terms.link, 8);
    weft_pack_bytes(&at, secret, WEFT_TCP_SECRET);
    return send(fd, handshake, sizeof(handshake), MSG_NOSIGNAL) == sizeof(handshake);
}

bool weft_tcp_handshake_valid(const uint8_t *handshake, const uint8_t *secret,
                              weft_tcp_terms_t *terms)
{
    const uint8_t *at = handshake + sizeof(magic);
    uint8_t differs = 0;

    terms->tick = weft_unpack(&at, 8);
    terms->link = weft_unpack(&at, 8);
    /* The time taken does not tell how much of the secret was right. */
    for (size_t i = 0; i < WEFT_TCP_SECRET; i++)
        differs |= at[i] ^ secret[i];
    return !differs && memcmp(handshake, magic, sizeof(magic)) == 0;
}
