/*
 * Finds a send QP that a stopped process holds up, whose event thread cannot post buffers either.
 *
 * The sign is a send that does not complete, to a peer that answers no ping while another does. A
 * new queue pair then frees the others, and that peer's links wait until it answers their JOINs.
 */
#include "xrc/xrc.h"

/* Well above what an event thread waits for a processor, since an abort makes every link join
 * anew. */
enum { WATCH_TIME = 200 * 1000 * 1000 };

void weft_xrc_watch(weft_xrc_send_qp_t *send_qp)
{
    if (send_qp->watch_at || send_qp->links.next == send_qp->links.prev)
        return;
    send_qp->watch_at = weft_now() + WATCH_TIME;
    weft_xrc_schedule(send_qp);
}

/* Pings the peers that are kept waiting, and says whether one has answered the last round. */
static bool ping_others(weft_xrc_send_qp_t *send_qp, const weft_rc_peer_t *suspect)
{
    bool answered = false;

    weft_list_each (node, &send_qp->links) {
        const weft_xrc_link_t *link = weft_xrc_link_at(node);

        if (link->rc.peer == suspect || !link->joined ||
            (!link->posted && weft_list_empty(&link->room_node)))
            continue;
        answered |= link->rc.peer->heard_at > send_qp->pinged_at;
        weft_rc_notify(link->rc.peer, WEFT_RC_PING, NULL);
    }
    return answered;
}

bool weft_xrc_is_stalled(weft_xrc_send_qp_t *send_qp, uint64_t now)
{
    const weft_xrc_entry_t *oldest;
    weft_rc_peer_t *suspect;
    bool stalled;

    if (!send_qp->watch_at || now < send_qp->watch_at)
        return false;
    send_qp->watch_at = weft_list_empty(&send_qp->posted) ? 0 : now + WATCH_TIME;
    if (!send_qp->watch_at)
        return false;
    oldest = weft_xrc_entry_at(send_qp->posted.next);
    suspect = oldest->link->rc.peer;
    if (oldest->id != send_qp->watched || oldest->work.opcode != WEFT_RC_SEND) {
        send_qp->watched = oldest->id;
        send_qp->pinged_at = 0;
        return false;
    }
    weft_async_lock(weft_xrc_env(send_qp->iface));
    stalled = ping_others(send_qp, suspect) && suspect->heard_at < send_qp->pinged_at;
    weft_rc_notify(suspect, WEFT_RC_PING, NULL);
    weft_async_unlock(weft_xrc_env(send_qp->iface));
    send_qp->pinged_at = now;
    return stalled;
}
