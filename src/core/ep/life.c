/* Makes endpoints, takes the transports' upcalls, and winds up those that have ended. */
#include "core/ep/life.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/background.h"
#include "core/ep/chore.h"
#include "core/ep/close.h"
#include "core/ep/flight.h"
#include "core/ep/journal.h"
#include "core/ep/move.h"
#include "core/ep/refusal.h"
#include "core/ep/reply.h"
#include "core/mem/cache.h"

static const weft_message_t messages[] = {
    {WEFT_ID_BYE, WEFT_CONNECTED | WEFT_ON_SIDES, weft_on_bye, NULL},
    {WEFT_ID_FAULT, WEFT_IN_HANDSHAKE | WEFT_CONNECTED, weft_on_fault, NULL},
    {WEFT_ID_SYNC, WEFT_ALWAYS | WEFT_ON_SIDES, weft_on_sync, NULL},
    {WEFT_ID_REPLY, WEFT_ALWAYS | WEFT_ON_SIDES, weft_on_reply, weft_reply_place, weft_reply_waits},
    {WEFT_ID_REFUSAL, WEFT_ALWAYS | WEFT_ON_SIDES, weft_on_refusal, NULL},
    {WEFT_ID_LEAVE, WEFT_WHILE_OPEN, weft_on_leave, NULL},
    {WEFT_ID_ASK, WEFT_UNNUMBERED, weft_on_ask, NULL},
    {WEFT_ID_ACK, WEFT_UNNUMBERED, weft_on_ack, NULL},
    {WEFT_ID_PART, WEFT_UNNUMBERED, weft_on_part, NULL},
    {0},
};

weft_protocol_t weft_ep_protocol = {.messages = messages};

void weft_ep_free(weft_ep_t *ep)
{
    weft_ep_announce(ep, WEFT_EP_FREED);
    weft_task_cancel(&ep->task);
    weft_list_remove(&ep->node);
    weft_list_remove(&ep->used_node);
    weft_list_remove(&ep->queues.pump.node);
    if (ep->parent && !--ep->parent->links && ep->parent->state == WEFT_EP_ENDED)
        weft_task_post(&ep->parent->task);
    ep->worker->ep_count--;
    ep->worker->uninvited -= ep->uninvited;
    free(ep->closer.own);
    free(ep->why);
    free(ep->peer);
    free(ep);
}

static void report(weft_ep_t *ep)
{
    weft_worker_t *worker = ep->worker;
    bool expected = worker->on_error || ep->status == -ESHUTDOWN;

    ep->reported = true;
    weft_ep_error(ep);
    weft_log(expected ? WEFT_LOG_DEBUG : WEFT_LOG_WARN, "%s", weft_last_error());
    if (worker->on_error)
        worker->on_error(worker->error_arg, ep, ep->status,
                         ep->why ? ep->why : weft_strerror(ep->status));
}

/* The task of an endpoint that has ended, which whatever it has to wait for posts again; or of one
 * that has been closed on this side alone. */
static void wind_up(weft_task_t *task)
{
    weft_ep_t *ep = weft_container_of(task, weft_ep_t, task);
    weft_op_t *op;
    int status;

    if (ep->state != WEFT_EP_ENDED) {
        weft_ep_finish_leaving(ep);
        return;
    }
    if (ep->links)
        return; /* the card may still hold buffers, and those requests are the oldest */
    if (ep->bond)
        weft_flights_fail(ep);
    weft_requests_fail(ep);
    if (!ep->silent) {
        weft_ep_announce(ep, WEFT_EP_SILENT);
        ep->silent = true;
        weft_ep_settle(ep);
    }
    if (ep->queues.open)
        return;
    if (!weft_ep_is_closed(ep) && !ep->reported)
        report(ep);
    if (!weft_ep_is_closed(ep) && !ep->implicit)
        return;
    op = ep->closer.op;
    status = ep->closer.status ? weft_ep_error(ep) : weft_refusal_take(&ep->ledger.refused);
    weft_ep_free(ep);
    weft_close_report(op, status);
}

