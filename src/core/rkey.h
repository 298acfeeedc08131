/*
 * A region's packed key, and its unpacked form. Numbers are little-endian.
 *
 *   "WK", format (1), number of entries (1), rights (1), whether it is a dma-buf (1),
 *   widths of the atomics that go through a card (1), a zero (1), region id (8), address (8),
 *   length (8), that card's memory id (8)
 *   for each memory that it is registered with: memory id (8), the transport's own key (24)
 */
#ifndef WEFT_CORE_RKEY_H
#define WEFT_CORE_RKEY_H

#include "core/ep.h"
#include "core/region.h"

typedef enum weft_way {
    WEFT_WAY_UNKNOWN, /* it is found on first use, when the endpoint has its link */
    WEFT_WAY_DIRECT,
    WEFT_WAY_MESSAGES,
} weft_way_t;

struct weft_rkey {
    uint64_t ep_serial;
    weft_ep_t *ep; /* it may have been freed, unless an endpoint has that serial */
    weft_tl_remote_t remote;
    weft_way_t way;
    uint32_t card_widths;
    uint64_t id, atomic_memory;
    bool dmabuf;
    void (*detach)(weft_tl_remote_t *remote);
    size_t entry_count;
    uint8_t entries[];
};

void weft_key_pack(weft_mem_t *mem);

/* Finds the key's way on an open endpoint. */
int weft_rkey_resolve(weft_rkey_t *rkey);

#endif
