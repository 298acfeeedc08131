/* An endpoint's queues of requests: back-pressure, order, replies and completion. */
#include "core/ep/request.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/chore.h"
#include "core/ep/refusal.h"
#include "core/mem/local.h"

static weft_request_t *request_of(weft_list_t *node)
{
    return weft_container_of(node, weft_request_t, node);
}

static weft_request_t *waiter_of(weft_list_t *node)
{
    return weft_container_of(node, weft_request_t, wait_node);
}

int weft_request_check(const weft_op_t *op, uint32_t flags, uint32_t known)
{
    if (!op || !op->done)
        return weft_fail(-EINVAL, "the operation needs a weft_op_t whose `done` is set");
    if (flags & ~known)
        return weft_fail(-EINVAL, "flags 0x%x are unknown to this call of Weft %s", flags & ~known,
                         weft_version());
    return 0;
}

static bool clear_to_send(const weft_ep_t *ep)
{
    return ep->state == WEFT_EP_OPEN && !ep->queues.paused && !ep->queues.moving &&
           weft_list_empty(&ep->queues.sends);
}

static void update_limits(weft_ep_t *ep)
{
    const weft_worker_t *worker = ep->worker;

    ep->inject_limit = ep->send_limit = 0;
    if (!clear_to_send(ep) || !weft_list_empty(&ep->queues.held) ||
        weft_list_empty(&ep->used_node) || weft_bond_is_asleep(ep))
        return;
    ep->inject_limit = WEFT_MAX_INJECT + 1;
    if (ep->lane.device->batches)
        return; /* only a request can stay open while it is batched */
    ep->send_limit = weft_lane_max_segment(&ep->lane) + 1;
    if (ep->lane.device->caps & WEFT_CAP_ZCOPY && ep->send_limit > worker->zcopy_min)
        ep->send_limit = worker->zcopy_min;
    if (worker->rndv_min && ep->send_limit > worker->rndv_min)
        ep->send_limit = worker->rndv_min;
}

/* Puts a request before `place`, which is a list for its end. */
static void enqueue(weft_request_t *request, weft_list_t *place)
{
    weft_list_append(place, &request->node);
    request->ep->queues.unsent += request->kind->carries_data;
    update_limits(request->ep);
}

/* Takes the request that follows `place`, which is a list for its first. */
static weft_request_t *dequeue(weft_list_t *place)
{
    weft_request_t *request = request_of(weft_list_pop(place));

    request->ep->queues.unsent -= request->kind->carries_data;
    update_limits(request->ep);
    return request;
}

static weft_request_t *take_waiter(weft_ep_t *ep)
{
    weft_request_t *request = waiter_of(weft_list_pop(&ep->queues.waiting));

    request->awaiting = false;
    ep->queues.waiting_count--;
    ep->queues.unsent -= request->kind->carries_data;
    return request;
}

/* ---- Completion ---- */

typedef struct request_flow {
    weft_flow_t flow;
    bool holds_flushes;
} request_flow_t;

static request_flow_t *flow_of(const weft_request_t *request)
{
    return weft_container_of(request->cursor.on_gpu.flow, request_flow_t, flow);
}

static void end_flow(weft_request_t *request)
{
    request_flow_t *own = flow_of(request);

    if (own->holds_flushes && !--request->ep->queues.on_gpu && weft_ep_has_queue(request->ep))
        weft_ep_pump_later(request->ep);
    weft_flow_end(&own->flow);
    free(own);
}

/* The final status of a request, with weft_last_error() set for a failure. */
static int conclude(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;
    int status = request->completion.status;

    /* A peer that has what it needs may close before its card or its core has confirmed it. */
    if (status && ep->status && !request->why)
        status = request->mark && request->mark <= ep->ledger.confirmed ? 0 : ep->status;
    if (request->cancelled)
        status = weft_fail(-ECANCELED, "the operation was cancelled");
    else if (request->kind->finish)
        status = request->kind->finish(request, status);
    weft_op_head_end(&request->head);
    weft_reg_put(request->reg);
    if (weft_cursor_is_on_gpu(&request->cursor) && request->cursor.on_gpu.flow)
        end_flow(request);
    if (request->why)
        weft_set_error("%s", request->why);
    else if (status && status == ep->status)
        weft_ep_error(ep);
    else if (status == -ECONNABORTED)
        weft_refusal_take(&(uint8_t){weft_refusal_for(status)});
    free(request->why);
    weft_ep_count_closed(ep);
    return status;
}

static void report(weft_chore_t *chore)
{
    weft_request_t *request = weft_container_of(chore, weft_request_t, chore);
    weft_op_t *op = weft_request_op(request);

    op->done(op, conclude(request));
}

