/* Accepts connections, and reads their greetings. */
#include "ip/door.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <weft/transport.h>

enum {
    MAX_VISITORS = 64, /* the oldest makes way; a real peer that loses its place connects again */
    ACCEPT_BATCH = 16, /* leaves the event thread time for heartbeats */
    PAUSE = 100000000, /* nanoseconds without accepting, when descriptors have run out */
    PATIENCE = 5,      /* seconds for a greeting, unless the peer timeout is shorter */
};

typedef struct visitor {
    weft_visit_t visit;
    weft_door_t *door;
    weft_list_t node;
    weft_watch_t watch;
    weft_timer_t timer;
    uint8_t greeting[];
} visitor_t;

static void forget(visitor_t *visitor)
{
    weft_watch_remove(visitor->door->env, &visitor->watch);
    weft_timer_stop(visitor->door->env, &visitor->timer);
    weft_list_remove(&visitor->node);
    visitor->door->visitor_count--;
    if (visitor->visit.fd >= 0)
        close(visitor->visit.fd);
    free(visitor);
}

static void drop(visitor_t *visitor, const char *why)
{
    const weft_ip_sockaddr_t *from = &visitor->visit.from;
    weft_ip_t ip = weft_ip_of(&from->any);
    char place[WEFT_IP_PLACE] = "this host";

    if (from->any.sa_family != AF_UNIX)
        weft_ip_place(&ip, ntohs(from->v4.sin_port), place);
    weft_log(WEFT_LOG_DEBUG, "%s: dropped a connection from %s: %s", visitor->door->kind->name,
             place, why);
    forget(visitor);
}

/* A socket has one watch at a time. */
static void admit(visitor_t *visitor)
{
    const char *why;

    weft_watch_remove(visitor->door->env, &visitor->watch);
    why = visitor->door->kind->admit(visitor->door, &visitor->visit);
    if (why) {
        drop(visitor, why);
        return;
    }
    visitor->visit.fd = -1;
    forget(visitor);
}

/* It never reads past the greeting. */
static void readable(weft_watch_t *watch, uint32_t events)
{
    visitor_t *visitor = weft_container_of(watch, visitor_t, watch);
    const weft_door_kind_t *kind = visitor->door->kind;
    size_t *have = &visitor->visit.length, length;

    (void)events;
    while ((length = kind->measure(visitor->greeting, *have)) > *have && length <= kind->longest) {
        ssize_t got = recv(visitor->visit.fd, visitor->greeting + *have, length - *have, 0);

        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (got <= 0) {
            drop(visitor, "it hung up");
            return;
        }
        *have += (size_t)got;
    }
    if (length == *have)
        admit(visitor);
    else
        drop(visitor, "it does not speak this protocol");
}

static void late(weft_timer_t *timer)
{
    drop(weft_container_of(timer, visitor_t, timer), "it sent no greeting in time");
}

static bool is_welcome(const weft_door_t *door, int fd)
{
    weft_ip_sockaddr_t local = {0};
    socklen_t length = sizeof(local);
    weft_ip_t ip;

    if (!door->offer)
        return true;
    if (getsockname(fd, &local.any, &length) != 0)
        return false;
    ip = weft_ip_of(&local.any);
    return weft_ip_offer_has(door->offer, &ip);
}

static void add_visitor(weft_door_t *door, int fd, const weft_ip_sockaddr_t *from)
{
    uint64_t timeout = weft_setting_number(door->env, "WEFT_PEER_TIMEOUT");
    uint64_t patience = PATIENCE * UINT64_C(1000000000);
    visitor_t *visitor =
        is_welcome(door, fd) ? calloc(1, sizeof(*visitor) + door->kind->longest) : NULL;

    if (!visitor) {
        close(fd);
        return;
    }
    if (door->visitor_count == MAX_VISITORS)
        drop(weft_container_of(door->visitors.next, visitor_t, node), "too many were waiting");
    visitor->door = door;
    visitor->visit = (weft_visit_t){fd, *from, visitor->greeting, 0};
    weft_list_append(&door->visitors, &visitor->node);
    door->visitor_count++;
    weft_timer_init(&visitor->timer, late);
    weft_timer_start(door->env, &visitor->timer,
                     timeout && timeout < patience ? timeout : patience);
    if (weft_watch_add(door->env, &visitor->watch, fd, EPOLLIN, readable) < 0)
        drop(visitor, weft_last_error());
    else
        readable(&visitor->watch, EPOLLIN);
}

void weft_door_hold(weft_door_t *door, bool held)
{
    if (door->held != held)
        weft_watch_modify(door->env, &door->watch, held ? 0 : EPOLLIN);
    door->held = held;
}

