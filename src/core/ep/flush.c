/* Flushes of an endpoint and of a worker, and the wait for room. */
#include "core/ep/flush.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/chore.h"
#include "core/ep/refusal.h"
#include "core/ep/request.h"

typedef struct __attribute__((may_alias)) flush {
    weft_request_t request;
    uint64_t rma_posted; /* before it */
} flush_t;

enum { PROMPT = 50000 }; /* nanoseconds, which include the sending of that put */

int weft_ep_sync(weft_ep_t *ep)
{
    if (ep->queues.waiting_count == WEFT_MAX_WAITING ||
        weft_ep_send_control(ep, WEFT_ID_SYNC, NULL, 0))
        return -EAGAIN;
    ep->ledger.asked = ep->ledger.data_end;
    ep->ledger.flushes_puts = ep->ledger.unapplied && weft_now() - ep->ledger.put_at < PROMPT;
    ep->ledger.unapplied = false;
    return 0;
}

/* ---- One endpoint ---- */

static int step_flush(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;
    const weft_tl_ops_t *ops = ep->lane.ops;

    if (!request->started) {
        if (weft_request_op(request) == ep->closer.own && weft_request_is_behind_held(request))
            return WEFT_HELD;
        if (weft_ep_has_rma_aside(ep))
            return -EAGAIN;
        request->mark = weft_ep_data_end(ep);
        ((flush_t *)request)->rma_posted = ep->ledger.rma_posted;
        if (ops->flush && ops->flush(ep->lane.link, &request->completion) == -EAGAIN)
            return -EAGAIN;
        request->started = true;
    }
    /* Replies come in order, so a SYNC also waits for every earlier request that needs one. */
    if (!ep->queues.waiting_count && !ep->ledger.unapplied) {
        if (ops->flush || request->mark <= ep->ledger.asked)
            return 0;
        /* The connection outlasts a local close. A peer that closed first may poll no more. */
        if (weft_request_op(request) == ep->closer.own && ep->closer.local) {
            request->mark = 0;
            return 0;
        }
    }
    return weft_ep_sync(ep) ? -EAGAIN : WEFT_PENDING;
}

/* The status of a flush after which all has arrived. A close reports a refusal at its own end. */
static int arrived(weft_ep_t *ep, const weft_op_t *op)
{
    return op == ep->closer.own ? 0 : weft_refusal_take(&ep->ledger.refused);
}

static int finish_flush(weft_request_t *request, int status)
{
    weft_ep_t *ep = request->ep;

    if (request->completion.status)
        return weft_ep_all_arrived(ep) ? arrived(ep, weft_request_op(request)) : ep->status;
    if (ep->ledger.confirmed < request->mark)
        ep->ledger.confirmed = request->mark;
    if (ep->ledger.rma_flushed < ((flush_t *)request)->rma_posted)
        ep->ledger.rma_flushed = ((flush_t *)request)->rma_posted;
    return status ? status : arrived(ep, weft_request_op(request));
}

int weft_flush_start(weft_ep_t *ep, weft_op_t *op)
{
    static const weft_request_kind_t kind = {
        .step = step_flush, .finish = finish_flush, .may_stop = true};

    if (ep->state == WEFT_EP_ENDED && weft_ep_all_arrived(ep))
        return ep->queues.open ? weft_request_submit_ended(weft_request_init(op, ep, &kind, 0))
                               : arrived(ep, op);
    if (ep->state < WEFT_EP_OPEN && !ep->queues.open && (!ep->unmet || op == ep->closer.own))
        return 0;
    return weft_request_submit(weft_request_init(op, ep, &kind, 0));
}

int weft_ep_flush(weft_ep_t *ep, weft_op_t *op)
{
    WEFT_ENTER(ep->worker);

    return weft_request_check(op, 0, 0) ? -EINVAL : weft_flush_start(ep, op);
}

static int step_writable(weft_request_t *request)
{
    return request->ep->queues.refusing ? -EAGAIN : weft_lane_room(&request->ep->lane);
}

