/* Takes off a packet's link-layer header, and the tags and labels between that and IP. */
#include <linux/if_ether.h>

#include "capture/frame.h"
#include "tools/dump/decode.h"

/* The numbers that files use, which are not always those of libpcap's DLT_ names. */
enum {
    LINK_NULL = 0,
    LINK_ETHERNET = 1,
    LINK_PPP = 9,
    LINK_OLD_RAW = 12,
    LINK_OPENBSD_RAW = 14,
    LINK_PPP_HDLC = 50,
    LINK_RAW = 101,
    LINK_CISCO_HDLC = 104,
    LINK_WIFI = 105,
    LINK_LOOP = 108,
    LINK_SLL = 113,
    LINK_RADIOTAP = 127,
    LINK_IPV4 = 228,
    LINK_IPV6 = 229,
    LINK_NFLOG = 239,
    LINK_IPOIB = 242,
    LINK_SLL2 = 276,
};

static const uint8_t snap[6] = {0xaa, 0xaa, 3}; /* LLC, and then an Ethernet type */

static dump_fate_t skip(dump_bytes_t *bytes, size_t count)
{
    return dump_skip(bytes, count) ? DUMP_GOOD : DUMP_CUT_SHORT;
}

static uint32_t little16(const uint8_t *at)
{
    return at[0] | (uint32_t)at[1] << 8;
}

/* The address and control bytes may be left out, and so may a protocol's leading zero. */
static dump_fate_t strip_ppp(dump_bytes_t *bytes)
{
    if (bytes->length >= 2 && weft_load16(bytes->data) == 0xff03)
        dump_skip(bytes, 2);
    if (bytes->length && bytes->data[0] == 0)
        dump_skip(bytes, 1);
    if (!dump_skip(bytes, 1))
        return DUMP_CUT_SHORT;
    return bytes->data[-1] == 0x21 || bytes->data[-1] == 0x57 ? DUMP_GOOD : DUMP_NOT_IP;
}

static dump_fate_t strip_labels(dump_bytes_t *bytes)
{
    while (dump_skip(bytes, 4))
        if (bytes->data[-2] & 1) /* the bottom of the stack */
            return DUMP_GOOD;
    return DUMP_CUT_SHORT;
}

/* For a header of `size` bytes that has an Ethernet type `at` bytes in. */
static dump_fate_t strip_typed(dump_bytes_t *bytes, size_t size, size_t at, uint64_t *vlans)
{
    for (const uint8_t *header = bytes->data; dump_skip(bytes, size); header = bytes->data) {
        uint16_t type = weft_load16(header + at);

        if (type == ETH_P_IP || type == ETH_P_IPV6)
            return DUMP_GOOD;
        if (type == ETH_P_MPLS_UC || type == ETH_P_MPLS_MC)
            return strip_labels(bytes);
        if (type == ETH_P_PPP_SES)
            return dump_skip(bytes, 6) ? strip_ppp(bytes) : DUMP_CUT_SHORT;
        if (type == ETH_P_8021Q || type == ETH_P_8021AD || type == ETH_P_QINQ1 ||
            type == ETH_P_QINQ2 || type == ETH_P_QINQ3) {
            size = WEFT_VLAN_SIZE;
            if (bytes->length >= size)
                *vlans = *vlans << 12 | (weft_load16(bytes->data) & 0xfff);
        } else if (type <= ETH_DATA_LEN && bytes->length >= sizeof(snap) &&
                   memcmp(bytes->data, snap, sizeof(snap)) == 0) {
            size = sizeof(snap) + 2;
        } else {
            return DUMP_NOT_IP;
        }
        at = size - 2;
    }
    return DUMP_CUT_SHORT;
}

