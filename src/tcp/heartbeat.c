/* The event thread's watch over a connected link: it sends heartbeats, and times the peer's. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "tcp/tcp.h"

/* In nanoseconds, whatever the peer asks for. */
static const uint64_t shortest_beat = 1000000, longest_beat = 3600000000000;

void weft_tcp_beat(weft_timer_t *timer)
{
    weft_tcp_link_t *link = weft_container_of(timer, weft_tcp_link_t, beat);

    weft_tcp_heartbeat(link);
    weft_timer_start(link->iface->env, timer, link->beat_period);
}

/*
 * Unread bytes count as a sign of life. They mean that our own application is busy, and the
 * peer's heartbeats may be stuck behind them.
 */
void weft_tcp_tick(weft_timer_t *timer)
{
    weft_tcp_link_t *link = weft_container_of(timer, weft_tcp_link_t, timer);
    struct pollfd unread = {.fd = link->rx_fd, .events = POLLIN};
    weft_tcp_iface_t *iface = link->iface;

    if (atomic_exchange_explicit(&link->heard, false, memory_order_relaxed) ||
        poll(&unread, 1, 0) != 0)
        link->silent_ticks = 0;
    else
        link->silent_ticks++;
    if (link->silent_ticks < WEFT_TL_SILENT_TICKS) {
        weft_timer_start(iface->env, timer, iface->tick);
        return;
    }
    link->status = -ETIMEDOUT;
    snprintf(link->why, sizeof(link->why),
             "timed out: %s has been silent for %.3g s (WEFT_PEER_TIMEOUT)", link->place,
             (double)iface->tick * WEFT_TL_SILENT_TICKS * 1e-9);
    weft_task_post(&link->task);
}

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
