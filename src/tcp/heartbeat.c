/*
 * The event thread's watch over a connected link: it sends heartbeats, and times the peer's.
 *
 * In a crowd (crowd.c), a link that gets nothing goes *quiet*: it beats only when the peer asks,
 * which that does once it has heard nothing for a tick, or for many while it dozes.
 */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "tcp/tcp.h"

enum { SWEEP_BATCH = 64 };

/* In nanoseconds, whatever the peer asks for. */
static const uint64_t shortest_beat = 1000000, longest_beat = 3600000000000;

static bool has_unread(const weft_tcp_link_t *link)
{
    return poll(&(struct pollfd){.fd = link->rx_fd, .events = POLLIN}, 1, 0) != 0;
}

/* ---- Sending ---- */

static void set_quiet(weft_tcp_link_t *link, bool quiet)
{
    weft_tcp_iface_t *iface = link->iface;

    if (atomic_exchange_explicit(&link->quiet, quiet, memory_order_relaxed) == quiet)
        return;
    if (quiet && (!iface->quiet_count || link->beat_period < iface->sweep_period)) {
        iface->sweep_period = link->beat_period;
        weft_timer_start(iface->env, &iface->sweep, iface->sweep_period);
    }
    iface->quiet_count += quiet ? 1 : -(size_t)1;
    if (!iface->quiet_count)
        weft_timer_stop(iface->env, &iface->sweep);
}

static bool is_quiet(const weft_tcp_link_t *link)
{
    return atomic_load_explicit(&link->quiet, memory_order_relaxed);
}

static void beat_again(weft_tcp_link_t *link)
{
    set_quiet(link, false);
    weft_timer_start(link->iface->env, &link->beat, link->beat_period);
}

/* A question may be behind the bytes that are unread, or that are still coming. */
void weft_tcp_beat(weft_timer_t *timer)
{
    weft_tcp_link_t *link = weft_container_of(timer, weft_tcp_link_t, beat);

    if (atomic_exchange_explicit(&link->addressed, false, memory_order_relaxed) || !link->polled ||
        !weft_tcp_crowd(link) || has_unread(link)) {
        weft_tcp_heartbeat(link, false);
        beat_again(link);
    } else {
        set_quiet(link, true);
    }
}

/*
 * Finds the quiet links that a busy worker has left unread. The epoll set is level-triggered, so
 * this takes nothing from the worker, and each call goes on where the last has stopped. A link
 * leaves the set before it is freed, and that takes the lock.
 */
void weft_tcp_sweep(weft_timer_t *timer)
{
    weft_tcp_iface_t *iface = weft_container_of(timer, weft_tcp_iface_t, sweep);
    struct epoll_event events[SWEEP_BATCH];
    int count = SWEEP_BATCH;

    weft_timer_start(iface->env, timer, iface->sweep_period);
    for (size_t seen = 0; count == SWEEP_BATCH && seen < iface->link_count; seen += SWEEP_BATCH) {
        count = epoll_wait(iface->tl.fd, events, SWEEP_BATCH, 0);
        for (int i = 0; i < count; i++) {
            weft_tcp_link_t *link = events[i].data.ptr;

            if (!is_quiet(link))
                continue;
            weft_tcp_heartbeat(link, false);
            beat_again(link);
        }
    }
}

void weft_tcp_take_heartbeat(weft_tcp_link_t *link, const uint8_t *beat)
{
    atomic_store_explicit(&link->peer_crowd, beat[WEFT_TCP_BEAT_CROWD], memory_order_relaxed);
    if (!beat[WEFT_TCP_BEAT_ASKS])
        return;
    weft_async_lock(link->iface->env);
    weft_tcp_heartbeat(link, false);
    weft_async_unlock(link->iface->env);
}

void weft_tcp_note_frames(weft_tcp_link_t *link)
{
    atomic_store_explicit(&link->addressed, true, memory_order_relaxed);
    if (link->tl.dozing)
        weft_tcp_rouse(&link->tl);
    if (!is_quiet(link))
        return;
    weft_async_lock(link->iface->env);
    beat_again(link);
    weft_async_unlock(link->iface->env);
}

/* ---- Timing the peer ---- */

static void time_out(weft_tcp_link_t *link)
{
    link->status = -ETIMEDOUT;
    snprintf(link->why, sizeof(link->why),
             "timed out: %s has been silent for %.3g s (WEFT_PEER_TIMEOUT)", link->place,
             (double)link->iface->tick * WEFT_TL_SILENT_TICKS * 1e-9);
    weft_task_post(&link->task);
}

/*
 * Unread bytes count as a sign of life. They mean that our own application is busy, and the
 * peer's heartbeats may be stuck behind them.
 */
void weft_tcp_tick(weft_timer_t *timer)
{
    weft_tcp_link_t *link = weft_container_of(timer, weft_tcp_link_t, timer);
    uint64_t delay = link->iface->tick;
    uint8_t crowd = weft_tcp_crowd(link);

    if (atomic_exchange_explicit(&link->heard, false, memory_order_relaxed) || has_unread(link))
        link->silent_ticks = 0;
    else
        link->silent_ticks++;
    if (link->silent_ticks >= WEFT_TL_SILENT_TICKS) {
        time_out(link);
        return;
    }
    /* Without a crowd, the peer's own heartbeat may just have missed this tick. */
    if (link->silent_ticks > !crowd)
        weft_tcp_heartbeat(link, true);
    if (crowd && link->polled && !link->tl.dozing) {
        link->review_due = true;
        weft_task_post(&link->task);
    }
    if (link->tl.dozing && !link->silent_ticks && delay < longest_beat)
        delay <<= crowd;
    weft_timer_start(link->iface->env, timer, delay);
}

/* ---- Starting and stopping ---- */

static const char *interface_of(const weft_tcp_iface_t *iface, int fd)
{
    weft_ip_sockaddr_t own = {0};
    socklen_t length = sizeof(own);
    weft_ip_t ip;

    if (getsockname(fd, &own.any, &length))
        return NULL;
    ip = weft_ip_of(&own.any);
    return weft_ip_offer_interface(&iface->device->offer, &ip);
}

/* Each side beats at the pace that the other counts in, so their timeouts may differ. */
int weft_tcp_link_connected(weft_tcp_link_t *link, int fd, uint64_t peer_tick)
{
    weft_tcp_iface_t *iface = link->iface;
    int status =
        weft_watch_add(iface->env, &link->watch, fd, EPOLLONESHOT, weft_tcp_socket_has_room);

    if (status < 0)
        return status;
    weft_tcp_socket_prepare(fd);
    link->fd = link->rx_fd = link->tx.fd = fd;
    link->tl.way = interface_of(iface, fd);
    if (iface->tick)
        weft_timer_start(iface->env, &link->timer, iface->tick);
    link->beat_period = peer_tick < shortest_beat  ? shortest_beat
                        : peer_tick > longest_beat ? longest_beat
                                                   : peer_tick;
    if (peer_tick)
        weft_timer_start(iface->env, &link->beat, link->beat_period);
    weft_task_post(&link->task);
    if (!link->active)
        iface->tl.worker->up->called(&iface->tl);
    return 0;
}

void weft_tcp_heartbeats_stop(weft_tcp_link_t *link)
{
    weft_timer_stop(link->iface->env, &link->timer);
    weft_timer_stop(link->iface->env, &link->beat);
    set_quiet(link, false);
}
