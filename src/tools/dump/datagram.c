/* Reads the IPv4, IPv6 and UDP headers of a packet. Offloading leaves checksums wrong in files. */
#include <netinet/ip.h>

#include "capture/frame.h"
#include "tools/dump/decode.h"

enum { IPV6_SIZE = 40, FRAGMENT_SIZE = 8, HOST_IDENTITY = 139, SHIM6 = 140 };

static bool is_extension(uint8_t protocol)
{
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
           protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_AH || protocol == HOST_IDENTITY ||
           protocol == SHIM6;
}

static bool skip_extensions(dump_fragment_t *part)
{
    while (is_extension(part->protocol)) {
        const uint8_t *header = part->bytes.data;

        if (part->bytes.length < 2 ||
            !dump_skip(&part->bytes, part->protocol == IPPROTO_AH ? 4 * (header[1] + (size_t)2)
                                                                  : 8 * (header[1] + (size_t)1)))
            return false;
        part->protocol = header[0];
    }
    return true;
}

static bool may_be_udp(uint8_t protocol)
{
    return protocol == IPPROTO_UDP || is_extension(protocol);
}

static dump_fate_t read_ipv4(dump_fragment_t *part)
{
    const uint8_t *ip = part->bytes.data;
    size_t header, total;

    if (part->bytes.length < WEFT_IP_SIZE)
        return DUMP_CUT_SHORT;
    header = (ip[0] & 0xfU) * (size_t)4;
    total = weft_load16(ip + 2);
    if (ip[9] != IPPROTO_UDP && ip[9] != IPPROTO_AH)
        return DUMP_NOT_UDP;
    if (header < WEFT_IP_SIZE || total < header)
        return DUMP_MALFORMED;
    if (total > part->bytes.length)
        return DUMP_CUT_SHORT;
    part->bytes = (dump_bytes_t){ip + header, total - header};
    part->key.protocol = part->protocol = ip[9];
    part->key.id = weft_load16(ip + 4);
    memcpy(part->key.addresses, ip + 12, 8);
    part->more = weft_load16(ip + 6) & IP_MF;
    part->offset = (weft_load16(ip + 6) & IP_OFFMASK) * 8U;
    return DUMP_GOOD;
}

static dump_fate_t read_ipv6(dump_fragment_t *part)
{
    const uint8_t *ip = part->bytes.data, *header;
    bool whole;

    if (!dump_skip(&part->bytes, IPV6_SIZE))
        return DUMP_CUT_SHORT;
    whole = weft_load16(ip + 4) <= part->bytes.length;
    if (whole)
        part->bytes.length = weft_load16(ip + 4);
    part->protocol = ip[6];
    memcpy(part->key.addresses, ip + 8, 32);
    if (!skip_extensions(part))
        return whole ? DUMP_MALFORMED : DUMP_CUT_SHORT;
    if (part->protocol == IPPROTO_FRAGMENT) {
        header = part->bytes.data;
        if (!dump_skip(&part->bytes, FRAGMENT_SIZE))
            return whole ? DUMP_MALFORMED : DUMP_CUT_SHORT;
        part->protocol = header[0];
        part->offset = weft_load16(header + 2) & ~7U;
        part->more = header[3] & 1;
        memcpy(&part->key.id, header + 4, sizeof(part->key.id));
    }
    return !may_be_udp(part->protocol) ? DUMP_NOT_UDP : whole ? DUMP_GOOD : DUMP_CUT_SHORT;
}

static dump_fate_t read_ip(dump_fragment_t *part)
{
    if (!part->bytes.length)
        return DUMP_CUT_SHORT;
    if (part->bytes.data[0] >> 4 == 4)
        return read_ipv4(part);
    return part->bytes.data[0] >> 4 == 6 ? read_ipv6(part) : DUMP_NOT_IP;
}

/* As in the kernel, a datagram may end before its IP packet. */
static dump_fate_t read_udp(dump_fragment_t *part, dump_bytes_t *payload)
{
    size_t length;

    if (!skip_extensions(part))
        return DUMP_MALFORMED;
    if (part->protocol != IPPROTO_UDP)
        return DUMP_NOT_UDP;
    length = part->bytes.length < WEFT_UDP_SIZE ? 0 : weft_load16(part->bytes.data + 4);
    if (length < WEFT_UDP_SIZE || length > part->bytes.length)
        return DUMP_MALFORMED;
    *payload = (dump_bytes_t){part->bytes.data + WEFT_UDP_SIZE, length - WEFT_UDP_SIZE};
    return payload->length > WEFT_MAX_PAYLOAD ? DUMP_TOO_LONG : DUMP_GOOD;
}

void dump_decoder_init(dump_decoder_t *decoder)
{
    *decoder = (dump_decoder_t){0};
    weft_list_init(&decoder->partial);
    weft_hash_init(&decoder->by_key);
}

bool dump_decode(dump_decoder_t *decoder, const dump_packet_t *packet, dump_bytes_t *payload)
{
    dump_fragment_t part = {.stamp = packet->stamp, .bytes = packet->bytes};
    dump_fate_t fate = dump_strip_link(packet->link, &part.bytes, &part.key.vlans);
    uint64_t packets = 1;

    if (fate == DUMP_GOOD)
        fate = read_ip(&part);
    if (fate == DUMP_GOOD && (part.more || part.offset))
        fate = dump_reassemble(decoder, &part, &packets);
    if (fate == DUMP_GOOD)
        fate = read_udp(&part, payload);
    if (fate > DUMP_HELD)
        decoder->skipped[fate] += packets;
    return fate == DUMP_GOOD;
}
