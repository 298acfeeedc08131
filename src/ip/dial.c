/* Races the paths to a door. */
#include "ip/dial.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <weft/transport.h>

enum {
    MAX_HANG_UPS = 3,       /* a door with too many visitors drops the oldest */
    HEAD_START = 250000000, /* nanoseconds that a path has before the next is tried too */
    ANSWER_STARTS = 8,      /* of those, once it has connected: the peer may be short of CPU */
};

typedef struct attempt {
    weft_dial_t *dial;
    weft_ip_path_t path;
    uint64_t local;
    int fd; /* or -1 */
    weft_watch_t watch;
    weft_timer_t timer;
    uint32_t ticks, hang_ups, have;
    bool greeted;
    uint8_t answer[WEFT_MAX_ANSWER];
} attempt_t;

struct weft_dial {
    weft_dial_t **owner;
    weft_env_t *env;
    const weft_dial_kind_t *kind;
    struct iovec greeting; /* it follows the attempts */
    uint64_t tick;
    uint16_t port;
    weft_timer_t timer;
    uint32_t count, started, failed;
    uint32_t waits; /* head starts that the last attempt has had */
    int status;
    char why[WEFT_TL_WHY];
    attempt_t attempts[];
};

static void hang_up(attempt_t *attempt)
{
    weft_timer_stop(attempt->dial->env, &attempt->timer);
    weft_watch_remove(attempt->dial->env, &attempt->watch);
    if (attempt->fd >= 0)
        close(attempt->fd);
    attempt->fd = -1;
}

static void silence(weft_dial_t *dial)
{
    for (uint32_t i = 0; i < dial->started; i++)
        hang_up(&dial->attempts[i]);
    weft_timer_stop(dial->env, &dial->timer);
    *dial->owner = NULL;
}

void weft_dial_stop(weft_dial_t **owner)
{
    weft_dial_t *dial = *owner;

    if (dial)
        silence(dial);
    free(dial);
}

static void finish(weft_dial_t *dial, int status)
{
    silence(dial);
    dial->kind->ended(dial->owner, status, dial->why);
    free(dial);
}

/* ---- One path ---- */

/* Notes why a path failed. The best one to another host gives the status, and all the sentence. */
static void note(attempt_t *attempt, int status, const char *why)
{
    weft_dial_t *dial = attempt->dial;
    const attempt_t *first = dial->attempts;
    size_t length = strlen(dial->why);
    char place[WEFT_IP_PLACE] = "its socket on this host";

    if (!attempt->local)
        weft_ip_place(&attempt->path.ip, dial->port, place);
    snprintf(dial->why + length, sizeof(dial->why) - length, "%s%s: %s",
             length ? "; " : "cannot connect to ", place, why);
    if (attempt - first ==
        (dial->count > 1 && (first->local || weft_ip_is_loopback(&first->path.ip))))
        dial->status = status;
    dial->failed++;
    hang_up(attempt);
}

static void note_errno(attempt_t *attempt, int error)
{
    const weft_dial_kind_t *kind = attempt->dial->kind;
    char text[64];

    if (error == ECONNREFUSED) {
        note(attempt, kind->refused, kind->refusal);
    } else if (error == EMFILE || error == ENFILE) {
        int status = weft_fail_errno("make a socket");

        note(attempt, status, weft_last_error());
    } else {
        note(attempt, error == EAGAIN ? -ENOBUFS : -error, strerror_r(error, text, sizeof(text)));
    }
}

