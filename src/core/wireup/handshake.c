/*
 * The handshake that turns a link into an open endpoint: HELLO, answered by ACCEPT.
 *
 * A link that a peer has made waits in an incoming endpoint until its HELLO names that peer. It
 * then goes to the application's unconnected endpoint for the peer, or its own becomes an implicit
 * one. A HELLO with a listener's ticket goes to the endpoint that has accepted its caller.
 *
 * When both sides connect at once, each holds the other's link and answers nothing. The side with
 * the higher worker id sends YIELD on its own link. The other answers CROSSED and closes that
 * link, and the first then accepts the one that it holds. No link is given up before both sides
 * know that the other one works, and no data flows before ACCEPT, so nothing can be lost.
 */
#include "core/wireup/handshake.h"

#include <errno.h>

#include "base/text.h"
#include "core/ep/background.h"
#include "core/ep/move.h"
#include "core/ep/request.h"
#include "core/wireup/failover.h"
#include "core/wireup/name.h"
#include "core/wireup/side.h"

enum { HELLO_HEAD = 28 };

extern weft_protocol_t weft_handshake_protocol;

static void pair(weft_wireup_t *incoming);

static uint32_t *attempts_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_handshake_protocol);
}

/* ---- Both sides ---- */

static int send_hello(const weft_wireup_t *own)
{
    const weft_packed_address_t *address = &own->ep->worker->address;
    uint8_t hello[HELLO_HEAD + WEFT_MAX_ADDRESS], *at = hello;

    weft_pack(&at, own->peer_id, 8);
    weft_pack(&at, own->ticket, 8);
    weft_pack(&at, own->attempt, 4);
    weft_pack(&at, own->lanes, 8);
    weft_pack_bytes(&at, address->bytes, address->length);
    return weft_ep_send_control(own->ep, WEFT_ID_HELLO, hello, (size_t)(at - hello));
}

static uint32_t bit_of(uint32_t id)
{
    return 1U << (id - WEFT_ID_HELLO);
}

static int pump(weft_ep_t *ep)
{
    weft_wireup_t *own = weft_wireup(ep);

    while (own->owes) {
        uint32_t id = WEFT_ID_HELLO + (uint32_t)__builtin_ctz(own->owes);
        bool bonded = id == WEFT_ID_ACCEPT && ep->bonded;

        if (id == WEFT_ID_HELLO ? send_hello(own) : weft_ep_send_control(ep, id, &bonded, bonded))
            return -EAGAIN;
        own->owes &= ~bit_of(id);
        if (id == WEFT_ID_HELLO && ep->parent)
            weft_side(ep)->awaits_answer = true;
        if (id == WEFT_ID_ACCEPT)
            weft_ep_pause(ep, false);
        if (id == WEFT_ID_CROSSED)
            weft_ep_end(ep, -ECANCELED, "both sides connected at once", true);
        if (id == WEFT_ID_GONE)
            weft_ep_end(ep, -ECANCELED, "its endpoint is gone", true);
    }
    return ep->bonded ? weft_move_pump(ep) : 0;
}

static void owe(weft_wireup_t *own, uint32_t id)
{
    own->owes |= bit_of(id);
    pump(own->ep);
}

/* Lets go of the incoming link that the endpoint holds, which finds its place anew. */
static void release_crossing(weft_wireup_t *own)
{
    weft_wireup_t *incoming = own->crossing;

    if (!incoming)
        return;
    own->crossing = incoming->crossing = NULL;
    pair(incoming);
}

static void open_ep(weft_wireup_t *own, bool accepting)
{
    weft_ep_t *ep = own->ep;

    ep->state = WEFT_EP_OPEN;
    ep->unmet = false;
    weft_worker_note_help(ep->worker);
    own->owes = accepting ? bit_of(WEFT_ID_ACCEPT) : 0;
    weft_ep_pause(ep, accepting);
    weft_lane_listen(ep);
    if (own->lanes && !ep->parent)
        weft_failover_start(ep, !accepting);
    if (ep->implicit)
        weft_peer_enlist(own);
    else
        weft_peer_unlist(own);
    if (own->route.detours)
        weft_log(WEFT_LOG_WARN, "%s is reached over %s, as better paths failed: %s", ep->peer,
                 ep->lane.device->component->name, own->route.detours);
    else
        weft_log(ep->parent ? WEFT_LOG_DEBUG : WEFT_LOG_INFO, "%s is reached over %s", ep->peer,
                 ep->lane.device->component->name);
    weft_ep_announce(ep, WEFT_EP_OPENED);
    release_crossing(own);
    weft_ep_pump(ep);
}

/* ---- Connecting ---- */