static void complete(weft_tl_completion_t *completion)
{
    weft_request_t *request = weft_container_of(completion, weft_request_t, completion);

    if (request->head.worker->borrowed && !request->internal && !request->ep->parent)
        weft_chore_add(request->head.worker, &request->chore, report);
    else
        report(&request->chore);
}

void weft_request_fail(weft_request_t *request, int status)
{
    if (status && !request->completion.status) {
        request->completion.status = status;
        request->why = request->ep->status ? NULL : strdup(weft_last_error());
    }
}

/* The reply is one more part of the request. */
void weft_request_await(weft_request_t *request)
{
    weft_queues_t *queues = &request->ep->queues;

    weft_list_append(&queues->waiting, &request->wait_node);
    request->awaiting = true;
    queues->waiting_count++;
    queues->unsent += request->kind->carries_data;
    request->completion.parts++;
}

void weft_request_await_batch(weft_request_t *request)
{
    request->batched_at = weft_lane_sent(&request->ep->lane);
    weft_list_append(&request->ep->queues.batched, &request->wait_node);
    request->completion.parts++;
}

static bool is_handed_over(const weft_ep_t *ep, uint64_t segments)
{
    const weft_lane_t *lane = &ep->lane;

    return lane->link && !ep->queues.moving &&
           (!lane->device->batches ||
            (int64_t)(lane->link->handed_over + lane->sent - segments) >= 0);
}

/* Completes those that the transport has handed over; or all, once the endpoint has ended. */
static void finish_batched(weft_ep_t *ep, int status)
{
    weft_list_t *batched = &ep->queues.batched;

    while (!weft_list_empty(batched) &&
           (status || is_handed_over(ep, waiter_of(batched->next)->batched_at)))
        weft_tl_complete(&waiter_of(weft_list_pop(batched))->completion, status);
}

/* Takes the last result of a request's step. */
static void stepped(weft_request_t *request, int status)
{
    if (status == WEFT_PENDING)
        weft_request_await(request);
    else
        weft_request_fail(request, status);
}

void weft_requests_fail(weft_ep_t *ep)
{
    weft_queues_t *queues = &ep->queues;
    weft_list_t *all[] = {&queues->bulk, &queues->held, &queues->sends, &queues->replies};

    finish_batched(ep, ep->status);
    while (!weft_list_empty(&queues->waiting))
        weft_tl_complete(&take_waiter(ep)->completion, ep->status);
    for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); i++)
        while (!weft_list_empty(all[i]))
            weft_tl_complete(&dequeue(all[i])->completion, ep->status);
}

/* ---- Cancelling ---- */

static void pump_chore(weft_chore_t *chore)
{
    weft_ep_pump(weft_container_of(chore, weft_ep_t, queues.pump));
}

void weft_ep_pump_later(weft_ep_t *ep)
{
    if (weft_list_empty(&ep->queues.pump.node))
        weft_chore_add(ep->worker, &ep->queues.pump, pump_chore);
}

static void report_cancelled(weft_request_t *request)
{
    request->cancelled = true;
    request->completion.parts = 0;
    weft_chore_add(request->head.worker, &request->chore, report);
}

static void free_copy(weft_op_t *op, int status)
{
    (void)status;
    free(op);
}

weft_request_t *weft_request_abandon(weft_request_t *request)
{
    weft_op_t *op = request->completion.parts == 1 ? malloc(sizeof(*op)) : NULL;
    weft_request_t *copy;

    if (!op)
        return NULL;
    *op = *weft_request_op(request);
    op->done = free_copy;
    copy = (weft_request_t *)op->internal;
    weft_list_init(&copy->node);
    /* A buffer whose callbacks have failed is touched no more. */
    copy->cursor = (weft_cursor_t){request->cursor.left, 0, WEFT_BUFFER_PACKED, true, -ECANCELED};
    copy->completion.status = -ECANCELED;
    copy->cancelled = copy->internal = true;
    copy->reg = NULL;
    copy->why = NULL;
    request->ep->queues.open++;
    if (request->awaiting) {
        weft_list_append(&request->wait_node, &copy->wait_node);
        weft_list_remove(&request->wait_node);
    }
    report_cancelled(request);
    return copy;
}

static int cancel(weft_op_t *op, weft_cancel_t how)
{
    weft_request_t *request = (weft_request_t *)op->internal;
    bool midway = how >= WEFT_CANCEL_MIDWAY;
    int status = -EBUSY;

    if (!request->completion.parts || request->cancelled || request->ep->state == WEFT_EP_ENDED)
        return -EBUSY; /* its callback is on its way */
    if (weft_list_empty(&request->node)) {
        if (request->kind->cancel)
            status = request->kind->cancel(request, how);
        else if (midway && request->awaiting && weft_request_abandon(request))
            status = 0;
    } else if (request->completion.parts == 1 &&
               (!request->started || (midway && request->kind->may_stop))) {
        report_cancelled(dequeue(request->node.prev));
        weft_ep_pump_later(request->ep);
        status = 0;
    } else if (!request->started && weft_cursor_is_on_gpu(&request->cursor)) {
        /* Its other parts are copies out of its buffer, and the last of them completes it. */
        dequeue(request->node.prev)->cancelled = true;
        request->completion.parts--;
        weft_ep_pump_later(request->ep);
        status = 0;
    }
    return status && how == WEFT_CANCEL_BY_FORCE ? weft_ep_end_for_deadline(request->ep, how)
                                                 : status;
}

