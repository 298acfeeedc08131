/* Replies to a peer's requests. */
#include "core/reply.h"

#include <errno.h>
#include <stdlib.h>

#include "core/protocol.h"

typedef struct reply {
    weft_op_t op;
    uint8_t data[WEFT_SHORT_REPLY];
} reply_t;

static int step_short(weft_request_t *request)
{
    return weft_ep_send_control(request->ep, WEFT_ID_REPLY, request->buffer.iov_base,
                                request->buffer.iov_len);
}

static void replied(weft_op_t *op, int status)
{
    weft_ep_t *ep = op->arg;

    (void)status;
    ep->reply_count--;
    free(op);
}

void weft_reply(weft_ep_t *ep, const void *data, size_t length)
{
    static const weft_request_kind_t kind = {.step = step_short};
    weft_request_t *request;
    reply_t *reply;

    if (ep->state != WEFT_EP_OPEN ||
        (weft_list_empty(&ep->replies) && !weft_ep_send_control(ep, WEFT_ID_REPLY, data, length)))
        return;
    if (ep->reply_count == WEFT_MAX_WAITING) {
        weft_ep_violation(ep, "more requests than it may");
        return;
    }
    reply = malloc(sizeof(*reply));
    if (!reply) {
        weft_ep_end(ep, -ENOMEM, "out of memory for a reply", false);
        return;
    }
    reply->op.done = replied;
    reply->op.arg = ep;
    ep->reply_count++;
    if (length)
        memcpy(reply->data, data, length);
    request = weft_request_init(&reply->op, ep, &kind, 0);
    request->buffer = (struct iovec){reply->data, length};
    if (weft_request_submit_reply(request) != WEFT_PENDING)
        replied(&reply->op, 0);
}

void weft_on_sync(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    weft_reply(ep, NULL, 0);
}
