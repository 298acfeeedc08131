/* Replies to a peer's requests. */
#include "core/reply.h"

#include <errno.h>
#include <stdlib.h>

#include "core/protocol.h"

static void replied(weft_op_t *op, int status)
{
    weft_ep_t *ep = op->arg;

    (void)status;
    ep->reply_count--;
    free(op);
}

weft_request_t *weft_reply_new(weft_ep_t *ep, const weft_request_kind_t *kind, size_t space)
{
    weft_op_t *op;

    if (ep->reply_count == WEFT_MAX_WAITING) {
        weft_ep_violation(ep, "more requests than it may");
        return NULL;
    }
    op = malloc(sizeof(*op) + space);
    if (!op) {
        weft_ep_end(ep, -ENOMEM, "out of memory for a reply", false);
        return NULL;
    }
    op->done = replied;
    op->arg = ep;
    ep->reply_count++;
    return weft_request_init(op, ep, kind, 0);
}

void weft_reply_submit(weft_request_t *reply)
{
    if (weft_request_submit_reply(reply) != WEFT_PENDING)
        replied(weft_request_op(reply), 0);
}

static int step_short(weft_request_t *reply)
{
    return weft_ep_send_control(reply->ep, reply->id, weft_reply_space(reply), reply->cursor.left);
}

void weft_reply(weft_ep_t *ep, uint32_t id, const void *data, size_t length)
{
    static const weft_request_kind_t kind = {.step = step_short};
    weft_request_t *reply;

    if (ep->state != WEFT_EP_OPEN ||
        (weft_list_empty(&ep->replies) && !weft_ep_send_control(ep, id, data, length)))
        return;
    reply = weft_reply_new(ep, &kind, length);
    if (!reply)
        return;
    memcpy(weft_reply_space(reply), data, length);
    reply->id = id;
    reply->cursor.left = length;
    weft_reply_submit(reply);
}

void weft_on_sync(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    weft_reply(ep, WEFT_ID_REPLY, &ep->refusal, sizeof(ep->refusal));
    ep->refusal = 0;
}
