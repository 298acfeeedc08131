// The only place that hands the buffer of a send, a receive, a put or a get to Weft. Each function
// picks one of the calls that can take the buffer, and returns its result.
#pragma once

#include "operation.h"

// The number of pieces for a new message's buffer.
size_t some_pieces();

// These three may inject, and so return -EAGAIN.
int start_am(weft_ep_t *ep, uint32_t id, uint32_t flags, Operation &send);
int start_tag(weft_ep_t *ep, uint64_t tag, uint64_t user, uint32_t flags, Operation &send);
int start_put(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, uint32_t flags, Operation &put);

int start_get(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, uint32_t flags, Operation &get);
int start_receive(weft_worker_t *worker, const weft_tag_filter_t &filter, Operation &receive);
int start_claimed(weft_msg_t *message, Operation &receive);