/* Moves on from a way that has failed. If it was the last, it ends the endpoint and says no. */
static bool find_next_way(weft_wireup_t *own, int status, const char *why)
{
    char text[WEFT_MAX_ERROR] = "";

    weft_append(text, WEFT_TL_WHY, "%s", why);
    own->route.timed_out |= status == -ETIMEDOUT;
    if (weft_route_next(own->ep, &own->route, status == -EDQUOT ? NULL : text) == 0)
        return true;
    if (own->route.detours)
        weft_append(text, sizeof(text), "; before that, %s", own->route.detours);
    weft_ep_end(own->ep, status, text, false);
    return false;
}

static void connect_ep(weft_ep_t *ep)
{
    weft_wireup_t *own = weft_wireup(ep);
    int status;

    if (!own->route.address) {
        weft_name_ask(ep);
        return;
    }
    while ((status = weft_route_connect(ep, &own->route)))
        if (!find_next_way(own, status, weft_last_error()))
            return;
    ep->state = WEFT_EP_CONNECTING;
    weft_peer_enlist(own);
    own->attempt = ++*attempts_of(ep->worker);
    if (!ep->parent)
        own->lanes = weft_failover_offer(ep);
    weft_background_call(ep->worker);
    owe(own, WEFT_ID_HELLO);
}

/* Drops the endpoint's own link. Says whether the one that it held has then opened it. */
static bool hang_up(weft_wireup_t *own)
{
    weft_ep_t *ep = own->ep;

    weft_lane_close(ep, false);
    own->owes = 0;
    ep->ledger = (weft_ledger_t){0};
    ep->state = WEFT_EP_IDLE;
    weft_peer_enlist(own);
    release_crossing(own);
    return ep->state != WEFT_EP_IDLE;
}

static void connect_failed(weft_ep_t *ep, int status, const char *why)
{
    char cause[WEFT_TL_WHY] = "";

    weft_append(cause, sizeof(cause), "%s", why);
    if (!hang_up(weft_wireup(ep)) && find_next_way(weft_wireup(ep), status, cause))
        connect_ep(ep);
}

static void on_accept(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data;
    if (!length)
        weft_wireup(ep)->lanes = 0;
    if (ep->state == WEFT_EP_CONNECTING)
        open_ep(weft_wireup(ep), false);
    else
        weft_ep_violation(ep, "ACCEPT out of turn");
}

static void on_crossed(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    if (ep->state != WEFT_EP_CONNECTING)
        weft_ep_violation(ep, "CROSSED out of turn");
    else if (!hang_up(weft_wireup(ep)))
        connect_ep(ep); /* the link that it held has gone meanwhile */
}

/* Any other endpoint fails when the link is dropped, whatever the reason. */
static void on_gone(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    if (ep->state != WEFT_EP_CONNECTING) {
        weft_ep_violation(ep, "GONE out of turn");
    } else if (ep->parent) {
        weft_side(ep)->awaits_answer = false;
        weft_ep_end(ep, -ECONNRESET, "the peer's endpoint is gone", false);
    }
}

/* ---- Accepting ---- */

static void hand_over(weft_wireup_t *incoming, weft_wireup_t *to, bool accepting)
{
    weft_peer_take(to, incoming);
    to->lanes = incoming->lanes;
    weft_lane_hand_over(incoming->ep, to->ep);
    weft_ep_end(incoming->ep, -ECANCELED, "its link has moved", false);
    open_ep(to, accepting);
}

static void turn_away(weft_wireup_t *incoming)
{
    incoming->crossing->crossing = NULL;
    incoming->crossing = NULL;
    owe(incoming, WEFT_ID_CROSSED);
}

static void hold(weft_wireup_t *own, weft_wireup_t *incoming)
{
    own->crossing = incoming;
    incoming->crossing = own;
    if (own->ep->worker->tl.id > own->peer_id)
        owe(own, WEFT_ID_YIELD);
    else if (incoming->yielded)
        turn_away(incoming);
}

/* The oldest endpoint for the same peer that is in `state`, and free to take the link. */
static weft_wireup_t *find_taker(const weft_wireup_t *incoming, weft_ep_state_t state)
{
    weft_worker_t *worker = incoming->ep->worker;
    bool loop = incoming->peer_id == worker->tl.id;
    weft_wireup_t *own = NULL;

    while ((own = weft_peer_find(worker, incoming->peer_id, state, own)))
        if (!own->crossing && (!loop || own->attempt == incoming->attempt))
            break;
    return own;
}

