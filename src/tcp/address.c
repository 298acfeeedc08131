/* IP addresses, the packed address of an interface, and the greeting that proves knowing it. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>

#include "base/version.h"
#include "tcp/tcp.h"

/*
 * Version, count, port, network, secrets and the loopback address; then `count` addresses. A later
 * release may add more, which this one ignores.
 */
enum { FIXED_PART = 1 + 1 + 2 + 8 + sizeof(weft_tcp_secrets_t) + sizeof(weft_tcp_ip_t) };

_Static_assert(FIXED_PART + WEFT_TCP_IPS * sizeof(weft_tcp_ip_t) <= WEFT_TL_MAX_ADDRESS,
               "the longest address fits");

static const uint8_t magic[8] = {'w', 'e', 'f', 't', 't', 'c', 'p', WEFT_TCP_VERSION};

weft_tcp_ip_t weft_tcp_ip_of(const struct sockaddr *address)
{
    weft_tcp_ip_t ip = {.s6_addr = {[10] = 0xff, 0xff}};

    if (address->sa_family == AF_INET6)
        return ((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
    memcpy(&ip.s6_addr[12], &((const struct sockaddr_in *)(const void *)address)->sin_addr, 4);
    return ip;
}

socklen_t weft_tcp_sockaddr(const weft_tcp_ip_t *ip, uint16_t port, weft_tcp_sockaddr_t *address)
{
    if (IN6_IS_ADDR_V4MAPPED(ip)) {
        address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&address->v4.sin_addr, &ip->s6_addr[12], 4);
        return sizeof(address->v4);
    }
    address->v6 =
        (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = *ip};
    return sizeof(address->v6);
}

bool weft_tcp_ip_among(const weft_tcp_ip_t *ip, const weft_tcp_ip_t *ips, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (IN6_ARE_ADDR_EQUAL(ip, &ips[i]))
            return true;
    return false;
}

bool weft_tcp_ip_is_loopback(const weft_tcp_ip_t *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) ? ip->s6_addr[12] == 127 : IN6_IS_ADDR_LOOPBACK(ip);
}

const char *weft_tcp_ip_text(const weft_tcp_ip_t *ip, char text[INET6_ADDRSTRLEN])
{
    if (IN6_IS_ADDR_V4MAPPED(ip))
        inet_ntop(AF_INET, &ip->s6_addr[12], text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, ip, text, INET6_ADDRSTRLEN);
    return text;
}

void weft_tcp_place(const weft_tcp_ip_t *ip, uint16_t port, char place[WEFT_TCP_PLACE])
{
    char text[INET6_ADDRSTRLEN];

    snprintf(place, WEFT_TCP_PLACE, "%s port %u", weft_tcp_ip_text(ip, text), port);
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
    weft_pack_bytes(&at, device->ips, device->count * sizeof(device->ips[0]));
    iface->tl.address_length = at - iface->tl.address;
}

typedef enum nearness { SAME_SUBNET, ROUTED, USELESS } nearness_t;

static nearness_t nearness(const weft_tcp_device_t *device, const weft_tcp_ip_t *ip)
{
    nearness_t best = USELESS;

    /* Another host's address that is also ours, as a bridge's often is, leads back here. */
    if (weft_tcp_ip_among(ip, device->locals, device->local_count))
        return USELESS;
    for (uint32_t i = 0; i < device->count; i++) {
        uint8_t differs = 0;

        if (IN6_IS_ADDR_V4MAPPED(ip) != IN6_IS_ADDR_V4MAPPED(&device->ips[i]))
            continue;
        for (size_t byte = 0; byte < sizeof(*ip); byte++)
            differs |=
                (ip->s6_addr[byte] ^ device->ips[i].s6_addr[byte]) & device->masks[i].s6_addr[byte];
        if (!differs)
            return SAME_SUBNET;
        best = ROUTED;
    }
    return best;
}

static int route_to_other_host(const weft_tcp_iface_t *iface, const weft_tcp_ip_t *ips,
                               size_t count, weft_tcp_route_t *route)
{
    char text[INET6_ADDRSTRLEN];

    if (count == 0 || iface->device->count == 0)
        return weft_fail(-EHOSTUNREACH,
                         "the peer is on another host or network namespace, and %s has only "
                         "loopback (see WEFT_NET_DEVICES)",
                         count == 0 ? "it" : "this side");
    for (nearness_t wanted = SAME_SUBNET; wanted != USELESS; wanted++)
        for (size_t i = 0; i < count; i++)
            if (nearness(iface->device, &ips[i]) == wanted)
                route->ips[route->count++] = ips[i];
    if (route->count == 0)
        return weft_fail(-EHOSTUNREACH,
                         "each address of the peer, such as %s, is this host's too or of an IP "
                         "version that %s lacks (see WEFT_NET_DEVICES)",
                         weft_tcp_ip_text(&ips[0], text), iface->tl.device->name);
    return 0;
}

int weft_tcp_route(const weft_tcp_iface_t *iface, const void *address, size_t length,
                   weft_tcp_route_t *route)
{
    const uint8_t *at = address;
    weft_tcp_ip_t ips[WEFT_TCP_IPS];
    uint64_t network;
    size_t count;
    int error = weft_version_check(at, length, WEFT_TCP_VERSION);

    if (error)
        return error;
    if (length < FIXED_PART || at[1] > WEFT_TCP_IPS || length < FIXED_PART + at[1] * sizeof(ips[0]))
        return weft_fail(-EINVAL, "the peer's tcp address is damaged");
    at++;
    count = weft_unpack(&at, 1);
    route->port = weft_unpack(&at, 2);
    network = weft_unpack(&at, 8);
    weft_unpack_bytes(&at, &route->secrets, sizeof(route->secrets));
    weft_unpack_bytes(&at, &route->ips[0], sizeof(route->ips[0]));
    weft_unpack_bytes(&at, ips, count * sizeof(ips[0]));
    if (!weft_tcp_ip_is_loopback(&route->ips[0]))
        return weft_fail(-EINVAL, "the peer's tcp address is damaged");
    route->count = network == weft_host(iface->env)->network;
    return route->count ? 0 : route_to_other_host(iface, ips, count, route);
}

/* A socket that has sent nothing yet takes so few bytes whole. */
bool weft_tcp_greeting_send(int fd, const uint8_t *secret, uint64_t tick)
{
    uint8_t greeting[WEFT_TCP_GREETING], *at = greeting;

    weft_pack_bytes(&at, magic, sizeof(magic));
    weft_pack(&at, tick, 8);
    weft_pack_bytes(&at, secret, WEFT_TCP_SECRET);
    return send(fd, greeting, sizeof(greeting), MSG_NOSIGNAL) == sizeof(greeting);
}

bool weft_tcp_greeting_valid(const uint8_t *greeting, const uint8_t *secret, uint64_t *tick)
{
    const uint8_t *at = greeting + sizeof(magic);
    uint8_t differs = 0;

    *tick = weft_unpack(&at, 8);
    /* The time taken does not tell how much of the secret was right. */
    for (size_t i = 0; i < WEFT_TCP_SECRET; i++)
        differs |= at[i] ^ secret[i];
    return !differs && memcmp(greeting, magic, sizeof(magic)) == 0;
}
