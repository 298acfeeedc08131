/* The life of a link on its worker: its making, opening, failure and closing. */
#include <errno.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tcp/tcp.h"

/* In nanoseconds. */
enum {
    FIRST_LINGER_STEP = 50000,
    LONGEST_LINGER_STEP = 10000000,
};

/* ---- The event thread's part ---- */

static void drop_socket(weft_tcp_link_t *link)
{
    weft_env_t *env = link->iface->env;

    weft_tcp_heartbeats_stop(link);
    weft_timer_stop(env, &link->recheck);
    weft_tcp_flusher_remove(link);
    weft_dial_stop(&link->dial);
    weft_tcp_second_drop(link);
    if (!link->active)
        weft_hash_remove(&link->iface->by_number, &link->by_number);
    weft_watch_remove(env, &link->watch);
    if (link->fd >= 0)
        close(link->fd);
    link->fd = -1;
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

    if (!link->active && link->second_fd >= 0 && link->second_fd != link->rx_fd)
        discard_input(link->second_fd);
    ioctl(link->tx.fd, SIOCOUTQ, &unacknowledged);
    if (listening && (!drained || unacknowledged) && weft_now() < link->linger_until) {
        weft_timer_start(link->iface->env, timer, link->linger_step);
        if (link->linger_step < LONGEST_LINGER_STEP)
            link->linger_step *= 2;
        return;
    }
    drop_socket(link);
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
    drop_socket(link);
    weft_list_remove(&link->node);
    iface->link_count--;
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
    drop_socket(link);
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

        weft_dial_stop(&link->dial);
        weft_tcp_heartbeats_stop(link);
        weft_timer_init(&link->timer, linger_step);
        link->linger_until = patience < UINT64_MAX - now ? now + patience : UINT64_MAX;
        link->linger_step = FIRST_LINGER_STEP;
        linger_step(&link->timer);
    } else {
        drop_socket(link);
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
    weft_async_lock(iface->env);
    link->polled = true;
    weft_async_unlock(iface->env);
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
        weft_tcp_review(link);
        weft_tcp_second_advance(link);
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
    link->fd = link->second_fd = link->rx_fd = link->tx.fd = -1;
    link->tx.watch = &link->watch;
    pthread_mutex_init(&link->tx.lock, NULL);
    weft_task_init(&link->task, iface->tl.worker->queue, run_task);
    weft_timer_init(&link->timer, weft_tcp_tick);
    weft_timer_init(&link->beat, weft_tcp_beat);
    weft_timer_init(&link->recheck, weft_tcp_recheck);
    weft_list_init(&link->due_node);
    weft_list_init(&link->open_node);
    weft_list_init(&link->dirty_node);
    weft_list_append(&iface->links, &link->node);
    iface->link_count++;
    return link;
}

int weft_tcp_connect_by(weft_tl_iface_t *tl, const void *address, size_t length, const char *way,
                        weft_tl_link_t **result)
{
    weft_tcp_iface_t *iface = weft_tcp_iface(tl);
    weft_tcp_route_t route;
    weft_tcp_link_t *link;
    int status = weft_tcp_route(iface, address, length, &route);

    if (status < 0)
        return status;
    for (uint32_t i = 0; way && i < route.way_count; i++) {
        if (strcmp(route.ways[i].interface, way) == 0) {
            route.paths[0] = route.ways[i];
            route.count = 1;
        }
    }
    weft_async_lock(iface->env);
    link = weft_tcp_link_new(iface);
    if (link) {
        link->active = true;
        link->port = route.port;
        link->secrets = route.secrets;
    }
    if (link && weft_tcp_dial(link, route.paths, route.count)) {
        *result = &link->tl;
    } else {
        if (link)
            weft_tcp_link_free(link);
        status = weft_fail(-ENOMEM, "out of memory for a tcp connection");
    }
    weft_async_unlock(iface->env);
    return status;
}
