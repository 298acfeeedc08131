/* An open put or get, which rma.c and rma_gpu.c share. */
#ifndef WEFT_CORE_RMA_REQUEST_H
#define WEFT_CORE_RMA_REQUEST_H

#include "core/ep/request.h"
#include "core/proto/rkey.h"
#include "core/proto/rma_wire.h"

enum { WEFT_NOT_DIVERTED = WEFT_HELD + 1 };

/* Takes a whole put or get another way, with the results of a step; or returns that value. */
typedef int (*weft_divert_t)(weft_request_t *request, bool put, const weft_rkey_t *rkey,
                             uint64_t address);

typedef struct __attribute__((may_alias)) weft_rma {
    weft_request_t request;
    weft_rkey_t *rkey;
    uint64_t end; /* the remote address at which the present range ends */
    uint32_t flags;
    bool owes_end; /* it has sent a GPU_PUT or a GPU_PULL */
    weft_divert_t divert;

    const weft_range_t *ranges; /* those that follow it */
    uint64_t base;              /* of their addresses */
    size_t later;               /* their bytes, with which the buffer ends */
} weft_rma_t;

/* The steps of those that have nothing to do with a GPU, and the `reply` of such a get. */
int weft_rma_step_get(weft_request_t *request);
int weft_rma_step_put(weft_request_t *request);
int weft_rma_take_data(weft_request_t *request, const void *data, size_t length);

/* Says whether a range has bytes left, and makes it the present one. */
static inline bool weft_rma_find_range(weft_rma_t *rma)
{
    for (; rma->later && rma->request.cursor.left == rma->later; rma->ranges++) {
        rma->end = rma->base + rma->ranges->address + rma->ranges->length;
        rma->later -= rma->ranges->length;
    }
    return rma->request.cursor.left;
}

#endif
