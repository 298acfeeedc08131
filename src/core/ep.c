/* An endpoint's life: its making, its links, its end, and the report of that end. */
#include "core/ep.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/cache.h"
#include "core/protocol.h"
#include "core/refusal.h"
#include "core/request.h"

static void free_ep(weft_ep_t *ep)
{
    weft_tags_ep_disown(ep);
    weft_task_cancel(&ep->task);
    weft_list_remove(&ep->node);
    weft_list_remove(&ep->used_node);
    ep->worker->ep_count--;
    ep->worker->uninvited -= ep->uninvited;
    weft_hash_remove(&ep->worker->pairable, &ep->by_peer);
    free(ep->detours);
    free(ep->choice);
    free(ep->why);
    free(ep->peer);
    free(ep->address);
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

/* The task of an endpoint that has ended. It is posted again by whatever it has to wait for. */
static void wind_up(weft_task_t *task)
{
    weft_ep_t *ep = weft_container_of(task, weft_ep_t, task);
    weft_op_t *op;
    int status;

    if (ep->links)
        return; /* the card may still hold buffers, and those requests are the oldest */
    weft_requests_fail(ep);
    weft_tags_ep_fail(ep);
    if (ep->requests)
        return;
    weft_assembly_end(ep);
    if (!ep->closing && !ep->reported)
        report(ep);
    if (!ep->closing && !ep->implicit)
        return;
    weft_ep_print_stats(ep);
    op = ep->close_op;
    status = ep->close_status;
    if (status)
        weft_ep_error(ep);
    else
        status = weft_refusal_take(&ep->ledger.refusal);
    free_ep(ep);
    if (op)
        op->done(op, status);
}

weft_ep_t *weft_ep_new(weft_worker_t *worker, weft_ep_state_t state)
{
    static uint64_t serials;
    weft_ep_t *ep = calloc(1, sizeof(*ep));

    if (!ep)
        return NULL;
    ep->serial = __atomic_add_fetch(&serials, 1, __ATOMIC_RELAXED);
    ep->worker = worker;
    ep->state = state;
    weft_list_init(&ep->queue);
    weft_list_init(&ep->used_node);
    weft_list_init(&ep->held);
    weft_list_init(&ep->replies);
    weft_list_init(&ep->waiting);
    weft_tags_ep_init(ep);
    weft_task_init(&ep->task, &worker->queue, wind_up);
    weft_list_append(&worker->eps, &ep->node);
    worker->ep_count++;
    return ep;
}

int weft_ep_set_peer(weft_ep_t *ep, const void *bytes, const weft_address_t *address)
{
    char peer[280];

    snprintf(peer, sizeof(peer), "%.*s:%u", (int)address->host.length, address->host.data,
             address->pid);
    ep->peer = strdup(peer);
    ep->address = malloc(address->length);
    if (!ep->peer || !ep->address)
        return weft_fail(-ENOMEM, "out of memory for an endpoint");
    memcpy(ep->address, bytes, address->length);
    ep->address_length = address->length;
    ep->peer_id = address->id;
    return 0;
}

static int create(weft_worker_t *worker, const void *bytes, const weft_address_t *address,
                  weft_ep_t **result)
{
    weft_ep_t *ep = weft_connect_find(worker, address->id, WEFT_EP_OPEN, NULL);
    int status;

    if (ep) {
        worker->uninvited -= ep->uninvited;
        ep->implicit = ep->uninvited = false;
        weft_hash_remove(&worker->pairable, &ep->by_peer);
        *result = ep;
        return 0;
    }
    ep = weft_ep_new(worker, WEFT_EP_IDLE);
    if (!ep)
        return weft_fail(-ENOMEM, "out of memory for an endpoint");
    status = weft_ep_set_peer(ep, bytes, address);
    if (!status)
        status = weft_route_find(ep);
    if (status) {
        free_ep(ep);
        return status;
    }
    weft_connect_enlist(ep);
    *result = ep;
    return 0;
}

int weft_ep_create(weft_worker_t *worker, const weft_ep_params_t *given, weft_ep_t **ep)
{
    weft_ep_params_t params;
    weft_address_t address;
    int status = weft_params_read(&params, sizeof(params), given, "weft_ep_params_t");

    if (status)
        return status;
    if (!worker || !ep)
        return weft_fail(-EINVAL, "weft_ep_create needs a worker and a place for the endpoint");
    if (worker->ending)
        return weft_fail(-ECANCELED, "the worker is being destroyed");
    status = weft_address_parse(params.address, params.address_length, &address);
    if (!status)
        status = create(worker, params.address, &address, ep);
    if (!status)
        (*ep)->user_data = params.user_data;
    return status;
}

void *weft_ep_user_data(const weft_ep_t *ep)
{
    return ep->user_data;
}

int weft_ep_query(weft_ep_t *ep, weft_ep_info_t *given)
{
    weft_tl_link_t *link = ep->link;
    weft_ep_info_t info = {
        .transport = ep->device->component->name,
        .device = ep->device->name,
        .peer = ep->peer,
        .peer_address = ep->address,
        .peer_address_length = ep->address_length,
        .status = ep->status,
        .qp_num = link ? link->qp_num : 0,
        .segments_sent = link ? link->sent : ep->sent,
        .segments_received = link ? (ep->echo ? ep->echo : link)->received : ep->received,
        .zcopy_bytes = ep->zcopy_bytes,
        .offers_sent = ep->offers_sent,
        .offers_received = ep->offers_received,
        .queued = ep->queued,
        .unexpected = ep->unexpected,
        .protocol = ep->worker->protocol,
        .qp_state = link && link->iface->ops->qp_state ? link->iface->ops->qp_state(link) : "",
    };

    weft_ep_name_protocol(ep, ep->worker->protocol);
    free(ep->choice);
    info.why = ep->choice = weft_route_explain(ep);
    if (!info.why)
        return weft_fail(-ENOMEM, "out of memory to describe an endpoint");
    return weft_info_write(given, &info, sizeof(info), "weft_ep_info_t");
}

/* ---- Ending ---- */

void weft_ep_drop_links(weft_ep_t *ep, bool linger)
{
    weft_tl_link_t *link = ep->link, *echo = ep->echo;

    ep->link = ep->echo = NULL;
    ep->owes = 0;
    ep->inject_limit = ep->send_limit = 0;
    if (link)
        link->iface->ops->close(link, linger && !echo);
    if (echo)
        echo->iface->ops->close(echo, false);
}

void weft_ep_end(weft_ep_t *ep, int status, const char *why, bool linger)
{
    if (ep->state == WEFT_EP_ENDED)
        return;
    if (ep->state == WEFT_EP_GUEST)
        ep->closing = true; /* there is nobody to tell */
    if (ep->state == WEFT_EP_OPEN) {
        ep->sent = ep->link->sent;
        ep->received = (ep->echo ? ep->echo : ep->link)->received;
        ep->ledger.data_end = weft_ep_data_end(ep);
    }
    if (ep->loop_slot)
        ep->loop_slot->loop = NULL;
    ep->ledger.lost = weft_requests_unsent(ep);
    ep->state = WEFT_EP_ENDED;
    ep->status = status;
    if (asprintf(&ep->why, "%s over %s: %s", ep->peer ? ep->peer : "a peer",
                 ep->device->component->name, why) < 0)
        ep->why = NULL;
    weft_ep_drop_links(ep, linger);
    weft_connect_withdraw(ep);
    weft_task_post(&ep->task);
}

void weft_ep_violation(weft_ep_t *ep, const char *what)
{
    char why[WEFT_TL_WHY];

    snprintf(why, sizeof(why), "the peer sent %s: check that both run a sound Weft", what);
    weft_ep_end(ep, -EPROTO, why, false);
}

void weft_ep_refuse(weft_ep_t *ep, const char *format, ...)
{
    char why[WEFT_TL_WHY];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(why, sizeof(why), format, arguments);
    va_end(arguments);
    /* If there is no room for it, the peer learns only that the link was dropped. */
    if (ep->link)
        weft_ep_send_control(ep, WEFT_ID_FAULT, why, strlen(why));
    weft_ep_end(ep, -ENOMEM, why, true);
}

void weft_on_fault(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    char why[WEFT_TL_WHY];

    (void)arg;
    snprintf(why, sizeof(why), "the peer refuses: %.*s", (int)length, (const char *)data);
    for (char *at = why; *at; at++) /* it ends up in log lines */
        if (*at < ' ' || *at > '~')
            *at = '?';
    weft_ep_end(ep, -ENOMEM, why, false);
}

int weft_ep_error(const weft_ep_t *ep)
{
    return weft_fail(ep->status, "%s", ep->why ? ep->why : weft_strerror(ep->status));
}

/* ---- Links ---- */

void weft_ep_take_link(weft_ep_t *ep, weft_tl_link_t *link)
{
    if (link->owner) {
        link->owner->links--;
        link->owner->link = NULL;
    } else {
        weft_slot_count_link(ep->worker, link->iface, 1);
    }
    link->owner = ep;
    link->handlers = weft_gate_handlers;
    ep->links++;
    ep->device = link->iface->device;
    if (ep->link) {
        ep->echo = link;
    } else {
        ep->link = link;
        ep->send = link->iface->ops->send;
    }
}

static int accepted(weft_tl_link_t *link)
{
    weft_worker_t *worker = weft_container_of(link->iface->worker, weft_worker_t, tl);
    /* Past the limit itself, a caller is refused after its HELLO, and so hears why. */
    bool room = !worker->ending && worker->uninvited <= 2 * worker->accept_limit;
    weft_ep_t *guest = room ? weft_ep_new(worker, WEFT_EP_GUEST) : NULL;

    if (!guest)
        return -ENOMEM;
    guest->uninvited = true;
    worker->uninvited++;
    link->owner = NULL;
    weft_ep_take_link(guest, link);
    return 0;
}

static void writable(weft_tl_link_t *link)
{
    if (link == link->owner->link)
        weft_ep_pump(link->owner);
}

static void failed(weft_tl_link_t *link, int status, const char *why)
{
    if (link->owner->state == WEFT_EP_CONNECTING)
        weft_connect_failed(link->owner, status, why);
    else
        weft_ep_end(link->owner, status, why, false);
}

static void closed(weft_tl_link_t *link)
{
    weft_ep_t *ep = link->owner;

    weft_slot_count_link(ep->worker, link->iface, -1);
    if (--ep->links == 0 && ep->state == WEFT_EP_ENDED)
        weft_task_post(&ep->task);
}

static bool relieve(weft_tl_iface_t *iface)
{
    return weft_cache_shrink(weft_container_of(iface->worker, weft_worker_t, tl)->context,
                             SIZE_MAX);
}

const weft_tl_upcalls_t weft_upcalls = {accepted, writable, failed, closed, weft_landing, relieve};
