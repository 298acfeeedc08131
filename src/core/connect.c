/*
 * The handshake that turns a link into an open endpoint: HELLO, answered by ACCEPT.
 *
 * An incoming link waits in a guest until its HELLO names the peer. It then goes to the
 * application's unconnected endpoint for that peer, or the guest becomes an implicit endpoint.
 *
 * When both sides call at once, each holds the other's guest and answers nothing. The side with
 * the higher worker id sends YIELD on its own link. The other answers CROSSED and closes that
 * link, and the first then accepts the guest that it holds. No link is given up before both sides
 * know that the other one works, and no data flows before ACCEPT, so nothing can be lost.
 */
#include <errno.h>

#include "base/text.h"
#include "core/protocol.h"
#include "core/request.h"

enum { HELLO_HEAD = 12 };

static void pair(weft_ep_t *guest);

/* Lets go of the guest that the endpoint holds, which finds its place anew. */
static void release_guest(weft_ep_t *ep)
{
    weft_ep_t *guest = ep->crossing;

    if (!guest)
        return;
    ep->crossing = guest->crossing = NULL;
    pair(guest);
}

/* The state is part of the key, so that a search does not pass a peer's other endpoints. */
void weft_connect_enlist(weft_ep_t *ep)
{
    weft_hash_remove(&ep->worker->pairable, &ep->by_peer);
    weft_hash_add(&ep->worker->pairable, &ep->by_peer, ep->peer_id + ep->state);
}

weft_ep_t *weft_connect_find(weft_worker_t *worker, uint64_t peer_id, weft_ep_state_t state,
                             const weft_ep_t *after)
{
    const weft_hash_node_t *node = after ? &after->by_peer : NULL;

    while ((node = weft_hash_find(&worker->pairable, peer_id + state, node)))
        if (weft_container_of(node, weft_ep_t, by_peer)->state == state)
            return weft_container_of(node, weft_ep_t, by_peer);
    return NULL;
}

void weft_connect_withdraw(weft_ep_t *ep)
{
    weft_ep_t *other = ep->crossing;

    weft_hash_remove(&ep->worker->pairable, &ep->by_peer);
    if (other && other->state == WEFT_EP_GUEST)
        release_guest(ep);
    else if (other)
        ep->crossing = other->crossing = NULL;
}

static void open_ep(weft_ep_t *ep, uint32_t owes)
{
    const weft_tl_handler_t *handlers = ep->closing ? weft_muted_handlers : ep->worker->handlers;

    ep->state = WEFT_EP_OPEN;
    ep->owes = owes;
    ep->link->handlers = handlers;
    if (ep->echo)
        ep->echo->handlers = handlers;
    if (ep->implicit)
        weft_connect_enlist(ep);
    else
        weft_hash_remove(&ep->worker->pairable, &ep->by_peer);
    if (ep->detours)
        weft_log(WEFT_LOG_WARN, "%s is reached over %s, as better paths failed: %s", ep->peer,
                 ep->device->component->name, ep->detours);
    else
        weft_log(WEFT_LOG_INFO, "%s is reached over %s", ep->peer, ep->device->component->name);
    release_guest(ep);
    weft_ep_pump(ep);
}

/* ---- Calling ---- */

static void give_up(weft_ep_t *ep, int status, const char *why)
{
    char text[WEFT_MAX_ERROR] = "";

    weft_append(text, sizeof(text), "%s%s%s", why, ep->detours ? "; before that, " : "",
                ep->detours ? ep->detours : "");
    weft_ep_end(ep, status, text, false);
}

void weft_connect(weft_ep_t *ep)
{
    weft_tl_link_t *link;
    int status;

    while ((status = weft_route_connect(ep, &link))) {
        char why[WEFT_TL_WHY] = "";

        weft_append(why, sizeof(why), "%s", weft_last_error());
        if (weft_route_next(ep, why)) {
            give_up(ep, status, why);
            return;
        }
    }
    link->owner = NULL;
    weft_ep_take_link(ep, link);
    ep->state = WEFT_EP_CONNECTING;
    weft_connect_enlist(ep);
    ep->attempt = ++ep->worker->attempts;
    ep->owes = WEFT_OWES_HELLO;
    weft_connect_pump(ep);
}

/* Drops the endpoint's own link. Says whether the guest that it held has then opened it. */
static bool hang_up(weft_ep_t *ep)
{
    weft_ep_t *guest = ep->crossing;

    weft_ep_drop_links(ep, false);
    ep->ledger = (weft_ledger_t){0};
    ep->state = WEFT_EP_IDLE;
    weft_connect_enlist(ep);
    if (guest)
        release_guest(ep);
    return ep->state != WEFT_EP_IDLE;
}

void weft_connect_failed(weft_ep_t *ep, int status, const char *why)
{
    char cause[WEFT_TL_WHY] = "";

    weft_append(cause, sizeof(cause), "%s", why);
    if (hang_up(ep))
        return;
    if (weft_route_next(ep, cause))
        give_up(ep, status, cause);
    else
        weft_connect(ep);
}