/* The family is in its writer's byte order, and each system has its own number for IPv6. */
static dump_fate_t strip_family(dump_bytes_t *bytes, uint64_t *vlans)
{
    const uint8_t *at = bytes->data;
    uint32_t family;

    if (bytes->length < 4)
        return DUMP_CUT_SHORT;
    family = at[0] | at[3];
    if (at[1] || at[2]) /* some write an Ethernet type instead */
        return strip_typed(bytes, 4, 2, vlans);
    dump_skip(bytes, 4);
    return family == 2 || family == 10 || family == 23 || family == 24 || family == 28 ||
                   family == 30
               ? DUMP_GOOD
               : DUMP_NOT_IP;
}

/* Only a data frame that is not encrypted shows its LLC header. */
static dump_fate_t strip_wifi(dump_bytes_t *bytes, uint64_t *vlans)
{
    const uint8_t *control = bytes->data;
    size_t size = 24;

    if (bytes->length < 2)
        return DUMP_CUT_SHORT;
    if ((control[0] & 0x4c) != 0x08 || control[1] & 0x40)
        return DUMP_NOT_IP;
    size += (control[1] & 3) == 3 ? 6 : 0;                       /* a fourth address */
    size += control[0] & 0x80 ? (control[1] & 0x80 ? 6 : 2) : 0; /* QoS and HT control */
    if (!dump_skip(bytes, size) || bytes->length < sizeof(snap) + 2)
        return DUMP_CUT_SHORT;
    if (size % 4 && bytes->data[0] != snap[0]) /* some drivers pad the header */
        dump_skip(bytes, 2);
    if (memcmp(bytes->data, snap, sizeof(snap)) != 0)
        return DUMP_NOT_IP;
    return strip_typed(bytes, sizeof(snap) + 2, sizeof(snap), vlans);
}

/* The packet is one of a list of attributes, which are in their writer's byte order. */
static dump_fate_t strip_nflog(dump_bytes_t *bytes)
{
    enum { PAYLOAD = 9 };

    for (size_t size = 4; dump_skip(bytes, (size + 3) & ~(size_t)3) && bytes->length >= 4;) {
        bool little = (little16(bytes->data + 2) & 0x3fff) < 0x40 && bytes->data[2] & 0x3f;

        if ((little ? little16(bytes->data + 2) : weft_load16(bytes->data + 2)) == PAYLOAD)
            return skip(bytes, 4);
        size = little ? little16(bytes->data) : weft_load16(bytes->data);
        if (size < 4)
            return DUMP_MALFORMED;
    }
    return DUMP_CUT_SHORT;
}

dump_fate_t dump_strip_link(uint32_t link, dump_bytes_t *bytes, uint64_t *vlans)
{
    *vlans = 0;
    switch (link) {
    case LINK_ETHERNET:
        return strip_typed(bytes, WEFT_ETHERNET_SIZE, 12, vlans);
    case LINK_SLL:
        return strip_typed(bytes, 16, 14, vlans);
    case LINK_SLL2:
        return strip_typed(bytes, 20, 0, vlans);
    case LINK_IPOIB:
        return strip_typed(bytes, 44, 40, vlans);
    case LINK_CISCO_HDLC:
        return strip_typed(bytes, 4, 2, vlans);
    case LINK_NULL:
    case LINK_LOOP:
        return strip_family(bytes, vlans);
    case LINK_PPP:
    case LINK_PPP_HDLC:
        return strip_ppp(bytes);
    case LINK_RADIOTAP:
        if (bytes->length < 4 || !dump_skip(bytes, little16(bytes->data + 2)))
            return DUMP_CUT_SHORT;
        return strip_wifi(bytes, vlans);
    case LINK_WIFI:
        return strip_wifi(bytes, vlans);
    case LINK_NFLOG:
        return strip_nflog(bytes);
    case LINK_RAW:
    case LINK_OLD_RAW:
    case LINK_OPENBSD_RAW:
    case LINK_IPV4:
    case LINK_IPV6:
        return DUMP_GOOD;
    default:
        return DUMP_UNKNOWN_LINK;
    }
}
