/* Finds endpoints by their peers, and hands those that Weft made to the application. */
#include "core/wireup/peers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static weft_hash_t *table_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_peers_protocol);
}

static void relabel(weft_wireup_t *own, char *label)
{
    own->first_label = own->ep->peer;
    own->ep->peer = label;
}

int weft_peer_set(weft_ep_t *ep, const void *bytes, const weft_address_t *address)
{
    weft_wireup_t *own = weft_wireup(ep);
    uint8_t *copy = malloc(address->length);
    char *label;

    if (!copy || asprintf(&label, "%.*s:%u", (int)address->host.length, address->host.data,
                          address->pid) < 0) {
        free(copy);
        return weft_fail(-ENOMEM, "out of memory for an endpoint");
    }
    relabel(own, label);
    own->route.address = memcpy(copy, bytes, address->length);
    own->route.address_length = address->length;
    own->peer_id = address->id;
    return 0;
}

void weft_peer_take(weft_wireup_t *own, weft_wireup_t *incoming)
{
    if (own->route.address)
        return;
    relabel(own, incoming->ep->peer);
    own->route.address = incoming->route.address;
    own->route.address_length = incoming->route.address_length;
    own->peer_id = incoming->peer_id;
    incoming->ep->peer = NULL;
    incoming->route.address = NULL;
}

/* ---- The table ---- */

void weft_peer_unlist(weft_wireup_t *own)
{
    weft_hash_remove(table_of(own->ep->worker), &own->by_peer);
}

/* The state is part of the key, so that a search does not pass a peer's other endpoints. */
void weft_peer_enlist(weft_wireup_t *own)
{
    weft_peer_unlist(own);
    if (!own->ticket)
        weft_hash_add(table_of(own->ep->worker), &own->by_peer, own->peer_id + own->ep->state);
}

static weft_wireup_t *find(weft_worker_t *worker, uint64_t key, weft_ep_state_t state,
                           uint64_t ticket, const weft_hash_node_t *node)
{
    while ((node = weft_hash_find(table_of(worker), key, node))) {
        weft_wireup_t *own = weft_container_of(node, weft_wireup_t, by_peer);

        if (own->ep->state == state && own->ticket == ticket)
            return own;
    }
    return NULL;
}

weft_wireup_t *weft_peer_find(weft_worker_t *worker, uint64_t peer_id, weft_ep_state_t state,
                              const weft_wireup_t *after)
{
    return find(worker, peer_id + state, state, 0, after ? &after->by_peer : NULL);
}

int weft_peer_issue_ticket(weft_wireup_t *own)
{
    int status = weft_random(&own->ticket, sizeof(own->ticket));

    own->ticket |= WEFT_SEPARATE_TICKET + 1;
    if (!status)
        weft_hash_add(table_of(own->ep->worker), &own->by_peer, own->ticket);
    return status;
}

weft_wireup_t *weft_peer_find_ticket(weft_worker_t *worker, uint64_t ticket)
{
    return find(worker, ticket, WEFT_EP_MEETING, ticket, NULL);
}

/* ---- Taking over ---- */

static weft_ep_t *take_over(weft_ep_t *ep)
{
    weft_peer_unlist(weft_wireup(ep));
    ep->worker->uninvited -= ep->uninvited;
    ep->implicit = ep->uninvited = false;
    return ep;
}

weft_ep_t *weft_peer_claim(weft_worker_t *worker, uint64_t peer_id)
{
    weft_wireup_t *own;

    while ((own = weft_peer_find(worker, peer_id, WEFT_EP_OPEN, NULL))) {
        const weft_closer_t *closer = &own->ep->closer;

        if (!weft_ep_is_closed(own->ep) && !closer->left && !closer->retiring)
            return take_over(own->ep);
        weft_peer_unlist(own);
    }
    return NULL;
}

int weft_ep_adopt(weft_ep_t *ep)
{
    WEFT_ENTER(ep->worker);

    if (!ep->implicit || weft_ep_is_closed(ep))
        return weft_fail(-EALREADY, "the endpoint to %s is the caller's already", ep->peer);
    take_over(ep);
    return 0;
}

/* ---- The row ---- */

static void make_worker(weft_worker_t *worker)
{
    weft_hash_init(table_of(worker));
}

static void free_worker(weft_worker_t *worker)
{
    weft_hash_free(table_of(worker));
}

static void make_ep(weft_ep_t *ep)
{
    weft_wireup(ep)->ep = ep;
}

static void end_ep(weft_ep_t *ep)
{
    weft_peer_unlist(weft_wireup(ep));
}

static void free_ep(weft_ep_t *ep)
{
    weft_wireup_t *own = weft_wireup(ep);

    weft_peer_unlist(own);
    free(own->first_label);
    free(own->route.address);
    free(own->route.detours);
}

weft_protocol_t weft_peers_protocol = {
    .worker_size = sizeof(weft_hash_t),
    .ep_size = sizeof(weft_wireup_t),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker, [WEFT_WORKER_FREED] = free_worker},
    .on_ep = {[WEFT_EP_MADE] = make_ep, [WEFT_EP_ENDING] = end_ep, [WEFT_EP_FREED] = free_ep},
};
