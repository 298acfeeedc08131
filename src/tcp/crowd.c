/*
 * Decides which links of a large job doze, and so have their peers checked only rarely.
 *
 * An interface's *crowd* is the power of two by which it has more links than it checks at each
 * tick. Heartbeats tell it to the peer, so that a server's clients ask it as rarely.
 */
#include "tcp/tcp.h"

enum { FEW_LINKS = 128, MAX_CROWD = 15 };

uint8_t weft_tcp_own_crowd(const weft_tcp_iface_t *iface)
{
    uint8_t power = 0;

    while (power < MAX_CROWD && iface->link_count >> power > FEW_LINKS)
        power++;
    return power;
}

uint8_t weft_tcp_crowd(const weft_tcp_link_t *link)
{
    uint8_t own = weft_tcp_own_crowd(link->iface),
            peer = atomic_load_explicit(&link->peer_crowd, memory_order_relaxed);

    return peer > MAX_CROWD ? MAX_CROWD : peer > own ? peer : own;
}

static bool is_blocked(weft_tcp_link_t *link)
{
    bool blocked;

    pthread_mutex_lock(&link->tx.lock);
    blocked = link->tx.wanted || link->tx.tail;
    pthread_mutex_unlock(&link->tx.lock);
    return blocked;
}

/* The next tick still comes on time, so the peer is checked once after the last send. */
void weft_tcp_review(weft_tcp_link_t *link)
{
    weft_tcp_iface_t *iface = link->iface;

    weft_async_lock(iface->env);
    if (link->review_due && !link->rx && !is_blocked(link) &&
        !iface->tl.worker->up->awaits(&link->tl))
        link->tl.dozing = true;
    link->review_due = false;
    weft_async_unlock(iface->env);
}

void weft_tcp_rouse(weft_tl_link_t *tl)
{
    weft_tcp_link_t *link = weft_tcp_link(tl);
    weft_tcp_iface_t *iface = link->iface;

    weft_async_lock(iface->env);
    tl->dozing = false;
    if (link->state == WEFT_TCP_OPEN && !link->silent_ticks)
        weft_timer_start(iface->env, &link->timer, iface->tick);
    weft_async_unlock(iface->env);
}