static void resume(weft_timer_t *timer)
{
    weft_door_t *door = weft_container_of(timer, weft_door_t, pause);

    weft_watch_modify(door->env, &door->watch, door->held ? 0 : EPOLLIN);
}

/* The connection stays in the backlog, where it would wake the event thread without end. */
static void pause_door(weft_door_t *door)
{
    weft_set_errno_error("accept a connection");
    if (!door->failing)
        weft_log(WEFT_LOG_WARN, "%s: %s", door->kind->name, weft_last_error());
    door->failing = true;
    weft_watch_modify(door->env, &door->watch, 0);
    weft_timer_start(door->env, &door->pause, PAUSE);
}

static void accept_batch(weft_watch_t *watch, uint32_t events)
{
    weft_door_t *door = weft_container_of(watch, weft_door_t, watch);

    (void)events;
    for (int i = 0; i < ACCEPT_BATCH && !door->held; i++) {
        weft_ip_sockaddr_t from = {0};
        socklen_t length = sizeof(from);
        int fd = accept4(door->fd, &from.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0) {
            if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
                pause_door(door);
            return;
        }
        door->failing = false;
        add_visitor(door, fd, &from);
    }
}

/* ---- Opening and closing ---- */

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

static int listen_on(const struct sockaddr *address, socklen_t length, bool fixed)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), status;

    if (fd < 0)
        return weft_fail_errno("make a socket");
    /* A port must not be used up by the closed connections of earlier jobs. */
    if (fixed)
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (address->sa_family != AF_UNIX) {
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1); /* accepted sockets inherit it */
        /* The kernel keeps a connection until it has data, so silent ones push out no other. */
        set_option(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, PATIENCE);
    }
    if (bind(fd, address, length) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    status = weft_fail_errno(address->sa_family == AF_UNIX ? "listen on a Unix socket"
                                                           : "listen on a TCP port");
    close(fd);
    return status;
}

static int start(weft_door_t *door, weft_env_t *env, const weft_door_kind_t *kind, int fd)
{
    socklen_t length = sizeof(door->address);
    int status;

    if (fd < 0)
        return fd;
    *door = (weft_door_t){kind, env, .fd = fd};
    getsockname(fd, &door->address.any, &length);
    weft_list_init(&door->visitors);
    weft_timer_init(&door->pause, resume);
    status = weft_watch_add(env, &door->watch, fd, EPOLLIN, accept_batch);
    if (status)
        weft_door_close(door);
    return status;
}

int weft_door_open(weft_door_t *door, weft_env_t *env, const weft_door_kind_t *kind,
                   const weft_ip_sockaddr_t *address, const weft_ip_offer_t *offer)
{
    uint32_t ports = (uint32_t)weft_setting_number(env, "WEFT_TCP_PORTS"), first = 0;
    uint32_t port = ntohs(address->v4.sin_port);
    uint32_t low = port ? port : ports & UINT16_MAX, count = port ? 1 : (ports >> 16) - low + 1;
    weft_ip_sockaddr_t place = *address;
    int status, fd = -EADDRINUSE;

    /* Processes start at different places, so that many on one host do not try the same ports. */
    weft_random(&first, sizeof(first));
    for (uint32_t i = 0; i < count && (fd == -EADDRINUSE || fd == -EACCES); i++) {
        place.v4.sin_port = htons((uint16_t)(low + (first % count + i) % count));
        fd = listen_on(&place.any,
                       place.any.sa_family == AF_INET ? sizeof(place.v4) : sizeof(place.v6), low);
    }
    if (fd == -EADDRINUSE && low && !port)
        return weft_fail(fd,
                         "every port of WEFT_TCP_PORTS=%u-%u is in use: allow one for each "
                         "worker on the host, and one for each name and listener",
                         low, ports >> 16);
    status = start(door, env, kind, fd);
    door->offer = offer;
    return status;
}

int weft_door_open_local(weft_door_t *door, weft_env_t *env, const weft_door_kind_t *kind,
                         uint64_t number)
{
    struct sockaddr_un address;
    socklen_t length = weft_ip_local_socket(number, &address);

    return start(door, env, kind, listen_on((struct sockaddr *)&address, length, false));
}

void weft_door_close(weft_door_t *door)
{
    if (!door->kind)
        return;
    weft_list_each (node, &door->visitors)
        forget(weft_container_of(node, visitor_t, node));
    weft_timer_stop(door->env, &door->pause);
    weft_watch_remove(door->env, &door->watch);
    close(door->fd);
    door->kind = NULL;
}
