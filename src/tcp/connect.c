/*
 * Connects to a peer from the event thread. A path that is slow to answer is not given up, but
 * the next is started beside it, and the first on which the right process answers is taken.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tcp/tcp.h"

enum {
    MAX_HANG_UPS = 3,       /* a listener with too many handshakes under way drops the oldest */
    HEAD_START = 250000000, /* nanoseconds that a path has before the next is tried too */
    ANSWER_STARTS = 8,      /* of those, once it has connected: the peer may be short of CPU */
};

typedef struct attempt {
    weft_tcp_connector_t *connector;
    weft_tcp_path_t path;
    int fd; /* or -1 */
    weft_watch_t watch;
    weft_timer_t timer;
    uint32_t ticks, hang_ups, have;
    bool handshake_sent;
    uint8_t reply[WEFT_TCP_HANDSHAKE];
} attempt_t;

struct weft_tcp_connector {
    weft_tcp_link_t *link;
    weft_timer_t timer;
    uint32_t count, started, failed;
    uint32_t waits; /* head starts that the last attempt has had */
    int status;
    char why[WEFT_TL_WHY];
    attempt_t attempts[];
};

static void advance(weft_tcp_connector_t *connector);

static void hang_up(attempt_t *attempt)
{
    weft_env_t *env = attempt->connector->link->iface->env;

    weft_timer_stop(env, &attempt->timer);
    weft_watch_remove(env, &attempt->watch);
    if (attempt->fd >= 0)
        close(attempt->fd);
    attempt->fd = -1;
}

void weft_tcp_connector_stop(weft_tcp_link_t *link)
{
    weft_tcp_connector_t *connector = link->connector;

    if (!connector)
        return;
    for (uint32_t i = 0; i < connector->started; i++)
        hang_up(&connector->attempts[i]);
    weft_timer_stop(link->iface->env, &connector->timer);
    link->connector = NULL;
    free(connector);
}

/* Notes why a path failed. The best one to another host gives the status, and all the sentence. */
static void note(attempt_t *attempt, int status, const char *why)
{
    weft_tcp_connector_t *connector = attempt->connector;
    size_t length = strlen(connector->why);
    char place[WEFT_TCP_PLACE];

    weft_tcp_place(&attempt->path.ip, connector->link->port, place);
    snprintf(connector->why + length, sizeof(connector->why) - length, "%s%s: %s",
             length ? "; " : "cannot connect to ", place, why);
    if (attempt - connector->attempts ==
        (connector->count > 1 && weft_ip_is_loopback(&connector->attempts->path.ip)))
        connector->status = status;
    connector->failed++;
    hang_up(attempt);
}

static void note_errno(attempt_t *attempt, int error)
{
    char text[64];

    if (error == ECONNREFUSED) {
        note(attempt, -ECONNRESET,
             "connection refused (the peer has ended, or a firewall objects)");
    } else if (error == EMFILE || error == ENFILE) {
        int status = weft_fail_errno("make a TCP socket");

        note(attempt, status, weft_last_error());
    } else {
        note(attempt, error == EAGAIN ? -ENOBUFS : -error, strerror_r(error, text, sizeof(text)));
    }
}

static void socket_ready(weft_watch_t *watch, uint32_t events);

static void start_attempt(attempt_t *attempt)
{
    const weft_tcp_link_t *link = attempt->connector->link;
    weft_tcp_iface_t *iface = link->iface;
    int status;

    attempt->handshake_sent = false;
    attempt->have = attempt->ticks = 0;
    attempt->fd = weft_ip_connect(&attempt->path.ip, link->port, attempt->path.source);
    if (attempt->fd < 0) {
        note_errno(attempt, errno);
        return;
    }
    status = weft_watch_add(iface->env, &attempt->watch, attempt->fd, EPOLLOUT, socket_ready);
    if (status < 0)
        note(attempt, status, weft_last_error());
    else if (iface->tick)
        weft_timer_start(iface->env, &attempt->timer, iface->tick);
}

static void hung_up(attempt_t *attempt)
{
    hang_up(attempt);
    if (++attempt->hang_ups <= MAX_HANG_UPS)
        start_attempt(attempt);
    else
        note(attempt, -ECONNRESET, "it hung up (the peer has ended, or this is another process)");
}

static void send_handshake(attempt_t *attempt)
{
    const weft_tcp_link_t *link = attempt->connector->link;
    socklen_t length = sizeof(int);
    int error = 0;

    getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &error, &length);
    if (error && error != ECONNRESET && error != EPIPE) {
        note_errno(attempt, error);
    } else if (!weft_tcp_handshake_send(
                   attempt->fd, link->secrets.token,
                   (weft_tcp_terms_t){link->iface->tick, link->by_number.key})) {
        hung_up(attempt);
    } else {
        attempt->handshake_sent = true;
        attempt->ticks = 0;
        weft_watch_modify(link->iface->env, &attempt->watch, EPOLLIN);
    }
}

static int hand_over(attempt_t *attempt, weft_tcp_terms_t terms)
{
    weft_tcp_link_t *link = attempt->connector->link;

    weft_watch_remove(link->iface->env, &attempt->watch);
    if (link->fd >= 0)
        return weft_tcp_second_attach(link, attempt->fd);
    link->path = attempt->path;
    weft_tcp_place(&link->path.ip, link->port, link->place);
    return weft_tcp_link_connected(link, attempt->fd, terms.tick);
}

