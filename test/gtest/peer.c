/*
 * The other process of the failure tests. Its arguments are settings, and its output is its
 * address. It runs until it is killed, or its parent ends.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <weft/weft.h>

enum { ID_SINK, ID_ECHO, ID_FLOOD, ID_FORK };

typedef struct echo {
    weft_op_t op;
    uint8_t data[];
} echo_t;

static weft_ep_t *flooded;
static weft_op_t flood_op;
static int flood_open;

static void sink(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg, (void)from, (void)data, (void)length;
}

static void echoed(weft_op_t *op, int status)
{
    (void)status;
    free(op);
}

static void echo(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    echo_t *copy = malloc(sizeof(*copy) + length);

    (void)arg;
    if (!copy)
        exit(1);
    copy->op.done = echoed;
    memcpy(copy->data, data, length);
    if (weft_am_send(from, ID_ECHO, copy->data, length, 0, &copy->op) != WEFT_PENDING)
        free(copy);
}

static void start_flood(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    flooded = from;
}

/* Leaves a child behind, which lives until the test closes the pipe that the message names. */
static void fork_child(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    char byte;

    if (length == sizeof(int) && fork() == 0)
        _exit((int)read(*(const int *)data, &byte, 1));
    echo(arg, from, data, length);
}

static void flood_sent(weft_op_t *op, int status)
{
    (void)op, (void)status;
    flood_open = 0;
}

/* Every byte of a message is the low byte of its length. */
static void flood(void)
{
    static uint8_t data[1 << 19];
    static uint64_t state = 1;
    size_t length;

    state = state * 6364136223846793005U + 1442695040888963407U;
    length = (size_t)(state >> 40) % ((size_t)2 << (state >> 32 & 0xff) % 19);
    memset(data, (uint8_t)length, length);
    flood_op.done = flood_sent;
    flood_open = weft_am_send(flooded, ID_SINK, data, length, 0, &flood_op) == WEFT_PENDING;
}

static void lost(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg, (void)status, (void)why;
    if (ep == flooded)
        flooded = NULL;
}

int main(int argc, char **argv)
{
    weft_params_t params = {sizeof(params), (const char *const *)argv + (argc > 0)};
    weft_worker_params_t worker_params = {sizeof(worker_params), lost, NULL};
    weft_context_t *context;
    weft_worker_t *worker;
    const void *address;
    size_t length;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (weft_open(&params, &context) || weft_worker_create(context, &worker_params, &worker) ||
        weft_worker_address(worker, &address, &length)) {
        fprintf(stderr, "weft-peer: %s\n", weft_last_error());
        return 1;
    }
    weft_am_handler_set(worker, ID_SINK, sink, NULL);
    weft_am_handler_set(worker, ID_ECHO, echo, NULL);
    weft_am_handler_set(worker, ID_FLOOD, start_flood, NULL);
    weft_am_handler_set(worker, ID_FORK, fork_child, NULL);
    if (fwrite(address, 1, length, stdout) != length || !freopen("/dev/null", "w", stdout))
        return 1;
    for (;;) {
        struct pollfd watched = {weft_worker_fd(worker), POLLIN, 0};

        if (flooded && !flood_open)
            flood();
        if (!weft_progress(worker) && (!flooded || flood_open) && weft_worker_arm(worker) == 0)
            poll(&watched, 1, -1);
    }
}
