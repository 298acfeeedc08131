/*
 * Takes the datagrams that make and end links, on the event thread. message.c has their format.
 *
 * A REQUEST is repeated until it is answered. A lost RESET is made up for by the next pings.
 */
#include "rc/private.h"

/* That a worker has not looked at. Later ones are dropped, and so wait with their senders. */
enum { MAX_WAITING_REQUESTS = 1024 };

static void refuse(weft_rc_peer_t *peer, const weft_rc_message_t *message, weft_rc_notice_t notice)
{
    weft_rc_message_send(
        peer, &(weft_rc_message_t){notice, !message->from_active, message->request, {0}});
}

static weft_rc_link_t *find_link(weft_rc_peer_t *peer, const weft_rc_message_t *message)
{
    uint64_t key = weft_rc_request_key(peer, !message->from_active, message->request);
    weft_hash_node_t *node = NULL;

    while ((node = weft_hash_find(&peer->iface->by_request, key, node)))
        if (weft_container_of(node, weft_rc_link_t, by_request)->peer == peer)
            return weft_container_of(node, weft_rc_link_t, by_request);
    return NULL;
}

static void take_request(weft_rc_peer_t *peer, weft_rc_link_t *link,
                         const weft_rc_message_t *message)
{
    if (link) {
        if (link->answered)
            weft_rc_notify(peer, WEFT_RC_REPLY, link);
        return;
    }
    if (message->may_decline && weft_rc_budget_is_spent(peer->iface)) {
        refuse(peer, message, WEFT_RC_DECLINE);
        return;
    }
    if (peer->iface->waiting_requests == MAX_WAITING_REQUESTS)
        return;
    link = peer->iface->status ? NULL : weft_rc_link_new(peer, false, message->request);
    if (!link) {
        refuse(peer, message, WEFT_RC_RESET);
        return;
    }
    link->remote = message->end;
    peer->iface->waiting_requests++;
    weft_task_post(&link->task);
    peer->iface->tl.worker->up->called(&peer->iface->tl);
}

static void take_reply(weft_rc_link_t *link, const weft_rc_message_t *message)
{
    if (!link->retry_time)
        return; /* a repeat, or the link is ending */
    link->remote = message->end;
    link->answered = true;
    weft_rc_call_end(link);
    weft_task_post(&link->task);
}

static void take_decline(weft_rc_link_t *link)
{
    if (!link->retry_time || !link->may_decline)
        return;
    weft_rc_call_end(link);
    weft_rc_break(link, -EDQUOT, link->tl.iface->budget);
}

static bool needs_answer(const weft_rc_message_t *message)
{
    return message->notice == WEFT_RC_PING || message->notice == WEFT_RC_REPLY ||
           message->notice == WEFT_RC_JOIN;
}

static void take_message(weft_rc_peer_t *peer, const weft_rc_message_t *message)
{
    weft_rc_link_t *link = find_link(peer, message);
    const weft_rc_qp_ops_t *qp_ops = peer->iface->layer->qp_ops;

    peer->silent_ticks = 0;
    peer->heard_at = weft_now();
    if (message->notice == WEFT_RC_REQUEST && message->from_active)
        take_request(peer, link, message);
    else if (message->notice == WEFT_RC_REPLY && link)
        take_reply(link, message);
    else if (message->notice == WEFT_RC_PING && (link || !message->request))
        weft_rc_notify(peer, WEFT_RC_PONG, NULL);
    else if (message->notice == WEFT_RC_JOIN && link && qp_ops->join)
        qp_ops->join(link, &message->end);
    else if (message->notice == WEFT_RC_JOINED && link && qp_ops->joined)
        qp_ops->joined(link, &message->end);
    else if (needs_answer(message))
        refuse(peer, message, WEFT_RC_RESET);
    else if (message->notice == WEFT_RC_RESET && link)
        weft_rc_dropped(link);
    else if (message->notice == WEFT_RC_DECLINE && link)
        take_decline(link);
}

/* The numbers go to the card, which would cut them short. JOINED has xrc's own codes. */
static bool is_sound(const weft_rc_message_t *message)
{
    const weft_rc_end_t *end = &message->end;

    if (message->notice == WEFT_RC_JOINED)
        return true;
    return end->qp_num <= WEFT_RC_MAX_NUMBER && end->psn <= WEFT_RC_MAX_NUMBER &&
           end->conn_id <=
               (message->notice == WEFT_RC_JOIN ? WEFT_RC_MAX_NUMBER : WEFT_RC_CONN_IDS - 1) &&
           (message->request || message->notice != WEFT_RC_REQUEST);
}

void weft_rc_take_datagram(weft_rc_iface_t *iface, const uint8_t *bytes, size_t length)
{
    weft_rc_address_t address;
    weft_rc_peer_t *peer;
    weft_rc_message_t message;
    uint8_t flags;

    if (length < WEFT_RC_DATAGRAM_HEAD + WEFT_RC_ADDRESS_LENGTH ||
        weft_unpack(&bytes, 1) != WEFT_RC_VERSION)
        return;
    message.notice = (weft_rc_notice_t)weft_unpack(&bytes, 1);
    flags = (uint8_t)weft_unpack(&bytes, 1);
    message.from_active = flags & WEFT_RC_FROM_ACTIVE;
    message.may_decline = flags & WEFT_RC_MAY_DECLINE;
    message.request = (uint32_t)weft_unpack(&bytes, 4);
    message.end.qp_num = (uint32_t)weft_unpack(&bytes, 4);
    message.end.psn = (uint32_t)weft_unpack(&bytes, 4);
    message.end.conn_id = (uint32_t)weft_unpack(&bytes, 4);
    message.end.serial = (uint32_t)weft_unpack(&bytes, 4);
    message.end.ece = (uint32_t)weft_unpack(&bytes, 4);
    message.end.stopped = (uint32_t)weft_unpack(&bytes, 4);
    /* One with another name is for an earlier owner of this queue pair's number. */
    if (weft_unpack(&bytes, 8) != iface->address.name || !is_sound(&message) ||
        weft_rc_address_unpack(bytes, WEFT_RC_ADDRESS_LENGTH, &address) ||
        weft_ib_reach(&iface->port, &address.place))
        return;
    if (message.notice != WEFT_RC_REQUEST && !needs_answer(&message) &&
        !weft_hash_find(&iface->peers_by_name, address.name, NULL))
        return; /* it needs no answer, and is about nothing that is still here */
    if (weft_rc_peer_get(iface, &address, &peer)) {
        weft_log(WEFT_LOG_INFO, "a datagram is dropped: %s", weft_last_error());
        return;
    }
    peer->crowd = flags >> WEFT_RC_CROWD_SHIFT;
    take_message(peer, &message);
    weft_rc_peer_put(peer);
}
