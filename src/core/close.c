/*
 * Closing an endpoint: flush, then BYE, then the links.
 *
 * BYE tells the peer that this is no crash, and how many of its segments arrived. So a peer whose
 * data all arrived sees its own flush and close succeed, even though nobody is left to answer.
 */
#include <errno.h>

#include "core/protocol.h"
#include "core/request.h"

static const char closed_here[] = "the endpoint was closed";

static int send_bye(weft_ep_t *ep)
{
    uint8_t bye[9], *cursor = bye;

    weft_pack(&cursor, (ep->echo ? ep->echo : ep->link)->received, 8);
    weft_pack(&cursor, ep->refusal, 1);
    return weft_ep_send_control(ep, WEFT_ID_BYE, bye, sizeof(bye));
}

void weft_ep_say_bye(weft_ep_t *ep)
{
    if (ep->state == WEFT_EP_OPEN && send_bye(ep) == 0)
        weft_ep_end(ep, -ECANCELED, closed_here, true);
}

void weft_on_bye(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const uint8_t *cursor = data;
    uint64_t received;

    (void)arg;
    if (length < 9) {
        weft_ep_violation(ep, "a short BYE");
        return;
    }
    received = weft_unpack(&cursor, 8);
    if (!ep->ledger.refusal)
        ep->ledger.refusal = *cursor;
    if (ep->ledger.confirmed < received)
        ep->ledger.confirmed = received;
    weft_ep_end(ep, -ESHUTDOWN, "the peer closed its endpoint", false);
}

static void let_go(weft_ep_t *ep)
{
    ep->closing = true;
    weft_tags_ep_disown(ep);
    if (ep->state == WEFT_EP_OPEN)
        (ep->echo ? ep->echo : ep->link)->handlers = weft_muted_handlers;
    if (ep->implicit)
        weft_hash_remove(&ep->worker->pairable, &ep->by_peer);
    if (ep->state == WEFT_EP_ENDED)
        weft_task_post(&ep->task);
}

void weft_ep_abort(weft_ep_t *ep)
{
    bool open = ep->state == WEFT_EP_OPEN;

    let_go(ep);
    ep->ledger.refusal = 0;
    if (open && !(ep->owes & WEFT_OWES_ACCEPT) && !weft_requests_unsent(ep))
        send_bye(ep);
    /* It lingers because sends that were reported done must still arrive. */
    weft_ep_end(ep, -ECANCELED, closed_here, open);
}

static void flushed(weft_op_t *op, int status)
{
    weft_ep_t *ep = weft_container_of(op, weft_ep_t, closer);

    if (weft_tags_ep_hold(ep, flushed))
        return;
    ep->close_status = ep->reported ? 0 : status;
    if (ep->state != WEFT_EP_OPEN) {
        weft_ep_end(ep, -ECANCELED, closed_here, false);
        return;
    }
    ep->owes |= WEFT_OWES_BYE;
    if (ep->owes == WEFT_OWES_BYE && weft_list_empty(&ep->replies))
        weft_ep_say_bye(ep);
}

int weft_ep_close(weft_ep_t *ep, uint32_t flags, weft_op_t *op)
{
    int status;

    ep->closer.done = flushed;
    status = weft_request_check(op ? op : &ep->closer, flags, WEFT_CLOSE_FORCE);
    if (status)
        return status;
    if (ep->closing)
        return weft_fail(-EALREADY, "the endpoint to %s is already being closed", ep->peer);
    ep->close_op = op;
    if (flags & WEFT_CLOSE_FORCE) {
        weft_ep_abort(ep);
    } else {
        let_go(ep);
        status = weft_ep_flush(ep, &ep->closer);
        if (status != WEFT_PENDING)
            flushed(&ep->closer, status);
    }
    return op ? WEFT_PENDING : 0;
}
