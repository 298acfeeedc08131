/* IP addresses: their forms and their packing. */
#include "ip/ip.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

const weft_ip_t weft_ip_zero = {.s6_addr = {[10] = 0xff, 0xff}};

weft_ip_t weft_ip_of(const struct sockaddr *address)
{
    weft_ip_t ip = weft_ip_zero;

    if (address->sa_family == AF_INET6)
        return ((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
    memcpy(&ip.s6_addr[12], &((const struct sockaddr_in *)(const void *)address)->sin_addr, 4);
    return ip;
}

socklen_t weft_ip_sockaddr(const weft_ip_t *ip, uint16_t port, weft_ip_sockaddr_t *address)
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

bool weft_ip_is_loopback(const weft_ip_t *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) ? ip->s6_addr[12] == 127 : IN6_IS_ADDR_LOOPBACK(ip);
}

const char *weft_ip_text(const weft_ip_t *ip, char text[INET6_ADDRSTRLEN])
{
    if (IN6_IS_ADDR_V4MAPPED(ip))
        inet_ntop(AF_INET, &ip->s6_addr[12], text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, ip, text, INET6_ADDRSTRLEN);
    return text;
}

void weft_ip_place(const weft_ip_t *ip, uint16_t port, char place[WEFT_IP_PLACE])
{
    char text[INET6_ADDRSTRLEN];

    snprintf(place, WEFT_IP_PLACE, "%s port %u", weft_ip_text(ip, text), port);
}

socklen_t weft_ip_local_socket(uint64_t number, struct sockaddr_un *address)
{
    int length;

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
                      "weft-%016" PRIx64 "-name", number);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool weft_ip_same_secret(const uint8_t *a, const uint8_t *b, size_t length)
{
    uint8_t differs = 0;

    for (size_t i = 0; i < length; i++)
        differs |= a[i] ^ b[i];
    return !differs;
}

bool weft_ip_pack(uint8_t **at, const uint8_t *end, weft_ip_t *last, const weft_ip_t *ip)
{
    uint8_t packed[2 + sizeof(*ip)] = {0};
    size_t length = 2;

    for (size_t i = 0; i < sizeof(*ip); i++) {
        if (ip->s6_addr[i] != last->s6_addr[i]) {
            packed[i / 8] |= 1U << i % 8;
            packed[length++] = ip->s6_addr[i];
        }
    }
    if (length > (size_t)(end - *at))
        return false;
    memcpy(*at, packed, length);
    *at += length;
    *last = *ip;
    return true;
}

bool weft_ip_unpack(const uint8_t **at, const uint8_t *end, weft_ip_t *last)
{
    const uint8_t *mask = *at;

    if (end - mask < 2 || end - mask < 2 + __builtin_popcount(mask[0] | mask[1] << 8))
        return false;
    *at += 2;
    for (size_t i = 0; i < sizeof(*last); i++)
        if (mask[i / 8] & 1U << i % 8)
            last->s6_addr[i] = *(*at)++;
    return true;
}
