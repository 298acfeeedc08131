/* The listening socket, and incoming connections until they have presented the token, on the event
 * thread. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tcp/tcp.h"

enum {
    MAX_INCOMING = 64, /* the oldest makes way; a real peer that loses its place connects again */
    ACCEPT_BATCH = 16, /* leaves the event thread time for heartbeats */
    PAUSE = 100000000, /* nanoseconds without accepting, when descriptors have run out */
};

/* How long a handshake may take, unless the peer timeout is shorter. */
static const uint64_t handshake_time = 5000000000;

typedef struct incoming {
    weft_tcp_iface_t *iface;
    weft_list_t node;
    weft_watch_t watch;
    weft_timer_t timer;
    int fd;
    uint32_t have;
    uint8_t handshake[WEFT_TCP_HANDSHAKE];
    char place[WEFT_TCP_PLACE];
} incoming_t;

static void forget(incoming_t *incoming)
{
    weft_watch_remove(incoming->iface->env, &incoming->watch);
    weft_timer_stop(incoming->iface->env, &incoming->timer);
    weft_list_remove(&incoming->node);
    incoming->iface->incoming_count--;
    if (incoming->fd >= 0)
        close(incoming->fd);
    free(incoming);
}

static void drop(incoming_t *incoming, const char *why)
{
    weft_log(WEFT_LOG_DEBUG, "tcp: dropped a connection from %s: %s", incoming->place, why);
    forget(incoming);
}

static bool answer(const incoming_t *incoming, const weft_tcp_link_t *link)
{
    return weft_tcp_handshake_send(incoming->fd, incoming->iface->secrets.proof,
                                   (weft_tcp_terms_t){incoming->iface->tick, link->by_number.key});
}

/* A socket has one watch at a time. False if the connection is to be dropped. */
static bool admit_second(incoming_t *incoming, uint64_t number)
{
    weft_hash_node_t *node = weft_hash_find(&incoming->iface->by_number, number, NULL);
    weft_tcp_link_t *link = node ? weft_container_of(node, weft_tcp_link_t, by_number) : NULL;

    weft_watch_remove(incoming->iface->env, &incoming->watch);
    if (!link || link->rx_fd == link->second_fd || weft_tcp_second_attach(link, incoming->fd) < 0)
        return false;
    answer(incoming, link); /* if that fails, the peer never moves to it */
    return true;
}

static bool admit_link(incoming_t *incoming, uint64_t peer_tick)
{
    weft_tcp_link_t *link;
    uint64_t number;

    if (weft_random(&number, sizeof(number)) < 0 || !(link = weft_tcp_link_new(incoming->iface)))
        return false;
    weft_hash_add(&incoming->iface->by_number, &link->by_number, number | 1);
    memcpy(link->place, incoming->place, sizeof(link->place));
    weft_watch_remove(incoming->iface->env, &incoming->watch);
    if (answer(incoming, link) && weft_tcp_link_connected(link, incoming->fd, peer_tick) == 0)
        return true;
    weft_tcp_link_free(link); /* safe here, since the worker has never seen it */
    return false;
}

static void admit(incoming_t *incoming, weft_tcp_terms_t terms)
{
    if (terms.link ? admit_second(incoming, terms.link) : admit_link(incoming, terms.tick)) {
        incoming->fd = -1;
        forget(incoming);
    } else {
        drop(incoming, "it could not be answered");
    }
}

static void incoming_readable(weft_watch_t *watch, uint32_t events)
{
    incoming_t *incoming = weft_container_of(watch, incoming_t, watch);
    ssize_t got = recv(incoming->fd, incoming->handshake + incoming->have,
                       WEFT_TCP_HANDSHAKE - incoming->have, 0);
    weft_tcp_terms_t terms;

    (void)events;
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0) {
        drop(incoming, "it hung up");
        return;
    }
    incoming->have += got;
    if (incoming->have < WEFT_TCP_HANDSHAKE)
        return;
    if (weft_tcp_handshake_valid(incoming->handshake, incoming->iface->secrets.token, &terms))
        admit(incoming, terms);
    else
        drop(incoming, "it did not present this worker's token");
}

static void incoming_late(weft_timer_t *timer)
{
    drop(weft_container_of(timer, incoming_t, timer), "it presented no token in time");
}

/* The socket listens on every address, so that one port serves all the chosen ones. */
static bool came_to_chosen_address(const weft_tcp_iface_t *iface, int fd)
{
    weft_ip_sockaddr_t local = {0};
    socklen_t length = sizeof(local);
    weft_ip_t ip;

    if (getsockname(fd, &local.any, &length) != 0)
        return false;
    ip = weft_ip_of(&local.any);
    for (uint32_t i = 0; i < iface->device->count; i++)
        if (IN6_ARE_ADDR_EQUAL(&ip, &iface->device->offered[i]->ip))
            return true;
    return weft_ip_is_loopback(&ip);
}

