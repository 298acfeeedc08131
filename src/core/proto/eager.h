/*
 * The eager protocol: a message's data follows its first segment at once, in order.
 *
 * That first segment belongs to the protocol above, which chooses a receive for the message.
 */
#ifndef WEFT_CORE_EAGER_H
#define WEFT_CORE_EAGER_H

#include "core/ep/request.h"
#include "core/proto/recv.h"

enum {
    WEFT_ID_EAGER_DATA = 144, /* more data of the message that is arriving */
    WEFT_ID_EAGER_ABORT,      /* none will come: the sender could not pack it */
};

/* Sends the first segment: a header, and as much data as may go with it. Like a step. */
int weft_eager_start(weft_request_t *request, uint32_t id, struct iovec header);

/* Sends the rest: 0 or -EAGAIN. */
int weft_eager_continue(weft_request_t *request);

/* Says whether a message of `length` bytes may start with `size` of them. If not, it ends `ep`. */
bool weft_eager_may_start(weft_ep_t *ep, uint64_t length, size_t size);

/* Receives that message; without `recv` it is dropped. It has the results of weft_recv_finish(). */
int weft_eager_receive(weft_ep_t *ep, weft_recv_t *recv, uint64_t length, const void *data,
                       size_t size);

/* Gives the rest of the message that is arriving to another receive, or to none. */
void weft_eager_redirect(weft_ep_t *ep, weft_recv_t *recv);

#endif
