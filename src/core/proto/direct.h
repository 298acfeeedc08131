/* Moves a request's buffer to or from a peer's memory, by the transport's own put and get. */
#ifndef WEFT_CORE_DIRECT_H
#define WEFT_CORE_DIRECT_H

#include "core/ep/request.h"

typedef struct weft_direct {
    const weft_tl_remote_t *remote;
    uint64_t end; /* the remote address at which the buffer ends */
    bool put;
} weft_direct_t;

enum { WEFT_BY_MESSAGES = WEFT_HELD + 1 }; /* the transport leaves the rest to them */

/* Registers the buffer, once. A caller that moves it in parts does this before the first. */
void weft_direct_prepare(weft_request_t *request, bool put);

/* It has the results of a step, or that one. */
int weft_direct_move(weft_request_t *request, const weft_direct_t *direct);

#endif