/* ---- Submission ---- */

void weft_ep_pause(weft_ep_t *ep, bool paused)
{
    ep->queues.paused = paused;
    update_limits(ep);
}

void weft_ep_set_unused(weft_ep_t *ep)
{
    weft_list_remove(&ep->used_node);
    update_limits(ep);
}

int weft_ep_ready(weft_ep_t *ep)
{
    if (!ep->inject_limit) {
        if (weft_list_empty(&ep->used_node) && !ep->parent)
            weft_list_append(&ep->worker->used, &ep->used_node);
        weft_bond_watch(ep);
        update_limits(ep);
    }
    if (ep->state == WEFT_EP_IDLE)
        ep->worker->table->connector->connect(ep);
    if (ep->state == WEFT_EP_ENDED)
        return weft_ep_error(ep);
    return clear_to_send(ep) ? 0 : -EAGAIN;
}

/* `status` is 0 if the request may step now, or -EAGAIN. Its first part is its step. */
static int submit(weft_request_t *request, weft_list_t *queue, int status)
{
    weft_ep_t *ep = request->ep;

    request->head = (weft_op_head_t){cancel, ep->worker};
    request->completion = (weft_tl_completion_t){complete, 1, 0};
    weft_list_init(&request->node);
    ep->queues.open++;
    if (status == 0)
        status = request->kind->step(request);
    if (status == -EAGAIN || status == WEFT_HELD) {
        enqueue(request, status == WEFT_HELD ? &ep->queues.held : queue);
        ep->counters.queued += queue == &ep->queues.sends;
        return WEFT_PENDING;
    }
    stepped(request, status);
    return --request->completion.parts ? WEFT_PENDING : conclude(request);
}

int weft_request_submit(weft_request_t *request)
{
    int status = weft_ep_ready(request->ep);

    return status && status != -EAGAIN ? status
                                       : submit(request, &request->ep->queues.sends, status);
}

int weft_request_submit_ended(weft_request_t *request)
{
    weft_task_post(&request->ep->task);
    return submit(request, &request->ep->queues.sends, -EAGAIN);
}

static int submit_to(weft_request_t *request, weft_list_t *queue)
{
    weft_ep_t *ep = request->ep;
    bool clear = ep->state == WEFT_EP_OPEN && !ep->queues.moving && weft_list_empty(queue);

    return submit(request, queue, clear ? 0 : -EAGAIN);
}

int weft_request_submit_reply(weft_request_t *request)
{
    return submit_to(request, &request->ep->queues.replies);
}

int weft_request_submit_bulk(weft_request_t *request)
{
    return submit_to(request, &request->ep->queues.bulk);
}

/* ---- Pumping ---- */

/* The background thread leaves a buffer that has callbacks to the application's own. */
static int step(weft_request_t *request)
{
    weft_worker_t *worker = request->head.worker;

    if (request->ep->queues.moving)
        return -EAGAIN;
    if (worker->borrowed && weft_cursor_is_bound(&request->cursor)) {
        weft_ep_pump_later(request->ep);
        return -EAGAIN;
    }
    weft_worker_note_help(worker);
    weft_bond_watch(request->ep); /* it may have gone to sleep while the request waited */
    return request->kind->step(request);
}

static void finish_step(weft_request_t *request, int status)
{
    stepped(request, status);
    weft_tl_complete(&request->completion, 0);
}

static void pump_in_order(weft_ep_t *ep, weft_list_t *queue)
{
    while (ep->state == WEFT_EP_OPEN && !weft_list_empty(queue)) {
        weft_request_t *request = request_of(queue->next);
        int status = step(request);

        if (status == -EAGAIN)
            return;
        finish_step(dequeue(queue), status);
    }
}

/* A request that has started is first in `sends` until it has finished: no two ever interleave. */
static void pump_sends(weft_ep_t *ep)
{
    weft_list_t *held = &ep->queues.held, *sends = &ep->queues.sends;
    bool still_held = false;

    while (ep->state == WEFT_EP_OPEN && !ep->queues.paused) {
        bool under_way = !weft_list_empty(sends) && request_of(sends->next)->started;
        weft_list_t *queue = under_way || still_held || weft_list_empty(held) ? sends : held;
        weft_request_t *request = request_of(queue->next);
        int status = weft_list_empty(queue) ? -EAGAIN : step(request);

        if (status == -EAGAIN) {
            if (queue == held && request->started)
                enqueue(dequeue(held), sends->next);
            return;
        }
        if (status != WEFT_HELD)
            finish_step(dequeue(queue), status);
        else if (queue == sends)
            enqueue(dequeue(sends), held);
        else
            still_held = true;
    }
}