static void add_incoming(weft_tcp_iface_t *iface, int fd, const weft_ip_sockaddr_t *from)
{
    uint64_t timeout = iface->tick * WEFT_TL_SILENT_TICKS;
    weft_ip_t ip = weft_ip_of(&from->any);
    incoming_t *incoming = came_to_chosen_address(iface, fd) ? calloc(1, sizeof(*incoming)) : NULL;

    if (!incoming) {
        close(fd);
        return;
    }
    if (iface->incoming_count == MAX_INCOMING)
        drop(weft_container_of(iface->incoming.next, incoming_t, node), "too many were waiting");
    incoming->iface = iface;
    incoming->fd = fd;
    weft_tcp_place(&ip, ntohs(from->v4.sin_port), incoming->place);
    weft_list_append(&iface->incoming, &incoming->node);
    iface->incoming_count++;
    weft_timer_init(&incoming->timer, incoming_late);
    weft_timer_start(iface->env, &incoming->timer,
                     timeout && timeout < handshake_time ? timeout : handshake_time);
    if (weft_watch_add(iface->env, &incoming->watch, fd, EPOLLIN, incoming_readable) < 0)
        drop(incoming, weft_last_error());
    else
        incoming_readable(&incoming->watch, EPOLLIN);
}

static void resume(weft_timer_t *timer)
{
    weft_tcp_iface_t *iface = weft_container_of(timer, weft_tcp_iface_t, listener_pause);

    weft_watch_modify(iface->env, &iface->listener, EPOLLIN);
}

/* The connection stays in the backlog, where it would wake the event thread without end. */
static void pause_listener(weft_tcp_iface_t *iface)
{
    weft_set_errno_error("accept a connection");
    if (!iface->accept_failing)
        weft_log(WEFT_LOG_WARN, "tcp: %s", weft_last_error());
    iface->accept_failing = true;
    weft_watch_modify(iface->env, &iface->listener, 0);
    weft_timer_start(iface->env, &iface->listener_pause, PAUSE);
}

static void accept_batch(weft_watch_t *watch, uint32_t events)
{
    weft_tcp_iface_t *iface = weft_container_of(watch, weft_tcp_iface_t, listener);

    (void)events;
    for (int i = 0; i < ACCEPT_BATCH; i++) {
        weft_ip_sockaddr_t from = {0};
        socklen_t length = sizeof(from);
        int fd = accept4(iface->listen_fd, &from.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0) {
            if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
                pause_listener(iface);
            return;
        }
        iface->accept_failing = false;
        add_incoming(iface, fd, &from);
    }
}

/* ---- Opening the socket ---- */

/* The address to bind: loopback if nothing else was chosen, or else the widest that is needed. */
static weft_ip_t bound_ip(const weft_tcp_device_t *device)
{
    bool v6 = !IN6_IS_ADDR_V4MAPPED(&device->loopback);

    if (device->count == 0)
        return device->loopback;
    for (uint32_t i = 0; i < device->count; i++)
        v6 = v6 || !IN6_IS_ADDR_V4MAPPED(&device->offered[i]->ip);
    return v6 ? in6addr_any : weft_ip_zero;
}

static int listen_on(weft_tcp_iface_t *iface, uint16_t port)
{
    weft_ip_t ip = bound_ip(iface->device);
    weft_ip_sockaddr_t address;
    socklen_t length = weft_ip_sockaddr(&ip, port, &address);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int on = 1, off = 0, seconds = (int)(handshake_time / 1000000000), status;

    if (fd < 0)
        return weft_fail_errno("make a TCP socket");
    /* A small range must not be used up by the closed connections of earlier jobs. */
    if (port)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (address.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)); /* accepted sockets inherit it */
    /* The kernel keeps a connection until it has data, so a crowd of real ones never fills the
     * list. */
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof(seconds));
    if (bind(fd, &address.any, length) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &address.any, &length) != 0) {
        status = weft_fail_errno("listen on a TCP port");
        close(fd);
        return status;
    }
    iface->listen_fd = fd;
    iface->port = ntohs(address.v4.sin_port);
    return 0;
}

int weft_tcp_listen(weft_tcp_iface_t *iface)
{
    uint32_t ports = (uint32_t)weft_setting_number(iface->env, "WEFT_TCP_PORTS");
    uint32_t low = ports & UINT16_MAX, high = ports >> 16;
    int status = 0;

    weft_timer_init(&iface->listener_pause, resume);
    /* Workers start at different places, so that many on one host do not try the same ports. */
    for (uint32_t i = 0, count = high - low + 1; i < count; i++) {
        status = listen_on(iface, low + (iface->tl.worker->id % count + i) % count);
        if (status != -EADDRINUSE && status != -EACCES)
            break;
    }
    if (status == -EADDRINUSE && low)
        return weft_fail(status,
                         "every port of WEFT_TCP_PORTS=%u-%u is in use: allow one for each "
                         "worker on the host",
                         low, high);
    if (status < 0)
        return status;
    return weft_watch_add(iface->env, &iface->listener, iface->listen_fd, EPOLLIN, accept_batch);
}

void weft_tcp_listen_stop(weft_tcp_iface_t *iface)
{
    weft_list_each (node, &iface->incoming)
        forget(weft_container_of(node, incoming_t, node));
    weft_timer_stop(iface->env, &iface->listener_pause);
    weft_watch_remove(iface->env, &iface->listener);
    if (iface->listen_fd >= 0)
        close(iface->listen_fd);
}
