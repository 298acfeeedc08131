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
    MAX_HANG_UPS = 3,       /* a listener with too many callers drops the oldest */
    HEAD_START = 250000000, /* nanoseconds that a path has before the next is tried too */
    ANSWER_STARTS = 8,      /* of those, once it has connected: the peer may be short of CPU */
};

typedef struct attempt {
    weft_tcp_dial_t *dial;
    weft_tcp_path_t path;
    int fd; /* or -1 */
    weft_watch_t watch;
    weft_timer_t timer;
    uint32_t ticks, hang_ups, have;
    bool greeted;
    uint8_t reply[WEFT_TCP_GREETING];
} attempt_t;

struct weft_tcp_dial {
    weft_tcp_link_t *link;
    weft_timer_t timer;
    uint32_t count, started, failed;
    uint32_t waits; /* head starts that the last attempt has had */
    int status;
    char why[WEFT_TL_WHY];
    attempt_t attempts[];
};

static void advance(weft_tcp_dial_t *dial);

static void hang_up(attempt_t *attempt)
{
    weft_env_t *env = attempt->dial->link->iface->env;

    weft_timer_stop(env, &attempt->timer);
    weft_watch_remove(env, &attempt->watch);
    if (attempt->fd >= 0)
        close(attempt->fd);
    attempt->fd = -1;
}

void weft_tcp_dial_stop(weft_tcp_link_t *link)
{
    weft_tcp_dial_t *dial = link->dial;

    if (!dial)
        return;
    for (uint32_t i = 0; i < dial->started; i++)
        hang_up(&dial->attempts[i]);
    weft_timer_stop(link->iface->env, &dial->timer);
    link->dial = NULL;
    free(dial);
}

/* Notes why a path failed. The best one to another host gives the status, and all the sentence. */
static void note(attempt_t *attempt, int status, const char *why)
{
    weft_tcp_dial_t *dial = attempt->dial;
    size_t length = strlen(dial->why);
    char place[WEFT_TCP_PLACE];

    weft_tcp_place(&attempt->path.ip, dial->link->port, place);
    snprintf(dial->why + length, sizeof(dial->why) - length, "%s%s: %s",
             length ? "; " : "cannot connect to ", place, why);
    if (attempt - dial->attempts ==
        (dial->count > 1 && weft_ip_is_loopback(&dial->attempts->path.ip)))
        dial->status = status;
    dial->failed++;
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

static void call(attempt_t *attempt)
{
    const weft_tcp_link_t *link = attempt->dial->link;
    weft_tcp_iface_t *iface = link->iface;
    int status;

    attempt->greeted = false;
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
        call(attempt);
    else
        note(attempt, -ECONNRESET, "it hung up (the peer has ended, or this is another process)");
}

static void greet(attempt_t *attempt)
{
    const weft_tcp_link_t *link = attempt->dial->link;
    socklen_t length = sizeof(int);
    int error = 0;

    getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &error, &length);
    if (error && error != ECONNRESET && error != EPIPE) {
        note_errno(attempt, error);
    } else if (!weft_tcp_greeting_send(
                   attempt->fd, link->secrets.token,
                   (weft_tcp_terms_t){link->iface->tick, link->by_number.key})) {
        hung_up(attempt);
    } else {
        attempt->greeted = true;
        attempt->ticks = 0;
        weft_watch_modify(link->iface->env, &attempt->watch, EPOLLIN);
    }
}

static int hand_over(attempt_t *attempt, weft_tcp_terms_t terms)
{
    weft_tcp_link_t *link = attempt->dial->link;

    weft_watch_remove(link->iface->env, &attempt->watch);
    if (link->fd >= 0)
        return weft_tcp_lane_attach(link, attempt->fd);
    link->path = attempt->path;
    weft_tcp_place(&link->path.ip, link->port, link->place);
    return weft_tcp_link_connected(link, attempt->fd, terms.tick);
}

