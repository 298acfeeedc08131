/*
 * Fuzzes both sides of a call to a listener, from sockets of its own. An even first byte makes the
 * input a caller's greeting, and an odd one a listener's answer and ruling. The rest changes sound
 * bytes, as mutate() does.
 */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/ep/ep.h"
#include "core/wireup/greeting.h"
#include "ip/ip.h"
#include "pair.h"

enum { MAX_INPUT = 4096 };

static pair_t pair;

static void step(void)
{
    if (!(weft_progress(pair.near) + weft_progress(pair.far)))
        sched_yield();
}

static void on_caller(void *arg, weft_caller_t *caller)
{
    weft_ep_params_t params = {.size = sizeof(params), .caller = caller};
    const uint8_t *data = caller->private_data;
    weft_ep_t **ep = arg;

    FUZZ_CHECK(caller->private_length <= WEFT_MAX_PRIVATE_DATA);
    if (caller->private_length && data[caller->private_length - 1] % 2)
        weft_caller_reject(caller, "no");
    else
        FUZZ_CHECK(weft_ep_create(pair.far, &params, ep) == 0);
}

/* Whatever the input has made must go once its socket has closed. */
static void await_end(weft_ep_t *ep)
{
    while (ep && !ep->reported)
        step();
    if (ep)
        weft_ep_close(ep, WEFT_CLOSE_FORCE, NULL);
    while (!weft_list_empty(&pair.near->eps) || !weft_list_empty(&pair.far->eps))
        step();
}

static void hang_up(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(fd); /* so that no port is left waiting */
}

static void call(const uint8_t *data, size_t size)
{
    static weft_listener_info_t info = {.size = sizeof(info)};
    static weft_ep_t *ep;
    uint8_t sound[WEFT_MAX_GREETING], *bytes;
    size_t length =
        weft_greeting_pack(&(weft_greeting_t){0, WEFT_CALLS_LISTENER, {"hand", 4}}, sound);
    struct pollfd answer = {socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), POLLIN, 0};

    if (!info.port) {
        weft_listener_params_t params = {sizeof(params), "127.0.0.1", .on_caller = on_caller,
                                         .arg = &ep};
        weft_listener_t *listener;

        FUZZ_CHECK(!weft_listener_create(pair.far, &params, &listener));
        FUZZ_CHECK(!weft_listener_query(listener, &info));
    }
    bytes = mutate(sound, &length, data, size);
    FUZZ_CHECK(connect(answer.fd, info.address, sizeof(struct sockaddr_in)) == 0 || errno == EINTR);
    send(answer.fd, bytes, length, MSG_NOSIGNAL);
    if (weft_greeting_measure(bytes, length) <= length)
        FUZZ_CHECK(TEMP_FAILURE_RETRY(poll(&answer, 1, 60000)) == 1);
    weft_async_lock(pair.far->tl.env); /* the event thread holds it until the caller is queued */
    weft_async_unlock(pair.far->tl.env);
    pair_settle(&pair);
    hang_up(answer.fd);
    await_end(ep);
    ep = NULL;
    free(bytes);
}

/* What the far worker would say. Nobody has that ticket, so the connection is turned down. */
static size_t sound_ruling(uint8_t *bytes, size_t room)
{
    ssize_t length;
    int fds[2];

    FUZZ_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0);
    FUZZ_CHECK(weft_greeting_answer(fds[0], pair.far->tl.env, NULL) &&
               weft_greeting_accept(fds[0], pair.far, 2));
    length = recv(fds[1], bytes, room, 0);
    close(fds[0]);
    close(fds[1]);
    return (size_t)length;
}

static void rule(const uint8_t *data, size_t size)
{
    weft_ip_sockaddr_t own = {.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    weft_ep_params_t params = {.size = sizeof(params), .host = "127.0.0.1"};
    uint8_t sound[WEFT_ANSWER + WEFT_MAX_RULING];
    size_t length = sound_ruling(sound, sizeof(sound));
    uint8_t *bytes = mutate(sound, &length, data, size);
    int door = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), fd;
    weft_ep_t *ep;

    FUZZ_CHECK(!bind(door, &own.any, sizeof(own.v4)) && !listen(door, 1) &&
               !getsockname(door, &own.any, &(socklen_t){sizeof(own)}));
    params.port = ntohs(own.v4.sin_port);
    FUZZ_CHECK(weft_ep_create(pair.near, &params, &ep) == 0);
    fd = TEMP_FAILURE_RETRY(accept4(door, NULL, NULL, SOCK_CLOEXEC));
    FUZZ_CHECK(TEMP_FAILURE_RETRY(recv(fd, sound, WEFT_GREETING_HEAD, MSG_WAITALL)) > 0);
    send(fd, bytes, length, MSG_NOSIGNAL);
    /* The port stays bound, so that a second try reaches no other process. */
    shutdown(door, SHUT_RD);
    shutdown(fd, SHUT_WR);
    await_end(ep);
    hang_up(fd);
    close(door);
    free(bytes);
}

FUZZ_TARGET(listener)
{
    if (size < 1 || size > MAX_INPUT)
        return;
    pair_open(&pair, "WEFT_TLS=shm");
    (data[0] % 2 ? rule : call)(data + 1, size - 1);
}
