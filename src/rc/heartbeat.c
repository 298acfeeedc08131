/*
 * Finds the peers that have gone silent. A card says nothing while nothing is sent, and answers for
 * a process that has stopped. So every peer's event thread must answer pings.
 *
 * A receive queue drops the datagrams that it cannot hold. So a round of pings is spread over its
 * time, and starts at a random moment; and a peer whose segments arrive is alive without them.
 *
 * In a large job, a round has only the peers that something waits on (doze.c), and a fixed number
 * of the others in turn. A worker with many peers asks them to ping it as rarely.
 */
#include <errno.h>
#include <stdio.h>

#include "rc/private.h"

/* Without a timeout, pings still find the links whose RESET was lost. */
#define SLOW_ROUND UINT64_C(4000000000)

enum { BATCH = 16 }; /* pings at a time, whose answers take an eighth of the receives */

/* Each ping names the next link in turn, unless the peer may not know of that one yet. */
static void ping(weft_rc_peer_t *peer)
{
    weft_list_t *node = weft_list_pop(&peer->links);
    weft_rc_link_t *link = weft_container_of(node, weft_rc_link_t, peer_node);

    weft_list_append(&peer->links, node);
    weft_rc_notify(peer, WEFT_RC_PING, link->answered || !link->active ? link : NULL);
}

static void time_out(weft_rc_peer_t *peer)
{
    char why[WEFT_TL_WHY];

    peer->silent_ticks = 0;
    if (weft_ib_port_check(&peer->iface->port)) {
        weft_rc_peer_break(peer, -ENETDOWN, weft_last_error());
        return;
    }
    snprintf(why, sizeof(why), "the peer has been silent for %s (WEFT_PEER_TIMEOUT)",
             weft_setting_text(weft_rc_env(peer->iface), "WEFT_PEER_TIMEOUT"));
    weft_rc_peer_break(peer, -ETIMEDOUT, why);
}

/* It has the worker review the links. */
static void ask_worker(weft_rc_peer_t *peer, bool dozing_too)
{
    weft_list_each (node, &peer->links) {
        weft_rc_link_t *link = weft_container_of(node, weft_rc_link_t, peer_node);

        if (link->answered && (dozing_too || !link->tl.dozing))
            weft_task_post(&link->task);
    }
}

/* A peer that has only just been busy has until its next turn to be found idle. */
static bool needs_ping(weft_rc_peer_t *peer)
{
    bool due = peer->due, stirred = peer->stirred;

    peer->due = peer->stirred = false;
    if (due || peer->silent_ticks || !weft_rc_may_rest(peer))
        return true;
    if (!peer->wakeful_links) {
        weft_rc_peer_set_resting(peer, true);
        return false;
    }
    ask_worker(peer, false);
    return !stirred;
}

static void visit(weft_rc_peer_t *peer, bool may_time_out)
{
    if (weft_list_empty(&peer->links) || !needs_ping(peer))
        return;
    if (may_time_out && ++peer->silent_ticks > WEFT_TL_SILENT_TICKS) {
        time_out(peer);
        return;
    }
    ping(peer);
    if (peer->silent_ticks >= WEFT_RC_SUSPECT_TICKS)
        ask_worker(peer, true);
}

static uint64_t round_time(const weft_rc_iface_t *iface)
{
    uint64_t timeout = weft_setting_number(weft_rc_env(iface), "WEFT_PEER_TIMEOUT");

    return timeout ? timeout / WEFT_TL_SILENT_TICKS : SLOW_ROUND;
}

/* A peer that has had its turn goes to the back. */
static weft_rc_peer_t *next_in_round(const weft_rc_iface_t *iface)
{
    weft_rc_peer_t *peer;

    if (weft_list_empty(&iface->watched))
        return NULL;
    peer = weft_container_of(iface->watched.next, weft_rc_peer_t, turn_node);
    return peer->round == iface->round ? NULL : peer;
}

/* Those that have not rested for as long as they asked go to the back. */
static void end_rests(weft_rc_iface_t *iface)
{
    size_t resting = iface->peers_by_name.count - iface->watched_count;

    for (size_t i = 0; i < resting && i < WEFT_RC_IDLE_PINGS; i++) {
        weft_rc_peer_t *peer = weft_container_of(iface->resting.next, weft_rc_peer_t, turn_node);

        peer->due = (iface->round + 1 - peer->round) >> peer->crowd;
        if (peer->due)
            weft_rc_peer_set_resting(peer, false);
        else
            weft_list_append(&iface->resting, weft_list_pop(&iface->resting));
    }
}

static void tick(weft_timer_t *timer)
{
    weft_rc_iface_t *iface = weft_container_of(timer, weft_rc_iface_t, tick);
    bool may_time_out = weft_setting_number(weft_rc_env(iface), "WEFT_PEER_TIMEOUT");
    weft_rc_peer_t *peer;

    if (!iface->batches_left) {
        end_rests(iface);
        iface->round++;
        iface->batches_left = iface->watched_count ? (iface->watched_count - 1) / BATCH + 1 : 1;
        iface->batch_time = round_time(iface) / iface->batches_left;
    }
    iface->batches_left--;
    for (int i = 0; i < BATCH && (peer = next_in_round(iface)); i++) {
        peer->round = iface->round;
        weft_list_append(&iface->watched, weft_list_pop(&iface->watched));
        visit(peer, may_time_out);
    }
    weft_timer_start(weft_rc_env(iface), timer, iface->batch_time);
}

void weft_rc_heartbeats_start(weft_rc_iface_t *iface)
{
    weft_async_lock(weft_rc_env(iface));
    iface->tick.expired = tick;
    /* The name is random, so the workers of a job do not all ping one peer at once. */
    weft_timer_start(weft_rc_env(iface), &iface->tick, iface->address.name % round_time(iface));
    weft_async_unlock(weft_rc_env(iface));
}
