/* Replies to a peer's requests. They go in the order of the requests, and pass the send queue. */
#ifndef WEFT_CORE_REPLY_H
#define WEFT_CORE_REPLY_H

#include "core/request.h"

/* Sends a REPLY of a few bytes, or a REFUSAL. If it cannot, it ends the endpoint. */
void weft_reply(weft_ep_t *ep, uint32_t id, const void *data, size_t length);

/* Makes a reply that steps by itself, with `space` bytes for its own use; or ends the endpoint. */
weft_request_t *weft_reply_new(weft_ep_t *ep, const weft_request_kind_t *kind, size_t space);
void weft_reply_submit(weft_request_t *reply);

static inline void *weft_reply_space(weft_request_t *reply)
{
    return weft_request_op(reply) + 1;
}

#endif
