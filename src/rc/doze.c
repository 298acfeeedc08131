/*
 * Keeps track of which peers something waits on, for heartbeat.c, at no cost to the fast paths.
 *
 * A link *dozes* once its worker has found nothing that waits on it. Its next send or receive then
 * takes a slow path, which rouses it. A peer whose links all doze may *rest* between its pings.
 */
#include "rc/private.h"

void weft_rc_peer_set_resting(weft_rc_peer_t *peer, bool resting)
{
    weft_rc_iface_t *iface = peer->iface;

    if (peer->resting == resting)
        return;
    peer->resting = resting;
    peer->round = iface->round; /* its first turn is in the next */
    iface->watched_count += resting ? -(size_t)1 : 1;
    weft_list_remove(&peer->turn_node);
    weft_list_append(resting ? &iface->resting : &iface->watched, &peer->turn_node);
}

void weft_rc_peer_watch(weft_rc_peer_t *peer)
{
    peer->stirred |= !peer->wakeful_links++;
    weft_rc_peer_set_resting(peer, false);
}

/* The worker alone counts segments, so that their path pays nothing for this. */
static void note_traffic(weft_rc_link_t *link)
{
    weft_rc_peer_t *peer = link->peer;
    uint32_t traffic = (uint32_t)(link->tl.received + link->credit_end);

    /* The first look of a silence finds segments of any age. */
    if (peer->silent_ticks > WEFT_RC_SUSPECT_TICKS && traffic != link->traffic)
        peer->silent_ticks = 1;
    link->traffic = traffic;
}

/* The card answers for the entries that it has, with their completions or an error. */
static bool is_awaited(weft_rc_link_t *link)
{
    return !link->usable || link->blocked || link->tl.iface->worker->up->awaits(&link->tl);
}

void weft_rc_review(weft_rc_link_t *link)
{
    weft_env_t *env = weft_rc_env(link->peer->iface);

    weft_async_lock(env);
    note_traffic(link);
    if (weft_rc_may_rest(link->peer) && !link->tl.dozing && !is_awaited(link)) {
        link->tl.dozing = true;
        link->peer->wakeful_links--;
        link->limit = link->head;
        link->until_grant = (uint16_t)(link->grant_at - link->tl.received);
        link->grant_at = link->tl.received + 1;
    }
    weft_async_unlock(env);
}

void weft_rc_rouse(weft_tl_link_t *tl)
{
    weft_rc_link_t *link = weft_rc_link(tl);
    weft_env_t *env = weft_rc_env(link->peer->iface);

    link->grant_at += link->until_grant - 1;
    weft_async_lock(env);
    tl->dozing = false;
    weft_rc_peer_watch(link->peer);
    weft_async_unlock(env);
}