void weft_ep_pump(weft_ep_t *ep)
{
    if (ep->worker->table->connector->pump(ep))
        return;
    ep->queues.refusing = false;
    update_limits(ep);
    finish_batched(ep, 0);
    pump_in_order(ep, &ep->queues.replies);
    pump_in_order(ep, &ep->queues.bulk);
    pump_sends(ep);
}

void weft_request_resume(weft_request_t *request, const weft_request_kind_t *kind)
{
    weft_ep_t *ep = request->ep;

    request->kind = kind;
    request->completion.parts++;
    enqueue(request, &ep->queues.bulk);
    if (ep->queues.bulk.next == &request->node)
        pump_in_order(ep, &ep->queues.bulk);
}

void weft_request_retry(weft_request_t *request)
{
    weft_list_t *first = request->ep->queues.sends.next;

    request->completion.parts++;
    enqueue(request, first != &request->ep->queues.sends && request_of(first)->started ? first->next
                                                                                       : first);
}

/* ---- Buffers on a GPU ---- */

static void landed(weft_flow_t *flow, int status)
{
    weft_request_t *request = weft_container_of(flow->completion, weft_request_t, completion);

    weft_request_fail(request, status);
    if (request->ep->state == WEFT_EP_OPEN && !weft_list_empty(&request->node))
        weft_ep_pump(request->ep);
    weft_tl_complete(&request->completion, 0);
}

int weft_request_start_flow(weft_request_t *request)
{
    request_flow_t *own;

    if (request->cursor.on_gpu.flow)
        return 0;
    own = malloc(sizeof(*own));
    if (!own)
        return weft_fail(-ENOMEM, "out of memory to stage a buffer");
    *own = (request_flow_t){
        .flow = {&request->head.worker->copier, &request->completion, .landed = landed}};
    weft_cursor_start_flow(&request->cursor, &own->flow);
    return 0;
}

void weft_request_hold_flushes(weft_request_t *request)
{
    flow_of(request)->holds_flushes = true;
    request->ep->queues.on_gpu++;
}

void weft_request_prefetch(weft_request_t *request)
{
    if (weft_request_start_flow(request) == 0)
        weft_flow_prefetch(request->cursor.on_gpu.flow);
}

/* ---- Replies ---- */

/* The last of the oldest waiting request's reply has come. */
static void answered(weft_ep_t *ep)
{
    weft_request_t *request = take_waiter(ep);

    finish_batched(ep, 0); /* a flush completes after them */
    request->answered = true;
    weft_tl_complete(&request->completion, 0);
    if (ep->bond)
        pump_in_order(ep, &ep->queues.bulk);
    pump_sends(ep);
}

static int take_synced(weft_request_t *request, const void *data, size_t length)
{
    if (length != 1)
        return -EPROTO;
    weft_refusal_keep(&request->ep->ledger.refused, *(const uint8_t *)data);
    return 0;
}

bool weft_reply_waits(weft_ep_t *ep, const void *data, size_t length)
{
    (void)data, (void)length;
    return !weft_list_empty(&ep->queues.waiting) &&
           weft_cursor_is_bound(&waiter_of(ep->queues.waiting.next)->cursor);
}

void *weft_reply_place(weft_ep_t *ep, size_t length)
{
    const weft_request_t *request = waiter_of(ep->queues.waiting.next);

    /* Any other request may be cancelled, and give its buffer back, while a segment arrives. */
    return ep->parent && !weft_list_empty(&ep->queues.waiting)
               ? weft_cursor_place(&request->cursor, length)
               : NULL;
}

void weft_on_reply(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_request_t *request = waiter_of(ep->queues.waiting.next);
    int status = -EPROTO;

    (void)arg;
    if (!weft_list_empty(&ep->queues.waiting))
        status = (request->kind->reply ? request->kind->reply : take_synced)(request, data, length);
    if (status < 0)
        weft_ep_violation(ep, "a reply that nothing awaits");
    else if (status == 0)
        answered(ep);
}

void weft_on_refusal(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_request_t *request = waiter_of(ep->queues.waiting.next);
    uint8_t refusal = length == 1 ? *(const uint8_t *)data : 0;

    (void)arg;
    if (!refusal || weft_list_empty(&ep->queues.waiting) || !request->kind->reply) {
        weft_ep_violation(ep, "a refusal of nothing");
        return;
    }
    weft_request_fail(request, weft_refusal_take(&refusal));
    answered(ep);
}
