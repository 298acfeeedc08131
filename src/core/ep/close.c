/*
 * Closing an endpoint: a flush, the protocols' unfinished business, BYE, and then the links.
 *
 * BYE tells the peer that this is no crash, and how many of its segments arrived. So a peer whose
 * data all arrived sees its own flush and close succeed, even though nobody is left to answer.
 */
#include "core/ep/close.h"

#include <errno.h>

#include "core/ep/refusal.h"
#include "core/ep/request.h"

static const char closed_here[] = "the endpoint was closed";

static int send_bye(weft_ep_t *ep)
{
    uint8_t bye[9], *at = bye;

    weft_pack(&at, weft_lane_received(&ep->lane), 8);
    weft_pack(&at, ep->ledger.refusing, 1);
    return weft_ep_send_control(ep, WEFT_ID_BYE, bye, sizeof(bye));
}

void weft_on_bye(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg;
    if (length < 9) {
        weft_ep_violation(ep, "a short BYE");
        return;
    }
    weft_refusal_keep(&ep->ledger.refused, ((const uint8_t *)data)[8]);
    if (ep->ledger.confirmed < weft_load64(data, 0))
        ep->ledger.confirmed = weft_load64(data, 0);
    weft_ep_end(ep, -ESHUTDOWN, "the peer closed its endpoint", false);
}

static void let_go(weft_ep_t *ep)
{
    ep->closing = true;
    weft_ep_announce(ep, WEFT_EP_LET_GO);
    if (ep->state == WEFT_EP_OPEN)
        weft_lane_listen(ep);
    if (ep->state == WEFT_EP_ENDED)
        weft_task_post(&ep->task);
}

void weft_ep_abort(weft_ep_t *ep)
{
    bool open;

    let_go(ep);
    open = ep->state == WEFT_EP_OPEN;
    ep->ledger.refused = 0;
    if (open && !ep->queues.paused && !ep->queues.unsent)
        send_bye(ep);
    /* It lingers because sends that were reported done must still arrive. */
    weft_ep_end(ep, -ECANCELED, closed_here, open);
}

static int step_bye(weft_request_t *request)
{
    if (request->ep->queues.paused || send_bye(request->ep))
        return -EAGAIN;
    weft_ep_end(request->ep, -ECANCELED, closed_here, true);
    return 0;
}

static void said_bye(weft_op_t *op, int status)
{
    (void)op, (void)status;
}

static bool is_busy(weft_ep_t *ep)
{
    const weft_protocol_table_t *table = ep->worker->table;

    for (size_t i = 0; i < table->count; i++)
        if (table->rows[i]->is_busy && table->rows[i]->is_busy(ep))
            return true;
    return false;
}

/* It follows the replies that are owed. */
static void finish(weft_ep_t *ep, int status)
{
    static const weft_request_kind_t kind = {.step = step_bye};

    ep->closer.waits = ep->state == WEFT_EP_OPEN && is_busy(ep);
    if (ep->closer.waits)
        return;
    ep->closer.status = ep->reported ? 0 : status;
    ep->closer.own.done = said_bye;
    if (ep->state == WEFT_EP_OPEN)
        weft_request_submit_reply(weft_request_init(&ep->closer.own, ep, &kind, 0));
    else
        weft_ep_end(ep, -ECANCELED, closed_here, false);
}

void weft_ep_resume_close(weft_ep_t *ep)
{
    if (ep->state == WEFT_EP_OPEN)
        finish(ep, 0);
    else if (ep->silent)
        finish(ep, weft_ep_all_arrived(ep) ? 0 : ep->status);
}

static void flushed(weft_op_t *op, int status)
{
    finish(weft_container_of(op, weft_ep_t, closer.own), status);
}

int weft_ep_close(weft_ep_t *ep, uint32_t flags, weft_op_t *op)
{
    static const weft_op_t unreported = {.done = said_bye};
    int status = weft_request_check(op ? op : &unreported, flags, WEFT_CLOSE_FORCE);

    if (status)
        return status;
    if (ep->closing)
        return weft_fail(-EALREADY, "the endpoint to %s is already being closed", ep->peer);
    ep->closer.op = op;
    if (flags & WEFT_CLOSE_FORCE) {
        weft_ep_abort(ep);
    } else {
        let_go(ep);
        ep->closer.own.done = flushed;
        status = weft_ep_flush(ep, &ep->closer.own);
        if (status != WEFT_PENDING)
            finish(ep, status);
    }
    return op ? WEFT_PENDING : 0;
}
