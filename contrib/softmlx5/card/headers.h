/* The fields of a frame that the card steers and hashes by. */
#ifndef SM_HEADERS_H
#define SM_HEADERS_H

#include "card/raw.h"

#include <rdma/ib_user_verbs.h>

/* Also serves as a rule's values and as its mask. What a frame lacks is 0. */
struct sm_headers {
    struct ib_uverbs_flow_eth_filter eth; /* the first tag, and the type behind the last */
    struct ib_uverbs_flow_ipv4_filter ipv4;
    struct ib_uverbs_flow_ipv6_filter ipv6;
    struct ib_uverbs_flow_tcp_udp_filter ports;
    uint8_t tagged, ip_version;
    uint8_t transport; /* IPPROTO_TCP or IPPROTO_UDP, if the ports are there */
    uint8_t unused;
};

/* `length` is at least SM_MIN_FRAME. No length that the frame claims is checked. */
void sm_headers_read(struct sm_headers *headers, const uint8_t *frame, uint32_t length);
bool sm_headers_match(const struct sm_headers *headers, const struct sm_headers *value,
                      const struct sm_headers *mask);
/* The Toeplitz hash of the chosen fields. */
uint32_t sm_headers_hash(const struct sm_headers *headers, const struct sm_hash *hash);

#endif
