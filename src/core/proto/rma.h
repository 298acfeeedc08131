/* Put and get. */
#ifndef WEFT_CORE_RMA_H
#define WEFT_CORE_RMA_H

#include "core/ep/request.h"

enum {
    WEFT_ID_PUT = 176, /* region (8), address (8), data */
    /* region (8), then address (8) and length (8) of each range; REPLYs bring the data */
    WEFT_ID_GET,

    /* For a region on a GPU. A put is any number of the first two, and then the third. */
    WEFT_ID_GPU_PUT,  /* like a PUT, but its data lands later */
    WEFT_ID_GPU_PULL, /* region (8), a share (ipc.h), then to (8), from (8), length (8) of each */
    WEFT_ID_GPU_END,  /* asks for a REPLY with a refusal (1) or 0, once all of those have landed */
};

enum { WEFT_PUT_HEAD = 16, WEFT_GET_RANGES = 256 /* the most in one GET */ };

enum { WEFT_PULL_ENTRY = 24 };

enum { WEFT_NOT_DIVERTED = WEFT_HELD + 1 };

/* Takes a whole put or get another way, with the results of a step; or returns that value. */
typedef int (*weft_divert_t)(weft_request_t *request, bool put, const weft_rkey_t *rkey,
                             uint64_t address);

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
