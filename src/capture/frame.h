/* Reads and writes the Ethernet, IPv4 and UDP headers of a frame. */
#ifndef WEFT_CAPTURE_FRAME_H
#define WEFT_CAPTURE_FRAME_H

#include <endian.h>
#include <stdbool.h>
#include <string.h>

#include <weft/capture.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    WEFT_MAC_SIZE = 6,
    WEFT_ETHERNET_SIZE = 14,
    WEFT_VLAN_SIZE = 4,
    WEFT_IP_SIZE = 20,
    WEFT_UDP_SIZE = 8,
    WEFT_HEADERS_SIZE = WEFT_ETHERNET_SIZE + WEFT_IP_SIZE + WEFT_UDP_SIZE,
    WEFT_MAX_HEADERS = WEFT_HEADERS_SIZE + 2 * WEFT_VLAN_SIZE + 40, /* with all IP options */
    WEFT_MAX_PAYLOAD = UINT16_MAX - WEFT_IP_SIZE - WEFT_UDP_SIZE,
};

typedef enum weft_verdict {
    WEFT_FRAME_GOOD,
    WEFT_FRAME_TRUNCATED,
    WEFT_FRAME_NOT_UDP, /* over IPv4 */
    WEFT_FRAME_FRAGMENT,
    WEFT_FRAME_FALSE_LENGTH,
    WEFT_FRAME_TOO_LONG,
} weft_verdict_t;

/* Fills in all of a good frame's packet but `timestamp` and `internal`. Checksums are not read. */
weft_verdict_t weft_frame_parse(const uint8_t *frame, uint32_t length, uint32_t max_payload,
                                weft_packet_t *packet);

static inline uint16_t weft_load16(const uint8_t *bytes)
{
    uint16_t value;

    memcpy(&value, bytes, sizeof(value));
    return be16toh(value);
}

/* Compares four bytes under a mask, without swapping them. */
static inline bool weft_bytes_are(const uint8_t *bytes, uint32_t mask, uint32_t value)
{
    uint32_t word;

    memcpy(&word, bytes, sizeof(word));
    return (word & htobe32(mask)) == htobe32(value);
}

/* Both pairs lie in a packet as they do on the wire. */
static inline void weft_take_addresses(const uint8_t *ip, const uint8_t *udp, weft_packet_t *packet)
{
    memcpy((uint8_t *)packet + offsetof(weft_packet_t, source), ip + 12, 2 * sizeof(in_addr_t));
    memcpy((uint8_t *)packet + offsetof(weft_packet_t, source_port), udp, 2 * sizeof(in_port_t));
}

/*
 * weft_frame_parse for a good frame without tags or options; false for any other. It reads
 * WEFT_HEADERS_SIZE bytes, whatever `length` is.
 */
static inline bool weft_frame_parse_plain(const uint8_t *frame, uint32_t length,
                                          uint32_t max_payload, weft_packet_t *packet)
{
    const uint8_t *ip = frame + WEFT_ETHERNET_SIZE, *udp = ip + WEFT_IP_SIZE;
    uint32_t payload = weft_load16(udp + 4) - (uint32_t)WEFT_UDP_SIZE;

    /* The type, version and header length; then the fragment bits and the protocol. */
    if (!weft_bytes_are(ip - 2, 0xffffff00, 0x08004500) ||
        !weft_bytes_are(ip + 6, 0x3fff00ff, IPPROTO_UDP) || payload > max_payload ||
        weft_load16(ip + 2) != payload + WEFT_IP_SIZE + WEFT_UDP_SIZE ||
        payload + WEFT_HEADERS_SIZE > length)
        return false;
    packet->payload = frame + WEFT_HEADERS_SIZE;
    packet->frame = frame;
    packet->length = payload;
    packet->frame_length = length;
    weft_take_addresses(ip, udp, packet);
    return true;
}

/* All that weft_frame_parse_plain judges a frame by, beside its length. */
typedef struct weft_shape {
    uint64_t ip;    /* the total length, the fragment bits and the protocol */
    uint32_t start; /* the type, and the first two bytes of the IP header */
    uint16_t udp_length;
} weft_shape_t;

static inline weft_shape_t weft_shape_of(const uint8_t *frame)
{
    const uint8_t *ip = frame + WEFT_ETHERNET_SIZE;
    weft_shape_t shape;

    memcpy(&shape.start, ip - 2, sizeof(shape.start));
    memcpy(&shape.ip, ip + 2, sizeof(shape.ip));
    memcpy(&shape.udp_length, ip + WEFT_IP_SIZE + 4, sizeof(shape.udp_length));
    shape.ip &= htobe64(0xffff00003fff00ff);
    return shape;
}

/* A frame with the length and shape of a plain one is plain too, and its payload is as long. */
static inline bool weft_has_shape(const uint8_t *frame, weft_shape_t shape)
{
    weft_shape_t own = weft_shape_of(frame);

    return own.start == shape.start && own.ip == shape.ip && own.udp_length == shape.udp_length;
}

/* All that the headers of a datagram say, but for its length. */
typedef struct weft_route {
    uint8_t destination_mac[WEFT_MAC_SIZE], source_mac[WEFT_MAC_SIZE];
    uint16_t vlan; /* 0 for no tag */
    uint8_t ttl;
    struct sockaddr_in source, destination;
} weft_route_t;

/* Writes headers without a UDP checksum, and returns their size. */
uint32_t weft_frame_build(uint8_t *frame, const weft_route_t *route, uint32_t payload_length);

static inline bool weft_is_group(struct in_addr address)
{
    return IN_MULTICAST(be32toh(address.s_addr));
}

void weft_group_mac(struct in_addr group, uint8_t mac[WEFT_MAC_SIZE]);

#ifdef __cplusplus
}
#endif

#endif
