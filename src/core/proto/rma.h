/* Put and get. */
#ifndef WEFT_CORE_RMA_H
#define WEFT_CORE_RMA_H

#include "core/proto/rma_request.h"

/* The remote side of a put or a get. */
typedef struct weft_target {
    weft_rkey_t *rkey;
    uint64_t address;
    const weft_range_t *ranges;
    size_t count; /* of those; 0 for one at `address` */
    uint32_t flags;
    weft_divert_t divert; /* is tried once the endpoint is open, if it has a bond; may be NULL */
    bool as_bulk;         /* it is a chunk of an earlier operation, and waits behind no later one */
} weft_target_t;

/* Starts a put, or else a get, of any buffer. It has the results of the public calls. */
int weft_rma_start(weft_ep_t *ep, bool put, const weft_cursor_t *cursor,
                   const weft_target_t *target, weft_op_t *op);

#endif
