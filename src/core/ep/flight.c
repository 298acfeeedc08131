/* Notes each operation that a card takes, until it has finished or its link has gone. */
#include "core/ep/flight.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/journal.h"
#include "core/ep/refusal.h"
#include "core/ep/request.h"

enum { MAX_UNANSWERED = 64 }; /* then a flush of the bond's own lets them land */

static weft_flight_t *flight_of(weft_list_t *node)
{
    return weft_container_of(node, weft_flight_t, node);
}

static void recycle(weft_flight_t *flight)
{
    if (flight->owns)
        free(flight->local);
    flight->owns = false;
    weft_list_append(flight->bond->ep->worker->spare_flights.next, &flight->node);
}

void weft_flight_end(weft_flight_t *flight, int status)
{
    weft_tl_completion_t *completion = flight->completion;
    weft_bond_t *bond = flight->bond;

    if (flight->kind == WEFT_FLIGHT_FENCE && !--bond->fences && bond->ep->state == WEFT_EP_OPEN &&
        weft_ep_has_queue(bond->ep))
        weft_task_post(&bond->task); /* a striped operation may be waiting for it */
    weft_list_remove(&flight->node);
    recycle(flight);
    if (completion)
        weft_tl_complete(completion, status);
    else if (status && bond->ep->state == WEFT_EP_OPEN)
        weft_refusal_keep(&bond->ep->ledger.refused, weft_refusal_for(status));
}

static void land_before(weft_bond_t *bond, const weft_list_t *end)
{
    while (bond->flights.next != end && !flight_of(bond->flights.next)->landing.parts &&
           !flight_of(bond->flights.next)->completion)
        weft_flight_end(flight_of(bond->flights.next), 0);
}

static void landed(weft_tl_completion_t *landing)
{
    weft_flight_t *flight = weft_container_of(landing, weft_flight_t, landing);
    weft_bond_t *bond = flight->bond;

    if (landing->status && bond->state == WEFT_BOND_HALTING && bond->ep->state == WEFT_EP_OPEN)
        return;
    bond->signs++;
    if (!landing->status)
        land_before(bond, &flight->node);
    weft_flight_end(flight, landing->status);
}

/* ---- Taking off ---- */

static weft_flight_t *prepare(weft_tl_link_t *link, weft_flight_kind_t kind,
                              weft_tl_completion_t *completion)
{
    weft_ep_t *ep = link->owner;
    weft_list_t *spare;
    weft_flight_t *flight;

    if (!weft_bond_need(ep))
        return NULL;
    spare = weft_list_pop(&ep->worker->spare_flights);
    flight = spare ? flight_of(spare) : malloc(sizeof(*flight));
    if (!flight)
        return NULL;
    flight->bond = ep->bond;
    flight->landing = (weft_tl_completion_t){landed, 0, 0};
    flight->completion = completion;
    flight->kind = kind;
    flight->repeatable = flight->owns = false;
    flight->number = weft_lane_sent(&ep->lane);
    return flight;
}

static weft_flight_t *prepare_rma(weft_tl_link_t *link, weft_flight_kind_t kind,
                                  const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_flight_t *flight = prepare(link, kind, completion);

    if (!flight)
        return NULL;
    flight->repeatable = rma->remote->region && !(rma->flags & WEFT_TL_FOREIGN);
    flight->local = rma->local;
    flight->length = rma->length;
    flight->region = rma->remote->region;
    flight->address = rma->address;
    return flight;
}

static int no_memory(void)
{
    return weft_fail(-ENOMEM, "out of memory to keep an operation for a failover");
}

/* Takes the transport's result. On 0, a get or a flush has finished, and anything else has not. */
static int take_off(weft_flight_t *flight, int status)
{
    weft_bond_t *bond = flight->bond;
    bool unanswered =
        !status && (flight->kind == WEFT_FLIGHT_PUT || flight->kind == WEFT_FLIGHT_ATOMIC);

    if (status != WEFT_PENDING && !unanswered) {
        recycle(flight);
        return status;
    }
    weft_list_append(&bond->flights, &flight->node);
    weft_bond_watch(bond->ep);
    bond->fences += flight->kind == WEFT_FLIGHT_FENCE;
    bond->unanswered = unanswered ? bond->unanswered + 1 : 0;
    if (unanswered)
        flight->completion = NULL;
    else if (flight->completion)
        flight->completion->parts++;
    return status;
}

static int flush_as(weft_tl_link_t *link, weft_flight_kind_t kind, weft_tl_completion_t *completion)
{
    weft_bond_t *bond = weft_bond_need(link->owner);
    weft_flight_t *flight;
    int status;

    if (!bond) {
        weft_ep_pump_later(link->owner);
        return -EAGAIN;
    }
    flight = prepare(link, kind, completion);
    status = flight ? take_off(flight, link->iface->ops->flush(link, &flight->landing)) : -EAGAIN;
    if (!flight)
        weft_task_post(&bond->task); /* which tries again */
    if (!status) {
        land_before(bond, &bond->flights);
        bond->unanswered = 0;
    }
    return status;
}

void weft_flights_prompt(weft_bond_t *bond)
{
    if (bond->unanswered && bond->state <= WEFT_BOND_PAUSED)
        flush_as(bond->ep->lane.link, WEFT_FLIGHT_FLUSH, NULL);
}

static int prompt_if_due(weft_bond_t *bond, int status)
{
    if (bond->unanswered >= MAX_UNANSWERED)
        weft_flights_prompt(bond);
    return status;
}

static int flush(weft_tl_link_t *link, weft_tl_completion_t *completion)
{
    return flush_as(link, WEFT_FLIGHT_FLUSH, completion);
}

