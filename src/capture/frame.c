/* Reads and writes the Ethernet, IPv4 and UDP headers of a frame. */
#include "capture/frame.h"

#include <linux/if_ether.h>
#include <netinet/ip.h>

enum { MAX_TAGS = 2, TYPE_SIZE = 2 };

static weft_verdict_t parse_ip(const uint8_t *ip, uint32_t length, uint32_t max_payload,
                               weft_packet_t *packet)
{
    uint32_t header, total, datagram;

    if (length < WEFT_IP_SIZE)
        return WEFT_FRAME_TRUNCATED;
    if (ip[0] >> 4 != IPVERSION || ip[9] != IPPROTO_UDP)
        return WEFT_FRAME_NOT_UDP;
    if (weft_load16(ip + 6) & (IP_MF | IP_OFFMASK))
        return WEFT_FRAME_FRAGMENT;
    header = (ip[0] & 0xfU) * 4;
    total = weft_load16(ip + 2);
    if (header < WEFT_IP_SIZE || total < header + WEFT_UDP_SIZE)
        return WEFT_FRAME_FALSE_LENGTH;
    if (total > length)
        return WEFT_FRAME_TRUNCATED;
    /* As in the kernel, a datagram may end before its IP packet, and that before its frame. */
    datagram = weft_load16(ip + header + 4);
    if (datagram < WEFT_UDP_SIZE || datagram > total - header)
        return WEFT_FRAME_FALSE_LENGTH;
    if (datagram - WEFT_UDP_SIZE > max_payload)
        return WEFT_FRAME_TOO_LONG;
    packet->payload = ip + header + WEFT_UDP_SIZE;
    packet->length = datagram - WEFT_UDP_SIZE;
    weft_take_addresses(ip, ip + header, packet);
    return WEFT_FRAME_GOOD;
}

weft_verdict_t weft_frame_parse(const uint8_t *frame, uint32_t length, uint32_t max_payload,
                                weft_packet_t *packet)
{
    uint32_t start = WEFT_ETHERNET_SIZE;

    for (int tags = 0; tags <= MAX_TAGS; tags++, start += WEFT_VLAN_SIZE) {
        uint16_t type;

        if (length < start)
            return WEFT_FRAME_TRUNCATED;
        type = weft_load16(frame + start - TYPE_SIZE);
        if (type == ETH_P_IP) {
            packet->frame = frame;
            packet->frame_length = length;
            return parse_ip(frame + start, length - start, max_payload, packet);
        }
        if (type != ETH_P_8021Q && type != ETH_P_8021AD)
            break;
    }
    return WEFT_FRAME_NOT_UDP;
}

static uint8_t *put(uint8_t *at, const void *bytes, size_t size)
{
    memcpy(at, bytes, size);
    return at + size;
}

static uint8_t *put16(uint8_t *at, uint32_t value)
{
    uint16_t swapped = htobe16((uint16_t)value);

    return put(at, &swapped, sizeof(swapped));
}

static uint8_t *put_ip(uint8_t *at, const weft_route_t *route, uint32_t total)
{
    const uint32_t start = 0x4500, lifetime = (uint32_t)route->ttl << 8 | IPPROTO_UDP;
    uint32_t from = be32toh(route->source.sin_addr.s_addr);
    uint32_t to = be32toh(route->destination.sin_addr.s_addr);
    uint32_t sum = start + total + IP_DF + lifetime + (from >> 16) + (from & 0xffff) + (to >> 16) +
                   (to & 0xffff);

    sum = (sum & 0xffff) + (sum >> 16);
    at = put16(at, start);
    at = put16(at, total);
    at = put16(at, 0); /* what is never fragmented needs no identity */
    at = put16(at, IP_DF);
    at = put16(at, lifetime);
    at = put16(at, ~(sum + (sum >> 16)));
    at = put(at, &route->source.sin_addr, sizeof(struct in_addr));
    return put(at, &route->destination.sin_addr, sizeof(struct in_addr));
}

uint32_t weft_frame_build(uint8_t *frame, const weft_route_t *route, uint32_t payload_length)
{
    uint8_t *at = put(frame, route->destination_mac, WEFT_MAC_SIZE);

    at = put(at, route->source_mac, WEFT_MAC_SIZE);
    if (route->vlan)
        at = put16(put16(at, ETH_P_8021Q), route->vlan);
    at = put16(at, ETH_P_IP);
    at = put_ip(at, route, WEFT_IP_SIZE + WEFT_UDP_SIZE + payload_length);
    at = put(at, &route->source.sin_port, sizeof(in_port_t));
    at = put(at, &route->destination.sin_port, sizeof(in_port_t));
    at = put16(at, WEFT_UDP_SIZE + payload_length);
    return (uint32_t)(put16(at, 0) - frame);
}

/* RFC 1112: a fixed prefix, and the group's low 23 bits. */
void weft_group_mac(struct in_addr group, uint8_t mac[WEFT_MAC_SIZE])
{
    uint32_t low = be32toh(group.s_addr) & 0x7fffff;

    put16(put16(put16(mac, 0x0100), 0x5e00 | low >> 16), low);
}
