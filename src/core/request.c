/* An endpoint's queues of requests: back-pressure, order, replies and completion. */
#include "core/request.h"

#include <errno.h>
#include <stdlib.h>

#include "core/pin.h"
#include "core/protocol.h"
#include "core/refusal.h"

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
    return ep->state == WEFT_EP_OPEN && !ep->owes && weft_list_empty(&ep->queue);
}

static void update_limits(weft_ep_t *ep)
{
    ep->inject_limit = ep->send_limit = 0;
    if (!clear_to_send(ep) || !weft_list_empty(&ep->held) || weft_list_empty(&ep->used_node))
        return;
    ep->inject_limit = WEFT_MAX_INJECT + 1;
    ep->send_limit = ep->link->max_segment + 1;
    if (ep->device->caps & WEFT_CAP_ZCOPY && ep->send_limit > ep->worker->zcopy_min)
        ep->send_limit = ep->worker->zcopy_min;
    if (ep->worker->rndv_min && ep->send_limit > ep->worker->rndv_min)
        ep->send_limit = ep->worker->rndv_min;
}

/* ---- Completion ---- */

/* The final status of a request, with weft_last_error() set for a failure. */
static int conclude(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;
    int status = request->completion.status;

    /* A peer that has what it needs may close before its card or its core has confirmed it. */
    if (status && ep->status && !request->why)
        status = request->mark && request->mark <= ep->ledger.confirmed ? 0 : ep->status;
    if (request->kind->finish)
        status = request->kind->finish(request, status);
    weft_unpin(request->pin);
    if (request->why)
        weft_set_error("%s", request->why);
    else if (status && status == ep->status)
        weft_ep_error(ep);
    free(request->why);
    if (--ep->requests == 0 && ep->state == WEFT_EP_ENDED)
        weft_task_post(&ep->task);
    return status;
}

static void complete(weft_tl_completion_t *completion)
{
    weft_request_t *request = weft_container_of(completion, weft_request_t, completion);
    weft_op_t *op = weft_request_op(request);

    op->done(op, conclude(request));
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
    weft_list_append(&request->ep->waiting, &request->wait_node);
    request->ep->waiting_count++;
    request->completion.parts++;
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
    weft_list_t *node;

    while ((node = weft_list_pop(&ep->waiting)))
        weft_tl_complete(&waiter_of(node)->completion, ep->status);
    while ((node = weft_list_pop(&ep->held)) || (node = weft_list_pop(&ep->queue)) ||
           (node = weft_list_pop(&ep->replies)))
        weft_tl_complete(&request_of(node)->completion, ep->status);
}

bool weft_requests_unsent(const weft_ep_t *ep)
{
    weft_list_each (node, &ep->queue)
        if (request_of(node)->kind->carries_data)
            return true;
    weft_list_each (node, &ep->waiting)
        if (waiter_of(node)->kind->carries_data)
            return true;
    return !weft_list_empty(&ep->held) || !weft_list_empty(&ep->tags.tickets);
}

/* ---- Submission ---- */

void weft_ep_set_unused(weft_ep_t *ep)
{
    weft_list_remove(&ep->used_node);
    update_limits(ep);
}

int weft_ep_ready(weft_ep_t *ep)
{
    if (weft_list_empty(&ep->used_node)) {
        weft_list_append(&ep->worker->used, &ep->used_node);
        update_limits(ep);
    }
    if (ep->state == WEFT_EP_IDLE)
        weft_connect(ep);
    if (ep->state == WEFT_EP_ENDED)
        return weft_ep_error(ep);
    return clear_to_send(ep) ? 0 : -EAGAIN;
}

/* `status` is 0 if the request may step now, or -EAGAIN. Its first part is its step. */
static int submit(weft_request_t *request, weft_list_t *queue, int status)
{
    weft_ep_t *ep = request->ep;

    request->completion = (weft_tl_completion_t){complete, 1, 0};
    ep->requests++;
    if (status == 0)
        status = request->kind->step(request);
    if (status == -EAGAIN || status == WEFT_HELD) {
        weft_list_append(status == WEFT_HELD ? &ep->held : queue, &request->node);
        ep->queued += queue == &ep->queue;
        update_limits(ep);
        return WEFT_PENDING;
    }
    stepped(request, status);
    return --request->completion.parts ? WEFT_PENDING : conclude(request);
}

int weft_request_submit(weft_request_t *request)
{
    int status = weft_ep_ready(request->ep);

    return status && status != -EAGAIN ? status : submit(request, &request->ep->queue, status);
}

int weft_request_submit_reply(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;
    bool clear = ep->state == WEFT_EP_OPEN && weft_list_empty(&ep->replies);

    return submit(request, &ep->replies, clear ? 0 : -EAGAIN);
}

/* Steps the requests of a queue in order. Says whether it emptied the queue. */
static bool pump_queue(weft_ep_t *ep, weft_list_t *queue)
{
    while (ep->state == WEFT_EP_OPEN && !weft_list_empty(queue)) {
        weft_request_t *request = request_of(queue->next);
        int status = request->kind->step(request);

        if (status == -EAGAIN || (status == WEFT_HELD && queue == &ep->held))
            return false;
        weft_list_pop(queue);
        if (status == WEFT_HELD)
            weft_list_append(&ep->held, &request->node);
        update_limits(ep);
        if (status == WEFT_HELD)
            continue;
        stepped(request, status);
        weft_tl_complete(&request->completion, 0);
    }
    return ep->state == WEFT_EP_OPEN;
}

void weft_ep_pump(weft_ep_t *ep)
{
    bool replied;

    if (weft_connect_pump(ep))
        return;
    update_limits(ep);
    replied = pump_queue(ep, &ep->replies);
    pump_queue(ep, &ep->held);
    pump_queue(ep, &ep->queue);
    if (replied && ep->owes & WEFT_OWES_BYE)
        weft_ep_say_bye(ep);
}

/* Takes the oldest waiting request off that list, as the last of its reply has come. */
static void answered(weft_ep_t *ep)
{
    weft_request_t *request = waiter_of(weft_list_pop(&ep->waiting));

    ep->waiting_count--;
    request->answered = true;
    weft_tl_complete(&request->completion, 0);
    if (!weft_list_empty(&ep->queue) || !weft_list_empty(&ep->held))
        weft_ep_pump(ep);
}

static int take_synced(weft_request_t *request, const void *data, size_t length)
{
    weft_ledger_t *ledger = &request->ep->ledger;

    if (length != 1)
        return -EPROTO;
    if (!ledger->refusal)
        ledger->refusal = *(const uint8_t *)data;
    return 0;
}

void weft_on_reply(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_request_t *request = waiter_of(ep->waiting.next);
    int status = -EPROTO;

    (void)arg;
    if (!weft_list_empty(&ep->waiting))
        status = (request->kind->reply ? request->kind->reply : take_synced)(request, data, length);
    if (status < 0)
        weft_ep_violation(ep, "a reply that nothing awaits");
    else if (status == 0)
        answered(ep);
}

void weft_on_refusal(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_request_t *request = waiter_of(ep->waiting.next);
    uint8_t refusal = length == 1 ? *(const uint8_t *)data : 0;

    (void)arg;
    if (!refusal || weft_list_empty(&ep->waiting) || !request->kind->refusable) {
        weft_ep_violation(ep, "a refusal of nothing");
        return;
    }
    weft_request_fail(request, weft_refusal_take(&refusal));
    answered(ep);
}