static void make_implicit(weft_wireup_t *incoming)
{
    weft_worker_t *worker = incoming->ep->worker;

    if (worker->uninvited > worker->accept_limit) {
        weft_ep_refuse(incoming->ep,
                       "a worker already has %zu connections that its peers made: close some, or "
                       "raise its WEFT_ACCEPT_LIMIT",
                       worker->accept_limit);
        return;
    }
    incoming->ep->implicit = true;
    open_ep(incoming, true);
}

static void turn_down(weft_wireup_t *incoming)
{
    weft_ep_end(incoming->ep, -ECANCELED, "its endpoint is gone", false);
}

static void pair(weft_wireup_t *incoming)
{
    weft_worker_t *worker = incoming->ep->worker;
    weft_wireup_t *connecting = find_taker(incoming, WEFT_EP_CONNECTING);
    weft_wireup_t *idle = find_taker(incoming, WEFT_EP_MEETING);

    if (!idle)
        idle = find_taker(incoming, WEFT_EP_IDLE);
    incoming->attempt = 0;
    if (incoming->peer_id == worker->tl.id && connecting) {
        hand_over(incoming, connecting, false);
    } else if (incoming->peer_id == worker->tl.id || worker->ending) {
        turn_down(incoming);
    } else if (idle && (idle->attempt || !connecting)) {
        idle->attempt = 0;
        hand_over(incoming, idle, true);
    } else if (connecting) {
        hold(connecting, incoming);
    } else {
        make_implicit(incoming);
    }
}

static void pair_by_ticket(weft_wireup_t *incoming)
{
    weft_worker_t *worker = incoming->ep->worker;
    weft_wireup_t *own = weft_peer_find_ticket(worker, incoming->ticket);

    incoming->attempt = 0;
    if (own)
        hand_over(incoming, own, true);
    else if (incoming->ticket == WEFT_SEPARATE_TICKET && !worker->ending)
        make_implicit(incoming);
    else if (weft_side_admit(incoming->ep))
        open_ep(incoming, true);
    else
        owe(incoming, WEFT_ID_GONE);
}

static void on_hello(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_wireup_t *own = weft_wireup(ep);
    const uint8_t *at = data;
    weft_address_t address;

    (void)arg;
    if (ep->state == WEFT_EP_CONNECTING && own->peer_id == ep->worker->tl.id) {
        open_ep(own, false); /* the link is its own other end */
        return;
    }
    if (ep->state != WEFT_EP_INCOMING || ep->peer || length < HELLO_HEAD ||
        weft_unpack(&at, 8) != ep->worker->tl.id) {
        weft_ep_violation(ep, "HELLO out of turn, or to another worker");
        return;
    }
    own->ticket = weft_unpack(&at, 8);
    own->attempt = (uint32_t)weft_unpack(&at, 4);
    own->lanes = weft_unpack(&at, 8);
    if (weft_address_parse(at, length - HELLO_HEAD, &address) || weft_peer_set(ep, at, &address)) {
        weft_log(WEFT_LOG_WARN, "a connection is refused: %s", weft_last_error());
        weft_ep_end(ep, -EPROTO, "it was refused", false);
        return;
    }
    if (own->ticket)
        pair_by_ticket(own);
    else
        pair(own);
}

/* One that has passed the ACCEPT on its way means nothing. */
static void on_yield(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_wireup_t *own = weft_wireup(ep);

    (void)arg, (void)data, (void)length;
    if (ep->state != WEFT_EP_INCOMING)
        return;
    own->yielded = true;
    if (own->crossing)
        turn_away(own);
}

/* ---- The row ---- */

static void withdraw(weft_ep_t *ep)
{
    weft_wireup_t *own = weft_wireup(ep), *other = own->crossing;

    own->owes = 0;
    if (own->route.loop)
        own->route.loop->loop = NULL;
    if (other && other->ep->state == WEFT_EP_INCOMING)
        release_crossing(own);
    else if (other)
        own->crossing = other->crossing = NULL;
}

static const weft_message_t messages[] = {
    {WEFT_ID_HELLO, WEFT_IN_HANDSHAKE, on_hello, NULL},
    {WEFT_ID_YIELD, WEFT_IN_HANDSHAKE | WEFT_ALWAYS, on_yield, NULL},
    {WEFT_ID_CROSSED, WEFT_IN_HANDSHAKE, on_crossed, NULL},
    {WEFT_ID_ACCEPT, WEFT_IN_HANDSHAKE, on_accept, NULL},
    {WEFT_ID_GONE, WEFT_IN_HANDSHAKE, on_gone, NULL},
    {0},
};

weft_protocol_t weft_handshake_protocol = {
    .messages = messages,
    .worker_size = sizeof(uint32_t),
    .on_ep = {[WEFT_EP_ENDING] = withdraw},
};

const weft_connector_t weft_connector = {connect_ep, connect_failed, pump, weft_failover_unfold};