/* Says whether the attempt's new socket is connected, or connecting. */
static bool connect_socket(attempt_t *attempt)
{
    const weft_ip_path_t *path = &attempt->path;
    union {
        weft_ip_sockaddr_t ip;
        struct sockaddr_un local;
    } to;
    weft_ip_sockaddr_t from;
    socklen_t length = attempt->local ? weft_ip_local_socket(attempt->local, &to.local)
                                      : weft_ip_sockaddr(&path->ip, attempt->dial->port, &to.ip);
    int on = 1;

    if (to.ip.any.sa_family == AF_INET6)
        to.ip.v6.sin6_scope_id = path->scope;
    attempt->fd = socket(to.ip.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (attempt->fd < 0)
        return false;
    if (!attempt->local)
        setsockopt(attempt->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    /* Before Linux 5.7 this takes a privilege, and without that the source address has to do. */
    if (path->interface)
        setsockopt(attempt->fd, SOL_SOCKET, SO_BINDTODEVICE, path->interface,
                   (socklen_t)strlen(path->interface));
    if (path->source) { /* the option lets connections to different peers share a port */
        setsockopt(attempt->fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
        if (bind(attempt->fd, &from.any, weft_ip_sockaddr(path->source, 0, &from)))
            return false;
    }
    return connect(attempt->fd, &to.ip.any, length) == 0 || errno == EINPROGRESS;
}

/* A socket that has sent nothing yet takes so few bytes whole. */
static bool greet(attempt_t *attempt)
{
    struct iovec greeting = attempt->dial->greeting;

    attempt->ticks = 0;
    attempt->greeted = send(attempt->fd, greeting.iov_base, greeting.iov_len, MSG_NOSIGNAL) ==
                       (ssize_t)greeting.iov_len;
    return attempt->greeted;
}

static void socket_ready(weft_watch_t *watch, uint32_t events);

static void start_attempt(attempt_t *attempt)
{
    weft_dial_t *dial = attempt->dial;
    int status;

    attempt->greeted = false;
    attempt->have = attempt->ticks = 0;
    if (!connect_socket(attempt)) {
        note_errno(attempt, errno);
        return;
    }
    /* A Unix socket is connected at once, and its door does not leave silent ones to the kernel. */
    status = weft_watch_add(dial->env, &attempt->watch, attempt->fd,
                            attempt->local && greet(attempt) ? EPOLLIN : EPOLLOUT, socket_ready);
    if (status < 0)
        note(attempt, status, weft_last_error());
    else if (dial->tick)
        weft_timer_start(dial->env, &attempt->timer, dial->tick);
}

static void hung_up(attempt_t *attempt)
{
    hang_up(attempt);
    if (++attempt->hang_ups <= MAX_HANG_UPS)
        start_attempt(attempt);
    else
        note(attempt, -ECONNRESET, "it hung up (the peer has ended, or this is another process)");
}

static void connected(attempt_t *attempt)
{
    socklen_t length = sizeof(int);
    int error = 0;

    getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &error, &length);
    if (error && error != ECONNRESET && error != EPIPE)
        note_errno(attempt, error);
    else if (greet(attempt))
        weft_watch_modify(attempt->dial->env, &attempt->watch, EPOLLIN);
    else
        hung_up(attempt);
}

/* True if the owner has taken the socket. */
static bool hear_answer(attempt_t *attempt)
{
    weft_dial_t *dial = attempt->dial;
    size_t length = dial->kind->answer_length;
    ssize_t got = recv(attempt->fd, attempt->answer + attempt->have, length - attempt->have, 0);
    int status;

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        hung_up(attempt);
    if (got <= 0)
        return false;
    attempt->have += got;
    if (attempt->have < length)
        return false;
    weft_watch_remove(dial->env, &attempt->watch);
    status = dial->kind->answered(dial->owner, attempt->fd, &attempt->path, attempt->answer);
    if (status)
        note(attempt, status, weft_last_error());
    else
        attempt->fd = -1;
    return !status;
}

/* ---- The race ---- */

static void advance(weft_dial_t *dial);

static void socket_ready(weft_watch_t *watch, uint32_t events)
{
    attempt_t *attempt = weft_container_of(watch, attempt_t, watch);

    (void)events;
    if (!attempt->greeted) {
        connected(attempt);
    } else if (hear_answer(attempt)) {
        finish(attempt->dial, 0);
        return;
    }
    advance(attempt->dial);
}

static void attempt_tick(weft_timer_t *timer)
{
    attempt_t *attempt = weft_container_of(timer, attempt_t, timer);

    if (++attempt->ticks < WEFT_TL_SILENT_TICKS) {
        weft_timer_start(attempt->dial->env, timer, attempt->dial->tick);
        return;
    }
    note(attempt, -ETIMEDOUT,
         "timed out (check firewalls, WEFT_NET_DEVICES and WEFT_PEER_TIMEOUT)");
    advance(attempt->dial);
}

static void start_next(weft_dial_t *dial)
{
    attempt_t *attempt = &dial->attempts[dial->started++];

    dial->waits = 0;
    if (dial->started < dial->count)
        weft_timer_start(dial->env, &dial->timer, HEAD_START);
    else
        weft_timer_stop(dial->env, &dial->timer);
    weft_timer_init(&attempt->timer, attempt_tick);
    start_attempt(attempt);
}

/* Replaces the last attempt if it has failed. With none left, the dial fails. */
static void advance(weft_dial_t *dial)
{
    while (dial->started < dial->count &&
           (!dial->started || dial->attempts[dial->started - 1].fd < 0))
        start_next(dial);
    if (dial->failed == dial->count)
        finish(dial, dial->status);
}

static void head_start_over(weft_timer_t *timer)
{
    weft_dial_t *dial = weft_container_of(timer, weft_dial_t, timer);

    if (dial->attempts[dial->started - 1].greeted && ++dial->waits < ANSWER_STARTS) {
        weft_timer_start(dial->env, timer, HEAD_START);
        return;
    }
    start_next(dial);
    advance(dial);
}

bool weft_dial_start(weft_dial_t **owner, weft_env_t *env, const weft_dial_kind_t *kind,
                     const weft_dial_target_t *target, struct iovec greeting)
{
    uint32_t first = target->local != 0, count = first + target->count;
    weft_dial_t *dial = calloc(1, sizeof(*dial) + count * sizeof(attempt_t) + greeting.iov_len);

    if (!dial)
        return false;
    *dial = (weft_dial_t){owner, env, kind, .port = target->port, .count = count};
    dial->tick = weft_setting_number(env, "WEFT_PEER_TIMEOUT") / WEFT_TL_SILENT_TICKS;
    dial->greeting = (struct iovec){&dial->attempts[count], greeting.iov_len};
    memcpy(dial->greeting.iov_base, greeting.iov_base, greeting.iov_len);
    weft_timer_init(&dial->timer, head_start_over);
    if (first)
        dial->attempts[0] = (attempt_t){.dial = dial, .local = target->local, .fd = -1};
    for (uint32_t i = first; i < count; i++)
        dial->attempts[i] = (attempt_t){.dial = dial, .path = target->paths[i - first], .fd = -1};
    *owner = dial;
    advance(dial);
    return true;
}
