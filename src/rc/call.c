/*
 * Sends the REQUESTs of new links, a few at a time, and repeats those that have no answer.
 *
 * A burst would overflow the receive queue of a peer, or this one with the replies, and then be
 * repeated while it waits. A REQUEST holds its place until it is answered, or repeated to a peer
 * that has sent nothing meanwhile. So silent peers delay the others only briefly.
 */
#include "rc/private.h"

enum { MAX_CALLS = 32 };

static void send_request(weft_rc_link_t *link)
{
    weft_rc_notify(link->peer, WEFT_RC_REQUEST, link);
    weft_timer_start(weft_rc_env(link->peer->iface), &link->timer, link->retry_time);
    link->retry_time = weft_rc_next_retry(link->retry_time);
}

static void call_next(weft_rc_iface_t *iface)
{
    while (iface->calls < MAX_CALLS && !weft_list_empty(&iface->callers)) {
        weft_rc_link_t *link =
            weft_container_of(weft_list_pop(&iface->callers), weft_rc_link_t, call_node);

        if (!link->retry_time)
            continue; /* it has broken meanwhile */
        link->calling = true;
        iface->calls++;
        send_request(link);
    }
}

static void make_way(weft_rc_link_t *link)
{
    link->peer->iface->calls -= link->calling;
    link->calling = false;
    weft_list_remove(&link->call_node);
    call_next(link->peer->iface);
}

void weft_rc_call(weft_rc_link_t *link)
{
    if (link->status)
        return;
    link->retry_time = WEFT_RC_FIRST_RETRY;
    weft_list_append(&link->peer->iface->callers, &link->call_node);
    call_next(link->peer->iface);
}

void weft_rc_call_again(weft_rc_link_t *link)
{
    bool silent = weft_now() - link->peer->heard_at > WEFT_RC_FIRST_RETRY;

    send_request(link);
    if (silent)
        make_way(link);
}

void weft_rc_call_end(weft_rc_link_t *link)
{
    link->retry_time = 0;
    weft_timer_stop(weft_rc_env(link->peer->iface), &link->timer);
    make_way(link);
}