/* What follows starts only once this flight has landed, so nothing before it is repeated later. */
static int fence(weft_tl_link_t *link)
{
    return flush_as(link, WEFT_FLIGHT_FENCE, NULL) < 0 ? -EAGAIN : link->iface->ops->fence(link);
}

static int send_zcopy(weft_tl_link_t *link, uint32_t id, const void *data, size_t length,
                      uint32_t lkey, uint32_t flags, weft_tl_completion_t *completion)
{
    weft_flight_t *flight = prepare(link, WEFT_FLIGHT_SEND, completion);

    if (!flight)
        return no_memory();
    flight->repeatable = !(flags & WEFT_TL_FOREIGN);
    flight->local = (void *)data;
    flight->length = length;
    return take_off(flight,
                    weft_journal_send_zcopy(link, id, data, length, lkey, flags, &flight->landing));
}

static int put(weft_tl_link_t *link, const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_flight_t *flight = prepare_rma(link, WEFT_FLIGHT_PUT, rma, completion);
    int status;

    if (!flight)
        return no_memory();
    status = link->iface->ops->put(link, rma, &flight->landing);
    if (!status) {
        flight->owns = rma->length > sizeof(flight->bytes);
        flight->local = flight->owns ? malloc(rma->length) : flight->bytes;
        flight->repeatable &= flight->local != NULL;
        if (flight->local)
            weft_copy(flight->local, rma->local, rma->length);
    }
    return prompt_if_due(link->owner->bond, take_off(flight, status));
}

static int get(weft_tl_link_t *link, const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_flight_t *flight = prepare_rma(link, WEFT_FLIGHT_GET, rma, completion);

    return flight ? take_off(flight, link->iface->ops->get(link, rma, &flight->landing))
                  : no_memory();
}

static int update(weft_tl_link_t *link, const weft_tl_rma_t *rma, const weft_atomic_t *atomic,
                  weft_tl_completion_t *completion)
{
    weft_flight_t *flight = prepare_rma(link, WEFT_FLIGHT_ATOMIC, rma, completion);
    weft_bond_t *bond = link->owner->bond;
    int status;

    if (!flight)
        return no_memory();
    flight->atomic = *atomic;
    flight->earlier_atomics = bond->atomics;
    status = take_off(flight, link->iface->ops->atomic(link, rma, atomic, &flight->landing));
    bond->atomics += status >= 0;
    return prompt_if_due(bond, status);
}

void weft_flights_wrap(weft_tl_ops_t *ops)
{
    ops->send_zcopy = ops->send_zcopy ? send_zcopy : NULL;
    if (!ops->flush || !ops->fence)
        return; /* it has finished with each put, get and atomic when the call returns */
    ops->put = put;
    ops->get = get;
    ops->atomic = update;
    ops->flush = flush;
    ops->fence = fence;
}

/* ---- After the link ---- */

void weft_flights_save(weft_bond_t *bond)
{
    weft_list_each (node, &bond->flights) {
        const weft_flight_t *flight = flight_of(node);

        if (flight->kind == WEFT_FLIGHT_SEND && flight->repeatable)
            weft_journal_fill(bond, flight->number, (struct iovec){flight->local, flight->length});
    }
}

void weft_flights_strand(weft_bond_t *bond, uint64_t atomics_done, bool rest_undone)
{
    weft_list_each (node, &bond->flights) {
        weft_flight_t *flight = flight_of(node);

        /* Those without a bond's link were stranded by an earlier one. */
        if (flight->kind != WEFT_FLIGHT_ATOMIC || flight->earlier_atomics == UINT64_MAX)
            continue;
        flight->repeatable &= rest_undone;
        if (flight->earlier_atomics < atomics_done && !flight->completion)
            weft_flight_end(flight, 0);
        else
            flight->earlier_atomics = UINT64_MAX;
    }
    bond->atomics = bond->unanswered = 0;
}

/* A later segment has arrived only if this has been done, though its result may be lost. */
static bool is_done(const weft_flight_t *flight)
{
    return flight->number < flight->bond->ep->acked &&
           (flight->kind == WEFT_FLIGHT_PUT ||
            (flight->kind == WEFT_FLIGHT_ATOMIC && !flight->completion));
}

weft_flight_t *weft_flights_next(weft_bond_t *bond)
{
    while (!weft_list_empty(&bond->flights) && bond->ep->state == WEFT_EP_OPEN) {
        weft_flight_t *flight = flight_of(bond->flights.next);

        if (flight->kind == WEFT_FLIGHT_FLUSH && flight->completion)
            weft_list_append(&bond->flushes, weft_list_pop(&bond->flights));
        else if (flight->kind == WEFT_FLIGHT_SEND || flight->kind >= WEFT_FLIGHT_FLUSH ||
                 is_done(flight))
            weft_flight_end(flight, 0);
        else if (!flight->repeatable)
            weft_flight_end(flight, -ECONNABORTED);
        else
            return flight;
    }
    return NULL;
}

void weft_flights_confirm(weft_bond_t *bond)
{
    while (!weft_list_empty(&bond->flushes) &&
           flight_of(bond->flushes.next)->number <= bond->ep->acked)
        weft_flight_end(flight_of(bond->flushes.next), 0);
}

void weft_flights_fail(weft_ep_t *ep)
{
    weft_list_t *all[] = {&ep->bond->flushes, &ep->bond->flights};

    for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); i++)
        while (!weft_list_empty(all[i]))
            weft_flight_end(flight_of(all[i]->next), ep->status);
}

void weft_flights_free(weft_worker_t *worker)
{
    weft_list_t *node;

    while ((node = weft_list_pop(&worker->spare_flights)))
        free(flight_of(node));
}