/* True if the link has taken the socket. */
static bool hear_reply(attempt_t *attempt)
{
    weft_tcp_link_t *link = attempt->dial->link;
    ssize_t got =
        recv(attempt->fd, attempt->reply + attempt->have, WEFT_TCP_GREETING - attempt->have, 0);
    weft_tcp_terms_t terms;
    int status;

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        hung_up(attempt);
    if (got <= 0)
        return false;
    attempt->have += got;
    if (attempt->have < WEFT_TCP_GREETING)
        return false;
    if (!weft_tcp_greeting_valid(attempt->reply, link->secrets.proof, &terms)) {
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
    weft_tcp_dial_stop(link);
    weft_task_post(&link->task);
}

static void socket_ready(weft_watch_t *watch, uint32_t events)
{
    attempt_t *attempt = weft_container_of(watch, attempt_t, watch);

    (void)events;
    if (!attempt->greeted) {
        greet(attempt);
    } else if (hear_reply(attempt)) {
        finish(attempt->dial->link);
        return;
    }
    advance(attempt->dial);
}

static void attempt_tick(weft_timer_t *timer)
{
    attempt_t *attempt = weft_container_of(timer, attempt_t, timer);
    const weft_tcp_iface_t *iface = attempt->dial->link->iface;

    if (++attempt->ticks < WEFT_TL_SILENT_TICKS) {
        weft_timer_start(iface->env, timer, iface->tick);
        return;
    }
    note(attempt, -ETIMEDOUT,
         "timed out (check firewalls, WEFT_NET_DEVICES and WEFT_PEER_TIMEOUT)");
    advance(attempt->dial);
}

static void start_next(weft_tcp_dial_t *dial)
{
    attempt_t *attempt = &dial->attempts[dial->started++];

    dial->waits = 0;
    if (dial->started < dial->count)
        weft_timer_start(dial->link->iface->env, &dial->timer, HEAD_START);
    else
        weft_timer_stop(dial->link->iface->env, &dial->timer);
    weft_timer_init(&attempt->timer, attempt_tick);
    call(attempt);
}

static void warn_of_no_lane(const weft_tcp_link_t *link, const char *why)
{
    weft_log(WEFT_LOG_WARN,
             "tcp: no second socket to %s, so messages that are still queued for it when either "
             "process ends may be lost: %s",
             link->place, why);
}

/* Replaces the last attempt if it has failed. With none left, the worker hears of the failure. */
static void advance(weft_tcp_dial_t *dial)
{
    weft_tcp_link_t *link = dial->link;

    while (dial->started < dial->count &&
           (!dial->started || dial->attempts[dial->started - 1].fd < 0))
        start_next(dial);
    if (dial->failed < dial->count)
        return;
    if (link->fd < 0) {
        link->status = dial->status;
        memcpy(link->why, dial->why, sizeof(link->why));
    } else if (dial->status != -ECONNRESET && !link->status) { /* or else the peer has gone */
        warn_of_no_lane(link, dial->why);
    }
    finish(link);
}

static void head_start_over(weft_timer_t *timer)
{
    weft_tcp_dial_t *dial = weft_container_of(timer, weft_tcp_dial_t, timer);

    if (dial->attempts[dial->started - 1].greeted && ++dial->waits < ANSWER_STARTS) {
        weft_timer_start(dial->link->iface->env, timer, HEAD_START);
        return;
    }
    start_next(dial);
    advance(dial);
}

bool weft_tcp_dial_start(weft_tcp_link_t *link, const weft_tcp_path_t *paths, uint32_t count)
{
    weft_tcp_dial_t *dial = calloc(1, sizeof(*dial) + count * sizeof(attempt_t));

    if (!dial)
        return false;
    dial->link = link;
    dial->count = count;
    weft_timer_init(&dial->timer, head_start_over);
    for (uint32_t i = 0; i < count; i++)
        dial->attempts[i] = (attempt_t){.dial = dial, .path = paths[i], .fd = -1};
    link->dial = dial;
    advance(dial);
    return true;
}

static void dial_lane(weft_tcp_link_t *link)
{
    if (!weft_tcp_dial_start(link, &link->path, 1))
        warn_of_no_lane(link, "out of memory");
}

static void set_state(weft_tcp_link_t *link, weft_tcp_lane_t state)
{
    pthread_mutex_lock(&link->tx.lock);
    link->tx.lane = state;
    pthread_mutex_unlock(&link->tx.lock);
}

void weft_tcp_lane_advance(weft_tcp_link_t *link)
{
    weft_env_t *env = link->iface->env;
    weft_tcp_lane_t state;

    weft_async_lock(env);
    pthread_mutex_lock(&link->tx.lock);
    state = link->tx.lane;
    pthread_mutex_unlock(&link->tx.lock);
    if (link->caller && state == WEFT_TCP_LANE_WANTED) {
        state = WEFT_TCP_LANE_AWAITED;
        dial_lane(link);
    }
    if (link->caller && state == WEFT_TCP_LANE_AWAITED)
        set_state(link, link->dial          ? WEFT_TCP_LANE_AWAITED
                        : link->lane_fd < 0 ? WEFT_TCP_LANE_FAILED
                                            : WEFT_TCP_LANE_READY);
    weft_async_unlock(env);
}