int weft_ep_notify_writable(weft_ep_t *ep, weft_op_t *op)
{
    static const weft_request_kind_t kind = {.step = step_writable};
    WEFT_ENTER(ep->worker);
    int status = weft_request_check(op, 0, 0);

    return status ? status : weft_request_submit(weft_request_init(op, ep, &kind, 0));
}

/* ---- Every endpoint ---- */

typedef struct worker_flush {
    weft_op_t *op; /* NULL once its deadline has passed */
    size_t open;
    int status;
    char *why;
    weft_op_t flushes[];
} worker_flush_t;

/* In the application's op. */
typedef struct __attribute__((may_alias)) handle {
    weft_op_head_t head;
    worker_flush_t *flush;
    weft_chore_t chore;
} handle_t;

static void report(weft_op_t *op, int status)
{
    weft_op_head_end(weft_op_head(op));
    op->done(op, status);
}

static void report_cancelled(weft_chore_t *chore)
{
    report(weft_container_of(weft_container_of(chore, handle_t, chore), weft_op_t, internal),
           weft_fail(-ECANCELED, "the flush was cancelled"));
}

static int cancel(weft_op_t *op, weft_cancel_t how)
{
    handle_t *handle = (handle_t *)op->internal;

    if (how == WEFT_CANCEL_HARMLESSLY || !handle->flush)
        return -EBUSY;
    handle->flush->op = NULL;
    handle->flush = NULL;
    weft_chore_add(handle->head.worker, &handle->chore, report_cancelled);
    return 0;
}

static void note_failure(worker_flush_t *flush, int status)
{
    if (status < 0 && !flush->status) {
        flush->status = status;
        flush->why = strdup(weft_last_error());
    }
}

static int end_worker_flush(worker_flush_t *flush)
{
    int status = flush->status;

    if (status)
        weft_set_error("%s", flush->why ? flush->why : weft_strerror(status));
    free(flush->why);
    free(flush);
    return status;
}

static void ep_flushed(weft_op_t *part, int status)
{
    worker_flush_t *flush = part->arg;
    weft_op_t *op = flush->op;

    note_failure(flush, status);
    if (--flush->open)
        return;
    status = end_worker_flush(flush);
    if (op)
        report(op, status);
}

static bool worth_flushing(const weft_ep_t *ep)
{
    if (ep->closing || ep->state == WEFT_EP_ENDED)
        return false;
    return ep->queues.open || ep->ledger.refused || weft_ep_data_end(ep) > ep->ledger.confirmed ||
           ep->ledger.rma_posted != ep->ledger.rma_flushed;
}

int weft_worker_flush(weft_worker_t *worker, weft_op_t *op)
{
    WEFT_ENTER(worker);
    worker_flush_t *flush;
    size_t count = 0;

    if (weft_request_check(op, 0, 0))
        return -EINVAL;
    __atomic_thread_fence(__ATOMIC_SEQ_CST); /* for puts through a mapping, which are not counted */
    weft_list_each (node, &worker->used) {
        weft_ep_t *ep = weft_container_of(node, weft_ep_t, used_node);

        if (worth_flushing(ep))
            count++;
        else
            weft_ep_set_unused(ep);
    }
    flush = malloc(sizeof(*flush) + count * sizeof(weft_op_t));
    if (!flush)
        return weft_fail(-ENOMEM, "out of memory to flush %zu endpoints", count);
    *flush = (worker_flush_t){.op = op};
    weft_list_each (node, &worker->used) {
        weft_ep_t *ep = weft_container_of(node, weft_ep_t, used_node);
        weft_op_t *part = &flush->flushes[flush->open];
        int status;

        part->done = ep_flushed;
        part->arg = flush;
        status = weft_flush_start(ep, part);
        flush->open += status == WEFT_PENDING;
        note_failure(flush, status);
    }
    if (!flush->open)
        return end_worker_flush(flush);
    *(handle_t *)op->internal = (handle_t){{cancel, worker}, .flush = flush};
    return WEFT_PENDING;
}
