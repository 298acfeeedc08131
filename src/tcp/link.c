/* The life of a link after its handshake: opening, heartbeats, failure and closing. */
#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tcp/tcp.h"

/* In nanoseconds. */
enum {
    SHORTEST_BEAT = 1000000, /* whatever the peer asks for */
    FIRST_LINGER_STEP = 50000,
    LONGEST_LINGER_STEP = 10000000,
};

static const uint64_t longest_beat = 3600000000000;

/* ---- The event thread's part ---- */

void weft_tcp_link_drop_socket(weft_tcp_link_t *link)
{
    weft_env_t *env = link->iface->env;

    weft_timer_stop(env, &link->timer);
    weft_timer_stop(env, &link->beat);
    weft_timer_stop(env, &link->recheck);
    weft_tcp_backstop_remove(link);
    weft_tcp_dial_stop(link);
    weft_tcp_lane_drop(link);
    if (!link->caller)
        weft_hash_remove(&link->iface->by_number, &link->by_number);
    weft_watch_remove(env, &link->watch);
    if (link->fd >= 0)
        close(link->fd);
    link->fd = -1;
}

static void beat(weft_timer_t *timer)
{
    weft_tcp_link_t *link = weft_container_of(timer, weft_tcp_link_t, beat);

    weft_tcp_heartbeat(link);
    weft_timer_start(link->iface->env, timer, link->beat_period);
}

/*
 * Unread bytes count as a sign of life. They mean that our own application is busy, and the
 * peer's heartbeats may be stuck behind them.
 */
static void tick(weft_timer_t *timer)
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
    if (iface->tick)
        weft_timer_start(iface->env, &link->timer, iface->tick);
    link->beat_period = peer_tick < SHORTEST_BEAT  ? SHORTEST_BEAT
                        : peer_tick > longest_beat ? longest_beat
                                                   : peer_tick;
    if (peer_tick)
        weft_timer_start(iface->env, &link->beat, link->beat_period);
    weft_task_post(&link->task);
    return 0;
}

/*
 * False once the peer has hung up. Closing a socket with unread bytes resets the connection, and
 * two sides that close at once must not wait for each other to read.
 */
