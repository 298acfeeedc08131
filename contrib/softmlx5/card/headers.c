/* Reads a frame's headers, compares them with a rule, and hashes them. */
#include "card/headers.h"

#include <linux/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <rdma/mlx5-abi.h>
#include <string.h>

enum { MAX_TAGS = 2, TAG_SIZE = 4, MACS_SIZE = 2 * ETH_ALEN };

static void read_ports(struct sm_headers *headers, uint8_t protocol, const uint8_t *bytes,
                       uint32_t length)
{
    if ((protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) || length < sizeof(headers->ports))
        return;
    headers->transport = protocol;
    memcpy(&headers->ports.src_port, bytes, sizeof(__be16));
    memcpy(&headers->ports.dst_port, bytes + sizeof(__be16), sizeof(__be16));
}

static void read_ipv4(struct sm_headers *headers, const uint8_t *bytes, uint32_t length)
{
    struct iphdr ip;
    uint32_t size;

    memcpy(&ip, bytes, sizeof(ip));
    size = ip.ihl * 4;
    headers->ip_version = 4;
    headers->ipv4 = (struct ib_uverbs_flow_ipv4_filter){.src_ip = ip.saddr,
                                                        .dst_ip = ip.daddr,
                                                        .proto = ip.protocol,
                                                        .tos = ip.tos,
                                                        .ttl = ip.ttl,
                                                        .flags = be16toh(ip.frag_off) >> 13};
    /* Only the first fragment has the ports. */
    if (size >= sizeof(ip) && size <= length && !(be16toh(ip.frag_off) & IP_OFFMASK))
        read_ports(headers, ip.protocol, bytes + size, length - size);
}

static void read_ipv6(struct sm_headers *headers, const uint8_t *bytes, uint32_t length)
{
    struct ip6_hdr ip;

    if (length < sizeof(ip))
        return;
    memcpy(&ip, bytes, sizeof(ip));
    headers->ip_version = 6;
    memcpy(headers->ipv6.src_ip, &ip.ip6_src, sizeof(ip.ip6_src));
    memcpy(headers->ipv6.dst_ip, &ip.ip6_dst, sizeof(ip.ip6_dst));
    headers->ipv6.flow_label = ip.ip6_flow & htobe32(0xfffff);
    headers->ipv6.traffic_class = be32toh(ip.ip6_flow) >> 20;
    headers->ipv6.next_hdr = ip.ip6_nxt;
    headers->ipv6.hop_limit = ip.ip6_hlim;
    read_ports(headers, ip.ip6_nxt, bytes + sizeof(ip), length - sizeof(ip));
}

void sm_headers_read(struct sm_headers *headers, const uint8_t *frame, uint32_t length)
{
    uint32_t at = MACS_SIZE;
    uint16_t type;

    memset(headers, 0, sizeof(*headers));
    memcpy(&headers->eth, frame, MACS_SIZE);
    for (int tags = 0;; tags++, at += TAG_SIZE) {
        type = frame[at] << 8 | frame[at + 1];
        if (tags == MAX_TAGS || (type != ETH_P_8021Q && type != ETH_P_8021AD))
            break;
        if (!tags)
            memcpy(&headers->eth.vlan_tag, frame + at + sizeof(type), sizeof(__be16));
        headers->tagged = true;
    }
    headers->eth.ether_type = htobe16(type);
    at += sizeof(type);
    if (type == ETH_P_IP)
        read_ipv4(headers, frame + at, length - at);
    else if (type == ETH_P_IPV6)
        read_ipv6(headers, frame + at, length - at);
}

bool sm_headers_match(const struct sm_headers *headers, const struct sm_headers *value,
                      const struct sm_headers *mask)
{
    const uint8_t *a = (const void *)headers, *b = (const void *)value, *bits = (const void *)mask;

    for (size_t i = 0; i < sizeof(*headers); i++)
        if ((a[i] ^ b[i]) & bits[i])
            return false;
    return true;
}

struct toeplitz {
    const struct sm_hash *hash;
    uint32_t position, sum;
};

/* Each bit that is set adds the 32 bits of the key that start at its position. */
static void feed(struct toeplitz *state, uint64_t field, const void *bytes, size_t size)
{
    for (size_t i = 0; (state->hash->fields & field) && i < size; i++) {
        uint64_t window = 0;

        for (uint32_t k = 0; k < 5; k++)
            window = window << 8 | state->hash->key[state->position + k];
        for (int bit = 0; bit < 8; bit++)
            if (((const uint8_t *)bytes)[i] & (0x80 >> bit))
                state->sum ^= (uint32_t)(window >> (8 - bit));
        state->position++;
    }
}

uint32_t sm_headers_hash(const struct sm_headers *headers, const struct sm_hash *hash)
{
    struct toeplitz state = {.hash = hash};
    bool tcp = headers->transport == IPPROTO_TCP;

    if (headers->ip_version == 4) {
        feed(&state, MLX5_RX_HASH_SRC_IPV4, &headers->ipv4.src_ip, sizeof(__be32));
        feed(&state, MLX5_RX_HASH_DST_IPV4, &headers->ipv4.dst_ip, sizeof(__be32));
    } else if (headers->ip_version == 6) {
        feed(&state, MLX5_RX_HASH_SRC_IPV6, headers->ipv6.src_ip, sizeof(headers->ipv6.src_ip));
        feed(&state, MLX5_RX_HASH_DST_IPV6, headers->ipv6.dst_ip, sizeof(headers->ipv6.dst_ip));
    }
    if (headers->transport) {
        feed(&state, tcp ? MLX5_RX_HASH_SRC_PORT_TCP : MLX5_RX_HASH_SRC_PORT_UDP,
             &headers->ports.src_port, sizeof(__be16));
        feed(&state, tcp ? MLX5_RX_HASH_DST_PORT_TCP : MLX5_RX_HASH_DST_PORT_UDP,
             &headers->ports.dst_port, sizeof(__be16));
    }
    return state.sum;
}