static int send_hello(weft_ep_t *ep)
{
    const weft_packed_address_t *own = &ep->worker->address;
    uint8_t hello[HELLO_HEAD + WEFT_MAX_ADDRESS], *cursor = hello;

    weft_pack(&cursor, ep->peer_id, 8);
    weft_pack(&cursor, ep->attempt, 4);
    weft_pack_bytes(&cursor, own->bytes, own->length);
    return weft_ep_send_control(ep, WEFT_ID_HELLO, hello, (size_t)(cursor - hello));
}

int weft_connect_pump(weft_ep_t *ep)
{
    static const uint32_t ids[] = {WEFT_ID_HELLO, WEFT_ID_YIELD, WEFT_ID_CROSSED, WEFT_ID_ACCEPT};

    for (uint32_t i = 0; i < sizeof(ids) / sizeof(ids[0]); i++) {
        if (!(ep->owes & 1U << i))
            continue;
        if (ids[i] == WEFT_ID_HELLO ? send_hello(ep) : weft_ep_send_control(ep, ids[i], NULL, 0))
            return -EAGAIN;
        ep->owes &= ~(1U << i);
        if (ids[i] == WEFT_ID_CROSSED)
            weft_ep_end(ep, -ECANCELED, "both sides connected at once", true);
    }
    return 0;
}

void weft_on_accept(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    if (ep->state == WEFT_EP_CONNECTING)
        open_ep(ep, 0);
    else
        weft_ep_violation(ep, "ACCEPT out of turn");
}

void weft_on_crossed(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    if (ep->state != WEFT_EP_CONNECTING)
        weft_ep_violation(ep, "CROSSED out of turn");
    else if (!hang_up(ep))
        weft_connect(ep); /* the guest has gone meanwhile */
}

/* ---- Being called ---- */

static void hand_over(weft_ep_t *guest, weft_ep_t *ep, uint32_t owes)
{
    weft_ep_take_link(ep, guest->link);
    weft_ep_end(guest, -ECANCELED, "its link has moved", false);
    open_ep(ep, owes);
}

static void turn_away(weft_ep_t *guest)
{
    guest->crossing->crossing = NULL;
    guest->crossing = NULL;
    guest->owes = WEFT_OWES_CROSSED;
    weft_connect_pump(guest);
}

static void hold(weft_ep_t *ep, weft_ep_t *guest)
{
    ep->crossing = guest;
    guest->crossing = ep;
    if (ep->worker->tl.id > ep->peer_id) {
        ep->owes |= WEFT_OWES_YIELD;
        weft_connect_pump(ep);
    } else if (guest->yielded) {
        turn_away(guest);
    }
}

/* The oldest endpoint for the guest's peer that is in `state`, and free to take the guest. */
static weft_ep_t *find_host(const weft_ep_t *guest, weft_ep_state_t state)
{
    bool loop = guest->peer_id == guest->worker->tl.id;
    weft_ep_t *ep = NULL;

    while ((ep = weft_connect_find(guest->worker, guest->peer_id, state, ep)))
        if (!ep->crossing && (!loop || ep->attempt == guest->attempt))
            break;
    return ep;
}

static void pair(weft_ep_t *guest)
{
    weft_worker_t *worker = guest->worker;
    weft_ep_t *calling = find_host(guest, WEFT_EP_CONNECTING);
    weft_ep_t *idle = find_host(guest, WEFT_EP_IDLE);

    guest->attempt = 0;
    if (guest->peer_id == worker->tl.id && calling) {
        hand_over(guest, calling, 0);
    } else if (guest->peer_id == worker->tl.id || worker->ending) {
        weft_ep_end(guest, -ECANCELED, "its endpoint is gone", false);
    } else if (idle && (idle->attempt || !calling)) {
        idle->attempt = 0;
        hand_over(guest, idle, WEFT_OWES_ACCEPT);
    } else if (calling) {
        hold(calling, guest);
    } else if (worker->uninvited > worker->accept_limit) {
        weft_ep_refuse(guest,
                       "a worker already has %zu connections that its peers made: close some, or "
                       "raise its WEFT_ACCEPT_LIMIT",
                       worker->accept_limit);
    } else {
        guest->implicit = true;
        open_ep(guest, WEFT_OWES_ACCEPT);
    }
}

void weft_on_hello(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const uint8_t *cursor = data;
    weft_address_t address;

    (void)arg;
    if (ep->state == WEFT_EP_CONNECTING && ep->peer_id == ep->worker->tl.id) {
        open_ep(ep, 0); /* the link is its own other end */
        return;
    }
    if (ep->state != WEFT_EP_GUEST || ep->peer || length < HELLO_HEAD ||
        weft_unpack(&cursor, 8) != ep->worker->tl.id) {
        weft_ep_violation(ep, "HELLO out of turn, or to another worker");
        return;
    }
    ep->attempt = (uint32_t)weft_unpack(&cursor, 4);
    if (weft_address_parse(cursor, length - HELLO_HEAD, &address) ||
        weft_ep_set_peer(ep, cursor, &address)) {
        weft_log(WEFT_LOG_WARN, "a connection is refused: %s", weft_last_error());
        weft_ep_end(ep, -EPROTO, "it was refused", false);
        return;
    }
    pair(ep);
}

void weft_on_yield(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    if (ep->state != WEFT_EP_GUEST)
        return;
    ep->yielded = true;
    if (ep->crossing)
        turn_away(ep);
}