static bool discard_input(int fd)
{
    char bytes[16384];
    ssize_t got = sizeof(bytes);

    for (int i = 0; i < 256 && got == sizeof(bytes); i++)
        got = recv(fd, bytes, sizeof(bytes), 0);
    return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

/* Ends when the peer's kernel has acknowledged every byte; no event tells that, so it polls. */
static void linger_step(weft_timer_t *timer)
{
    weft_tcp_link_t *link = weft_container_of(timer, weft_tcp_link_t, timer);
    bool drained = weft_tcp_drain(link), listening = discard_input(link->rx_fd);
    int unacknowledged = 0;

    if (!link->caller && link->lane_fd >= 0 && link->lane_fd != link->rx_fd)
        discard_input(link->lane_fd);
    ioctl(link->tx.fd, SIOCOUTQ, &unacknowledged);
    if (listening && (!drained || unacknowledged) && weft_now() < link->linger_until) {
        weft_timer_start(link->iface->env, timer, link->linger_step);
        if (link->linger_step < LONGEST_LINGER_STEP)
            link->linger_step *= 2;
        return;
    }
    weft_tcp_link_drop_socket(link);
    weft_task_post(&link->task);
}

/* ---- The worker's part ---- */

/* A child of fork() may share the socket, and closing it would then leave it in the set. */
static void leave_progress(weft_tcp_link_t *link, weft_tcp_state_t state)
{
    if (link->state == WEFT_TCP_OPEN)
        epoll_ctl(link->iface->tl.fd, EPOLL_CTL_DEL, link->rx_fd, NULL);
    weft_list_remove(&link->open_node);
    weft_list_remove(&link->dirty_node);
    link->state = state;
}

void weft_tcp_link_free(weft_tcp_link_t *link)
{
    weft_tcp_iface_t *iface = link->iface;

    leave_progress(link, WEFT_TCP_CLOSING);
    weft_async_lock(iface->env);
    weft_tcp_link_drop_socket(link);
    weft_list_remove(&link->node);
    weft_async_unlock(iface->env);
    weft_task_cancel(&link->task);
    weft_tcp_buffer_put(iface, &link->rx);
    weft_tcp_buffer_put(iface, &link->tx.buffer);
    pthread_mutex_destroy(&link->tx.lock);
    free(link);
}

void weft_tcp_link_fail(weft_tcp_link_t *link, int status, const char *why)
{
    weft_tcp_iface_t *iface = link->iface;

    leave_progress(link, WEFT_TCP_FAILED);
    weft_async_lock(iface->env);
    weft_tcp_link_drop_socket(link);
    weft_async_unlock(iface->env);
    weft_tcp_buffer_put(iface, &link->rx);
    weft_tcp_buffer_put(iface, &link->tx.buffer);
    iface->tl.worker->up->failed(&link->tl, status, why);
}

/* Without `linger` there is still one step, which hands the kernel what it will take. */
void weft_tcp_close(weft_tl_link_t *tl, bool linger)
{
    weft_tcp_link_t *link = weft_tcp_link(tl);
    weft_tcp_iface_t *iface = link->iface;
    bool open = link->state == WEFT_TCP_OPEN;

    leave_progress(link, WEFT_TCP_CLOSING);
    weft_async_lock(iface->env);
    if (open) {
        uint64_t now = weft_now(), patience = linger ? iface->close_timeout : 0;

        weft_tcp_dial_stop(link);
        weft_timer_stop(iface->env, &link->beat);
        weft_timer_stop(iface->env, &link->timer);
        weft_timer_init(&link->timer, linger_step);
        link->linger_until = patience < UINT64_MAX - now ? now + patience : UINT64_MAX;
        link->linger_step = FIRST_LINGER_STEP;
        linger_step(&link->timer);
    } else {
        weft_tcp_link_drop_socket(link);
        weft_task_post(&link->task);
    }
    weft_async_unlock(iface->env);
}

static void open_link(weft_tcp_link_t *link)
{
    weft_tcp_iface_t *iface = link->iface;
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = link};
    bool incoming = !link->tl.handlers;

    if (epoll_ctl(iface->tl.fd, EPOLL_CTL_ADD, link->fd, &event) != 0) {
        int status = weft_fail_errno("watch a TCP socket");
        char why[WEFT_TL_WHY];

        snprintf(why, sizeof(why), "%s", weft_last_error());
        if (incoming)
            weft_tcp_link_free(link);
        else
            weft_tcp_link_fail(link, status, why);
        return;
    }
    link->state = WEFT_TCP_OPEN;
    weft_list_append(&iface->open, &link->open_node);
    if (!incoming)
        weft_tcp_push(link);
    else if (iface->tl.worker->up->accepted(&link->tl) < 0)
        weft_tcp_link_free(link);
}

/* Acts on whatever the event thread has found since the task last ran. */
static void run_task(weft_task_t *task)
{
    weft_tcp_link_t *link = weft_container_of(task, weft_tcp_link_t, task);
    weft_tcp_iface_t *iface = link->iface;
    bool has_socket;
    int status;

    weft_async_lock(iface->env);
    has_socket = link->fd >= 0;
    status = link->status; /* once it is set, `why` stays as it is */
    weft_async_unlock(iface->env);

    if (link->state == WEFT_TCP_CLOSING) {
        if (has_socket)
            return;
        iface->tl.worker->up->closed(&link->tl);
        weft_tcp_link_free(link);
    } else if (link->state == WEFT_TCP_FAILED) {
        return;
    } else if (status < 0 && !link->tl.handlers) {
        weft_tcp_link_free(link);
    } else if (status < 0) {
        weft_tcp_link_fail(link, status, link->why);
    } else if (link->state == WEFT_TCP_NEW) {
        if (has_socket)
            open_link(link);
    } else {
        weft_tcp_lane_advance(link);
        weft_tcp_push(link);
    }
}

weft_tcp_link_t *weft_tcp_link_new(weft_tcp_iface_t *iface)
{
    weft_tcp_link_t *link = calloc(1, sizeof(*link));

    if (!link)
        return NULL;
    link->tl.iface = &iface->tl;
    link->tl.max_segment = link->tx.room.longest = link->tx.room.cap = WEFT_TCP_SEGMENT;
    link->iface = iface;
    link->fd = link->lane_fd = link->rx_fd = link->tx.fd = -1;
    link->tx.watch = &link->watch;
    pthread_mutex_init(&link->tx.lock, NULL);
    weft_task_init(&link->task, iface->tl.worker->queue, run_task);
    weft_timer_init(&link->timer, tick);
    weft_timer_init(&link->beat, beat);
    weft_timer_init(&link->recheck, weft_tcp_recheck);
    weft_list_init(&link->due_node);
    weft_list_init(&link->open_node);
    weft_list_init(&link->dirty_node);
    weft_list_append(&iface->links, &link->node);
    return link;
}
