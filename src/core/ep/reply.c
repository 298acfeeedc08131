/* Sends answers at once, or keeps them until there is room. */
#include "core/ep/reply.h"

#include <errno.h>
#include <stdlib.h>

/* Besides the REPLYs that a peer may await, it causes a few grants of credit and a FIN. */
enum { MAX_REPLIES = 2 * WEFT_MAX_WAITING };

typedef struct short_reply {
    uint32_t id, length;
    uint8_t data[];
} short_reply_t;

static void replied(weft_op_t *op, int status)
{
    (void)status;
    --*(uint32_t *)op->arg;
    free(op);
}

static weft_request_t *make(weft_ep_t *ep, const weft_request_kind_t *kind, size_t space,
                            uint32_t *count)
{
    weft_request_t *reply;
    weft_op_t *op;

    if (count == &ep->queues.reply_count && *count == MAX_REPLIES) {
        weft_ep_violation(ep, "more requests than it may");
        return NULL;
    }
    op = malloc(sizeof(*op) + space);
    if (!op) {
        weft_ep_end(ep, -ENOMEM, "out of memory for a reply", false);
        return NULL;
    }
    op->done = replied;
    op->arg = count;
    ++*count;
    reply = weft_request_init(op, ep, kind, 0);
    reply->internal = true;
    return reply;
}

weft_request_t *weft_reply_new(weft_ep_t *ep, const weft_request_kind_t *kind, size_t space)
{
    return make(ep, kind, space, &ep->queues.reply_count);
}

void weft_reply_submit(weft_request_t *reply)
{
    if (weft_request_submit_reply(reply) != WEFT_PENDING)
        replied(weft_request_op(reply), 0);
}

static int step_short(weft_request_t *request)
{
    const short_reply_t *reply = weft_reply_space(request);

    return weft_ep_send_control(request->ep, reply->id, reply->data, reply->length);
}

static void send_short(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t *count)
{
    static const weft_request_kind_t kind = {.step = step_short};
    weft_request_t *request;
    short_reply_t *reply;

    if (ep->state != WEFT_EP_OPEN ||
        (weft_list_empty(&ep->queues.replies) && !weft_ep_send_control(ep, id, data, length)))
        return;
    request = make(ep, &kind, sizeof(*reply) + length, count);
    if (!request)
        return;
    reply = weft_reply_space(request);
    *reply = (short_reply_t){id, (uint32_t)length};
    if (length)
        memcpy(reply->data, data, length);
    weft_reply_submit(request);
}

void weft_reply(weft_ep_t *ep, uint32_t id, const void *data, size_t length)
{
    send_short(ep, id, data, length, &ep->queues.reply_count);
}

void weft_reply_freely(weft_ep_t *ep, uint32_t id, const void *data, size_t length)
{
    send_short(ep, id, data, length, &ep->queues.free_reply_count);
}

void weft_on_sync(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    weft_reply(ep, WEFT_ID_REPLY, &ep->ledger.refusing, sizeof(ep->ledger.refusing));
    ep->ledger.refusing = 0;
}
