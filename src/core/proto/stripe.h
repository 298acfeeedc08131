/* Striping: a long put or get goes in chunks, over all the paths of the best kind. */
#ifndef WEFT_CORE_STRIPE_H
#define WEFT_CORE_STRIPE_H

#include "core/ep/bond.h"
#include "core/ep/request.h"
#include "core/mem/key.h"
#include "core/mem/region.h"

enum {
    WEFT_STRIPE_MIN = (256 << 10) + 1
}; /* a shorter one is done before a second lane would pay */

bool weft_stripe_has_paths(weft_ep_t *ep);

/* Says whether this buffer's transfer should be striped. */
static inline bool weft_stripe_suits(weft_ep_t *ep, const weft_cursor_t *cursor)
{
    return cursor->left >= WEFT_STRIPE_MIN && cursor->kind <= WEFT_BUFFER_IOV &&
           weft_bond_need(ep) && weft_stripe_has_paths(ep);
}

/* Lends bytes for the peer to get in stripes, or returns NULL. */
weft_mem_t *weft_stripe_lend(weft_ep_t *ep, const void *data, size_t length);

/* Like a step: takes the request's whole buffer, and holds a part of it until that has moved. */
int weft_stripe_start(weft_request_t *request, bool put, const weft_key_t *key, uint64_t address);

#endif