weft_ep_t *weft_ep_new(weft_worker_t *worker, weft_ep_state_t state)
{
    static const weft_tl_component_t no_transport = {.name = ""};
    static const weft_tl_device_t no_device = {.component = &no_transport};
    static uint64_t serials;
    weft_ep_t *ep = calloc(1, worker->table->ep_size);

    if (!ep)
        return NULL;
    ep->serial = __atomic_add_fetch(&serials, 1, __ATOMIC_RELAXED);
    ep->worker = worker;
    ep->state = state;
    ep->lane.device = &no_device;
    weft_list_init(&ep->queues.pump.node);
    weft_list_init(&ep->used_node);
    weft_list_init(&ep->queues.replies);
    weft_list_init(&ep->queues.bulk);
    weft_list_init(&ep->queues.held);
    weft_list_init(&ep->queues.sends);
    weft_list_init(&ep->queues.waiting);
    weft_list_init(&ep->queues.batched);
    weft_task_init_callback(&ep->task, &worker->queue, wind_up);
    weft_list_append(&worker->eps, &ep->node);
    worker->ep_count++;
    weft_ep_announce(ep, WEFT_EP_MADE);
    return ep;
}

void weft_ep_make_side(weft_ep_t *ep, weft_ep_t *parent)
{
    ep->parent = parent;
    parent->links++;
    ep->closing = true;
    ep->task.calls_back = false;
    ep->worker->uninvited -= ep->uninvited;
    ep->uninvited = false;
}

void *weft_ep_user_data(const weft_ep_t *ep)
{
    return __atomic_load_n(&ep->user_data, __ATOMIC_ACQUIRE); /* pairs with the next function */
}

void weft_ep_set_user_data(weft_ep_t *ep, void *user_data)
{
    __atomic_store_n(&ep->user_data, user_data, __ATOMIC_RELEASE);
}

/* ---- Upcalls ---- */

static weft_worker_t *worker_of(const weft_tl_iface_t *iface)
{
    return weft_container_of(iface->worker, weft_worker_t, tl);
}

static int accepted(weft_tl_link_t *link)
{
    weft_worker_t *worker = worker_of(link->iface);
    /* Past the limit itself, a peer is refused in the handshake, and so hears why. */
    bool room = !worker->ending && worker->uninvited <= 2 * worker->accept_limit;
    weft_ep_t *ep = room ? weft_ep_new(worker, WEFT_EP_INCOMING) : NULL;

    if (!ep)
        return -ENOMEM;
    ep->uninvited = true;
    worker->uninvited++;
    weft_background_call(worker);
    weft_lane_adopt(ep, link);
    return 0;
}

static void writable(weft_tl_link_t *link)
{
    if (link == link->owner->lane.link)
        weft_ep_pump(link->owner);
}

static void failed(weft_tl_link_t *link, int status, const char *why)
{
    weft_ep_t *ep = link->owner;

    if (ep->state == WEFT_EP_CONNECTING)
        ep->worker->table->connector->failed(ep, status, why);
    else if (ep->state == WEFT_EP_OPEN && status != -EPROTO && weft_bond_need(ep))
        weft_move_lose(ep, status, why);
    else if (ep->state == WEFT_EP_OPEN)
        weft_chore_keep_failure(ep, status, why);
    else
        weft_ep_end(ep, status, why, false);
}

static void closed(weft_tl_link_t *link)
{
    weft_ep_t *ep = link->owner;

    weft_lane_forget(link);
    if (ep->bond && link == ep->lane.echo)
        weft_move_halted(ep);
    if (!ep->links && ep->state == WEFT_EP_ENDED)
        weft_task_post(&ep->task);
}

static void *direct_receive(weft_tl_link_t *link, uint32_t id, size_t length)
{
    weft_ep_t *ep = link->owner;
    const weft_message_t *message = ep->worker->table->messages[id];

    return message && message->place && !ep->lane.kept ? message->place(ep, length) : NULL;
}

static bool evict(weft_tl_iface_t *iface)
{
    return weft_cache_shrink(worker_of(iface)->context, SIZE_MAX);
}

static void called(weft_tl_iface_t *iface)
{
    weft_background_call(worker_of(iface));
}

static bool awaits(weft_tl_link_t *link)
{
    weft_ep_t *ep = link->owner;
    const weft_protocol_table_t *table = ep->worker->table;

    for (size_t i = 0; i < table->count; i++) {
        const weft_protocol_t *row = table->rows[i];

        if ((row->is_busy && row->is_busy(ep)) || (row->awaits && row->awaits(ep)))
            return true;
    }
    return ep->state != WEFT_EP_OPEN || ep->queues.open || weft_ep_is_closed(ep);
}

const weft_tl_upcalls_t weft_upcalls = {accepted,       writable, failed, closed,
                                        direct_receive, evict,    called, awaits};
