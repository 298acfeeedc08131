/* Connects to a peer from the event thread, trying its addresses in turn. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "tcp/tcp.h"

enum {
    MAX_HANG_UPS = 3,  /* a listener with too many callers drops the oldest */
    HURRIED_TICKS = 2, /* the wait for an address to answer at all, if there is another to try */
};

static void dial(weft_tcp_link_t *link);

/* Notes why this address failed. The best address gives the status, and all give the sentence. */
static void note(weft_tcp_link_t *link, int status, const char *why)
{
    size_t length = strlen(link->why);

    snprintf(link->why + length, sizeof(link->why) - length, "%s%s: %s",
             length ? "; " : "cannot connect to ", link->place, why);
    if (link->dial->index == 0)
        link->status = status;
    link->dial->index++;
    link->dial->hang_ups = 0;
    weft_tcp_link_drop_socket(link);
}

static void note_errno(weft_tcp_link_t *link, int error)
{
    char text[64];

    if (error == ECONNREFUSED)
        note(link, -ECONNRESET, "connection refused (the peer has ended, or a firewall objects)");
    else
        note(link, error == EAGAIN ? -ENOBUFS : -error, strerror_r(error, text, sizeof(text)));
}

static void hung_up(weft_tcp_link_t *link)
{
    if (++link->dial->hang_ups <= MAX_HANG_UPS)
        weft_tcp_link_drop_socket(link);
    else
        note(link, -ECONNRESET, "it hung up (the peer has ended, or this is another process)");
    dial(link);
}

static void greet(weft_tcp_link_t *link)
{
    socklen_t length = sizeof(int);
    int error = 0;

    getsockopt(link->fd, SOL_SOCKET, SO_ERROR, &error, &length);
    if (error && error != ECONNRESET && error != EPIPE) {
        note_errno(link, error);
        dial(link);
    } else if (!weft_tcp_greeting_send(link->fd, link->dial->route.secrets.token,
                                       link->iface->tick)) {
        hung_up(link);
    } else {
        link->dial->greeted = true;
        link->silent_ticks = 0;
        weft_watch_modify(link->iface->env, &link->watch, EPOLLIN);
    }
}

static void hear_reply(weft_tcp_link_t *link)
{
    weft_tcp_dial_t *state = link->dial;
    ssize_t got = recv(link->fd, state->reply + state->have, WEFT_TCP_GREETING - state->have, 0);
    uint64_t tick;
    int status;

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0) {
        hung_up(link);
        return;
    }
    state->have += got;
    if (state->have < WEFT_TCP_GREETING)
        return;
    if (!weft_tcp_greeting_valid(state->reply, state->route.secrets.proof, &tick)) {
        note(link, -ECONNRESET, "another process answered (see WEFT_NET_DEVICES)");
        dial(link);
    } else if ((status = weft_tcp_link_connected(link, tick)) < 0) {
        note(link, status, weft_last_error());
        dial(link);
    }
}

static void socket_ready(weft_watch_t *watch, uint32_t events)
{
    weft_tcp_link_t *link = weft_container_of(watch, weft_tcp_link_t, watch);

    (void)events;
    if (link->dial->greeted)
        hear_reply(link);
    else
        greet(link);
}

static void dial_tick(weft_timer_t *timer)
{
    weft_tcp_link_t *link = weft_container_of(timer, weft_tcp_link_t, timer);
    const weft_tcp_dial_t *state = link->dial;
    bool hurried = !state->greeted && state->index + 1 < state->route.count;

    if (++link->silent_ticks < (hurried ? HURRIED_TICKS : WEFT_TL_SILENT_TICKS)) {
        weft_timer_start(link->iface->env, timer, link->iface->tick);
        return;
    }
    note(link, -ETIMEDOUT, "timed out (check firewalls, WEFT_NET_DEVICES and WEFT_PEER_TIMEOUT)");
    dial(link);
}

static bool start_socket(weft_tcp_link_t *link)
{
    weft_tcp_dial_t *state = link->dial;
    const weft_tcp_ip_t *ip = &state->route.ips[state->index];
    weft_tcp_sockaddr_t address;
    socklen_t length = weft_tcp_sockaddr(ip, state->route.port, &address);
    int on = 1, status;

    weft_tcp_place(ip, state->route.port, link->place);
    state->greeted = false;
    state->have = 0;
    link->silent_ticks = 0;
    link->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link->fd < 0) {
        status = weft_fail_errno("make a TCP socket");
        note(link, status, weft_last_error());
        return false;
    }
    setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (connect(link->fd, &address.any, length) != 0 && errno != EINPROGRESS) {
        note_errno(link, errno);
        return false;
    }
    status = weft_watch_add(link->iface->env, &link->watch, link->fd, EPOLLOUT, socket_ready);
    if (status < 0)
        note(link, status, weft_last_error());
    return status == 0;
}

/* Starts on the current address or a later one. With none left, the worker reports the failure. */
static void dial(weft_tcp_link_t *link)
{
    while (link->dial->index < link->dial->route.count) {
        if (!start_socket(link))
            continue;
        if (link->iface->tick)
            weft_timer_start(link->iface->env, &link->timer, link->iface->tick);
        return;
    }
    weft_task_post(&link->task);
}

int weft_tcp_connect(weft_tl_iface_t *tl, const void *address, size_t length,
                     weft_tl_link_t **result)
{
    weft_tcp_iface_t *iface = weft_tcp_iface(tl);
    weft_tcp_route_t route;
    weft_tcp_dial_t *state;
    weft_tcp_link_t *link;
    int status = weft_tcp_route(iface, address, length, &route);

    if (status < 0)
        return status;
    state = calloc(1, sizeof(*state));
    weft_async_lock(iface->env);
    link = state ? weft_tcp_link_new(iface) : NULL;
    if (link) {
        state->route = route;
        link->dial = state;
        weft_timer_init(&link->timer, dial_tick);
        dial(link);
        *result = &link->tl;
    } else {
        free(state);
        status = weft_fail(-ENOMEM, "out of memory for a tcp connection");
    }
    weft_async_unlock(iface->env);
    return status;
}
