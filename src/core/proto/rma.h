/* Put and get. */
#ifndef WEFT_CORE_RMA_H
#define WEFT_CORE_RMA_H

#include "core/mem/buffer.h"

enum {
    WEFT_ID_PUT = 176, /* region (8), address (8), data */
    WEFT_ID_GET,       /* region (8), address (8), length (8); REPLYs bring the data */
};

enum { WEFT_PUT_HEAD = 16, WEFT_GET_HEAD = 24 };

/* Starts a put, or else a get, of any buffer. It has the results of the public calls. */
int weft_rma_start(weft_ep_t *ep, bool put, const weft_cursor_t *cursor, uint64_t address,
                   weft_rkey_t *rkey, uint32_t flags, weft_op_t *op);

#endif
