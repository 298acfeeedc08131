/*
 * Closing an endpoint: a flush, the protocols' unfinished business, BYE, and then the links.
 *
 * BYE tells the peer that this is no crash, and how many of its segments arrived. So a peer whose
 * data all arrived sees its own flush and close succeed, even though nobody is left to answer.
 *
 * A local close sends LEAVE instead, and makes the endpoint an implicit one. A side whose endpoint
 * is implicit, and whose peer has left, retires it: that is the full close, with no op.
 */
#include "core/ep/close.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/flush.h"
#include "core/ep/refusal.h"
#include "core/ep/request.h"

static const char closed_here[] = "the endpoint was closed";
static const char closed_there[] = "the peer closed its endpoint";

typedef struct __attribute__((may_alias)) close {
    weft_op_head_t head;
    weft_ep_t *ep;
} close_t;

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
    weft_ep_end(ep, -ESHUTDOWN, closed_there, false);
}

static void let_go(weft_ep_t *ep)
{
    ep->closing = true;
    ep->closer.local = false;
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
    weft_ep_t *ep = request->ep;

    if (ep->queues.paused || send_bye(ep))
        return -EAGAIN;
    weft_ep_end(ep, ep->closing ? -ECANCELED : -ESHUTDOWN, ep->closing ? closed_here : closed_there,
                true);
    return 0;
}

static int step_leave(weft_request_t *request)
{
    if (weft_ep_send_control(request->ep, WEFT_ID_LEAVE, NULL, 0))
        return -EAGAIN;
    weft_task_post(&request->ep->task);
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
    static const weft_request_kind_t bye = {.step = step_bye}, leave = {.step = step_leave};

    ep->closer.waits = ep->state == WEFT_EP_OPEN && is_busy(ep);
    if (ep->closer.waits)
        return;
    ep->closer.status = ep->reported ? 0 : status;
    ep->closer.own->done = said_bye;
    if (ep->closer.local && ep->state != WEFT_EP_ENDED)
        weft_request_submit(weft_request_init(ep->closer.own, ep, &leave, 0));
    else if (ep->state == WEFT_EP_OPEN)
        weft_request_submit_reply(weft_request_init(ep->closer.own, ep, &bye, 0));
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
    finish(op->arg, status);
}

static void start(weft_ep_t *ep)
{
    int status;

    if (!ep->closer.own)
        ep->closer.own = calloc(1, sizeof(*ep->closer.own));
    if (!ep->closer.own) {
        let_go(ep);
        ep->closer.status = ep->reported ? 0 : -ENOMEM;
        weft_ep_end(ep, -ENOMEM, "out of memory for an orderly close", ep->state == WEFT_EP_OPEN);
        return;
    }
    ep->closer.own->done = flushed;
    ep->closer.own->arg = ep;
    status = weft_flush_start(ep, ep->closer.own);
    if (status != WEFT_PENDING)
        finish(ep, status);
}

/* ---- Closing one side ---- */

static void retire_if_unowned(weft_ep_t *ep)
{
    if (!ep->implicit || !ep->closer.peer_left || ep->closer.local || ep->closer.retiring)
        return;
    ep->closer.retiring = true;
    start(ep);
}

void weft_on_leave(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    ep->closer.peer_left = true;
    retire_if_unowned(ep);
}

void weft_ep_finish_leaving(weft_ep_t *ep)
{
    weft_op_t *op = ep->closer.op;

    ep->closer.op = NULL;
    ep->closer.local = false;
    ep->closer.left = ep->implicit = true;
    retire_if_unowned(ep);
    weft_close_report(op, weft_refusal_take(&ep->ledger.refused));
}

/* ---- The call ---- */

void weft_close_report(weft_op_t *op, int status)
{
    if (!op)
        return;
    weft_op_head_end(weft_op_head(op));
    op->done(op, status);
}

static int cancel(weft_op_t *op, weft_cancel_t how)
{
    weft_ep_t *ep = ((close_t *)op->internal)->ep;

    if (how == WEFT_CANCEL_HARMLESSLY || ep->state == WEFT_EP_ENDED)
        return -EBUSY;
    weft_ep_abort(ep);
    return 0;
}

int weft_ep_close(weft_ep_t *ep, uint32_t flags, weft_op_t *op)
{
    static const weft_op_t unreported = {.done = said_bye};
    WEFT_ENTER(ep->worker);
    int status =
        weft_request_check(op ? op : &unreported, flags, WEFT_CLOSE_FORCE | WEFT_CLOSE_LOCAL);

    if (status)
        return status;
    if (weft_ep_is_closed(ep))
        return weft_fail(-EALREADY, "the endpoint to %s is already being closed", ep->peer);
    ep->closer.op = op;
    if (op)
        *(close_t *)op->internal = (close_t){{cancel, ep->worker}, ep};
    if (ep->reported)
        ep->closer.status = 0;
    if (flags & WEFT_CLOSE_FORCE) {
        weft_ep_abort(ep);
    } else if (ep->closer.retiring) {
        let_go(ep);
    } else if (flags && (ep->state == WEFT_EP_OPEN || ep->state == WEFT_EP_CONNECTING ||
                         (ep->state == WEFT_EP_MEETING && (ep->queues.open || ep->unmet)))) {
        ep->closer.local = true;
        __atomic_store_n(&ep->user_data, NULL, __ATOMIC_RELAXED);
        start(ep);
    } else {
        let_go(ep);
        start(ep);
    }
    return op ? WEFT_PENDING : 0;
}
