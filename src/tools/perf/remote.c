/* --listen and --connect: the sides meet through a listener, and talk over their endpoint. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "tools/perf/perf.h"

enum { CONNECT_SECONDS = 5 }; /* the listener may have been started at the same moment */

static const char introduction[] = "weft-perf";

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
    perf_check(side, perf_control_listen(side));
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

    perf_check(side, perf_control_listen(side));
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
