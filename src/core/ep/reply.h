/* Answers to a peer. They go in the order in which they were made, and pass the other queues. */
#ifndef WEFT_CORE_REPLY_H
#define WEFT_CORE_REPLY_H

#include "core/ep/request.h"

/*
 * Sends a few bytes that the peer has caused. It ends the endpoint if memory is short, or if the
 * peer causes more of them than one that reads its answers could.
 */
void weft_reply(weft_ep_t *ep, uint32_t id, const void *data, size_t length);

/* The same without that limit, for those whose number depends on this side's application. */
void weft_reply_freely(weft_ep_t *ep, uint32_t id, const void *data, size_t length);

/* Makes a reply that steps by itself, with `space` bytes for its own use; or ends the endpoint. */
weft_request_t *weft_reply_new(weft_ep_t *ep, const weft_request_kind_t *kind, size_t space);
void weft_reply_submit(weft_request_t *reply);

static inline void *weft_reply_space(weft_request_t *reply)
{
    return weft_request_op(reply) + 1;
}

void weft_on_sync(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
