/* --listen and --connect: the sides meet through a listener, and talk over their endpoint. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "tools/perf/perf.h"

enum {
    ID_LINE = WEFT_AM_IDS - 1,
    CONNECT_SECONDS = 5, /* the listener may have been started at the same moment */
};

static const char introduction[] = "weft-perf";

/* The lines that have come, and have not been taken. */
static char heard[2 * PERF_LINE];
static size_t heard_length;

static void on_line(void *side, weft_ep_t *from, const void *data, size_t length)
{
    (void)from;
    if (length > sizeof(heard) - heard_length)
        perf_fail(side, "the other side is not weft-perf: it talks out of turn");
    memcpy(heard + heard_length, data, length);
    heard_length += length;
}

ssize_t perf_remote_receive(char *text, size_t room, int flags)
{
    size_t length = heard_length < room ? heard_length : room;

    memcpy(text, heard, length);
    if (!(flags & MSG_PEEK)) {
        heard_length -= length;
        memmove(heard, heard + length, heard_length);
    }
    return (ssize_t)length;
}

void perf_remote_send(perf_side_t *side, const char *line, size_t length)
{
    double deadline = timing_now() + 2;

    while (side->ep && weft_am_inject(side->ep, ID_LINE, line, length, 0) == -EAGAIN &&
           weft_progress(side->worker) >= 0 && timing_now() < deadline)
        continue;
}

/* ---- Meeting ---- */

static void step(perf_side_t *side)
{
    if (!weft_progress(side->worker) && weft_worker_arm(side->worker) == 0)
        poll(&(struct pollfd){perf_check(side, weft_worker_fd(side->worker)), POLLIN, 0}, 1, -1);
}

typedef struct flush {
    weft_op_t op;
    int status;
} flush_t;

static void flushed(weft_op_t *op, int status)
{
    ((flush_t *)op)->status = status;
    if (status < 0 && status != -ECONNREFUSED)
        perf_fail(op->arg, "cannot connect: %s", weft_last_error());
}

/* Waits until the endpoint is open, and says so; or until nobody turns out to listen. */
static bool opens(perf_side_t *side)
{
    flush_t flush = {.op = {flushed, side}};

    flushed(&flush.op, weft_ep_flush(side->ep, &flush.op));
    while (flush.status == WEFT_PENDING)
        step(side);
    return !flush.status;
}

static void on_caller(void *arg, weft_caller_t *caller)
{
    perf_side_t *side = arg;
    weft_ep_params_t params = {.size = sizeof(params), .caller = caller};

    if (caller->private_length != sizeof(introduction) ||
        memcmp(caller->private_data, introduction, sizeof(introduction)) != 0)
        weft_caller_reject(caller, "this is weft-perf, and the caller is not");
    else
        perf_check(side, weft_ep_create(side->worker, &params, &side->ep));
}

void perf_remote_listen(perf_side_t *side)
{
    const char *host = side->options.host;
    weft_listener_params_t params = {sizeof(params), host[0] ? host : "::", side->options.port,
                                     .on_caller = on_caller, .arg = side};
    weft_listener_info_t info = {.size = sizeof(info)};
    weft_listener_t *listener;
    int status = weft_listener_create(side->worker, &params, &listener);

    if (status == -EAFNOSUPPORT && !host[0]) {
        params.host = "0.0.0.0";
        status = weft_listener_create(side->worker, &params, &listener);
    }
    perf_check(side, status);
    perf_check(side, weft_am_handler_set(side->worker, ID_LINE, on_line, side));
    perf_check(side, weft_listener_query(listener, &info));
    fprintf(stderr, "weft-perf: listening on port %" PRIu64 "\n", info.port);
    while (!side->ep)
        step(side);
    weft_listener_destroy(listener);
    opens(side);
}

void perf_remote_connect(perf_side_t *side)
{
    const perf_options_t *options = &side->options;
    weft_ep_params_t params = {.size = sizeof(params),
                               .host = options->host,
                               .port = options->port,
                               .private_data = introduction,
                               .private_length = sizeof(introduction)};
    double deadline = timing_now() + CONNECT_SECONDS;

    perf_check(side, weft_am_handler_set(side->worker, ID_LINE, on_line, side));
    side->parting = true; /* so far, a failure is the flush's to tell */
    for (;;) {
        perf_check(side, weft_ep_create(side->worker, &params, &side->ep));
        if (opens(side))
            break;
        if (timing_now() > deadline)
            perf_fail(
                side,
                "cannot connect to %s port %u: nobody listens (start weft-perf --listen %u there)",
                options->host, options->port, options->port);
        perf_disconnect(side);
        poll(NULL, 0, 100);
    }
    side->parting = side->lost = false;
}