/* True if the link has taken the socket. */
static bool hear_reply(attempt_t *attempt)
{
    weft_tcp_link_t *link = attempt->connector->link;
    ssize_t got =
        recv(attempt->fd, attempt->reply + attempt->have, WEFT_TCP_HANDSHAKE - attempt->have, 0);
    weft_tcp_terms_t terms;
    int status;

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        hung_up(attempt);
    if (got <= 0)
        return false;
    attempt->have += got;
    if (attempt->have < WEFT_TCP_HANDSHAKE)
        return false;
    if (!weft_tcp_handshake_valid(attempt->reply, link->secrets.proof, &terms)) {
        note(attempt, -ECONNRESET, "another process answered (see WEFT_NET_DEVICES)");
        return false;
    }
    status = hand_over(attempt, terms);
    if (status < 0) {
        note(attempt, status, weft_last_error());
        return false;
    }
    attempt->fd = -1;
    link->by_number.key = terms.link;
    return true;
}

static void finish(weft_tcp_link_t *link)
{
    weft_tcp_connector_stop(link);
    weft_task_post(&link->task);
}

static void socket_ready(weft_watch_t *watch, uint32_t events)
{
    attempt_t *attempt = weft_container_of(watch, attempt_t, watch);

    (void)events;
    if (!attempt->handshake_sent) {
        send_handshake(attempt);
    } else if (hear_reply(attempt)) {
        finish(attempt->connector->link);
        return;
    }
    advance(attempt->connector);
}

static void attempt_tick(weft_timer_t *timer)
{
    attempt_t *attempt = weft_container_of(timer, attempt_t, timer);
    const weft_tcp_iface_t *iface = attempt->connector->link->iface;

    if (++attempt->ticks < WEFT_TL_SILENT_TICKS) {
        weft_timer_start(iface->env, timer, iface->tick);
        return;
    }
    note(attempt, -ETIMEDOUT,
         "timed out (check firewalls, WEFT_NET_DEVICES and WEFT_PEER_TIMEOUT)");
    advance(attempt->connector);
}

static void start_next(weft_tcp_connector_t *connector)
{
    attempt_t *attempt = &connector->attempts[connector->started++];

    connector->waits = 0;
    if (connector->started < connector->count)
        weft_timer_start(connector->link->iface->env, &connector->timer, HEAD_START);
    else
        weft_timer_stop(connector->link->iface->env, &connector->timer);
    weft_timer_init(&attempt->timer, attempt_tick);
    start_attempt(attempt);
}

static void warn_of_no_second_socket(const weft_tcp_link_t *link, const char *why)
{
    weft_log(WEFT_LOG_WARN,
             "tcp: no second socket to %s, so messages that are still queued for it when either "
             "process ends may be lost: %s",
             link->place, why);
}

/* Replaces the last attempt if it has failed. With none left, the worker hears of the failure. */
static void advance(weft_tcp_connector_t *connector)
{
    weft_tcp_link_t *link = connector->link;

    while (connector->started < connector->count &&
           (!connector->started || connector->attempts[connector->started - 1].fd < 0))
        start_next(connector);
    if (connector->failed < connector->count)
        return;
    if (link->fd < 0) {
        link->status = connector->status;
        memcpy(link->why, connector->why, sizeof(link->why));
    } else if (connector->status != -ECONNRESET && !link->status) { /* or else the peer has gone */
        warn_of_no_second_socket(link, connector->why);
    }
    finish(link);
}

static void head_start_over(weft_timer_t *timer)
{
    weft_tcp_connector_t *connector = weft_container_of(timer, weft_tcp_connector_t, timer);

    if (connector->attempts[connector->started - 1].handshake_sent &&
        ++connector->waits < ANSWER_STARTS) {
        weft_timer_start(connector->link->iface->env, timer, HEAD_START);
        return;
    }
    start_next(connector);
    advance(connector);
}

bool weft_tcp_connector_start(weft_tcp_link_t *link, const weft_tcp_path_t *paths, uint32_t count)
{
    weft_tcp_connector_t *connector = calloc(1, sizeof(*connector) + count * sizeof(attempt_t));

    if (!connector)
        return false;
    connector->link = link;
    connector->count = count;
    weft_timer_init(&connector->timer, head_start_over);
    for (uint32_t i = 0; i < count; i++)
        connector->attempts[i] = (attempt_t){.connector = connector, .path = paths[i], .fd = -1};
    link->connector = connector;
    advance(connector);
    return true;
}

static void connect_second(weft_tcp_link_t *link)
{
    if (!weft_tcp_connector_start(link, &link->path, 1))
        warn_of_no_second_socket(link, "out of memory");
}

static void set_state(weft_tcp_link_t *link, weft_tcp_second_t state)
{
    pthread_mutex_lock(&link->tx.lock);
    link->tx.second = state;
    pthread_mutex_unlock(&link->tx.lock);
}

void weft_tcp_second_advance(weft_tcp_link_t *link)
{
    weft_env_t *env = link->iface->env;
    weft_tcp_second_t state;

    weft_async_lock(env);
    pthread_mutex_lock(&link->tx.lock);
    state = link->tx.second;
    pthread_mutex_unlock(&link->tx.lock);
    if (link->active && state == WEFT_TCP_SECOND_WANTED) {
        state = WEFT_TCP_SECOND_AWAITED;
        connect_second(link);
    }
    if (link->active && state == WEFT_TCP_SECOND_AWAITED)
        set_state(link, link->connector       ? WEFT_TCP_SECOND_AWAITED
                        : link->second_fd < 0 ? WEFT_TCP_SECOND_FAILED
                                              : WEFT_TCP_SECOND_READY);
    weft_async_unlock(env);
}
