/* Replies to a peer's requests. They go in the order of the requests, and pass the send queue. */
#ifndef WEFT_CORE_REPLY_H
#define WEFT_CORE_REPLY_H

#include "core/request.h"

enum { WEFT_SHORT_REPLY = 8 };

/* Replies with up to WEFT_SHORT_REPLY bytes. If it cannot, it ends the endpoint. */
void weft_reply(weft_ep_t *ep, const void *data, size_t length);

#endif
