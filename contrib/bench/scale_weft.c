/* scale.h on Weft. */
#include <string.h>

#include <weft/weft.h>

#include "bench.h"
#include "scale.h"

static int checked(int status)
{
    if (status < 0)
        need(false, weft_last_error());
    return status;
}

static void on_message(void *greeting, weft_ep_t *from, const void *data, size_t length)
{
    scale_on_message(greeting ? from : NULL, data, length);
}

static void on_error(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg, (void)status;
    scale_on_failure(weft_ep_user_data(ep), why);
}

void *scale_open(void)
{
    static weft_context_t *context;
    weft_worker_params_t params = {sizeof(params), on_error, NULL};
    weft_worker_t *worker;

    if (!context)
        checked(weft_open(NULL, &context));
    checked(weft_worker_create(context, &params, &worker));
    checked(weft_am_handler_set(worker, SCALE_GREETING, on_message, worker));
    checked(weft_am_handler_set(worker, SCALE_ANSWER, on_message, NULL));
    return worker;
}

size_t scale_address(void *worker, const void **address)
{
    size_t length;

    checked(weft_worker_address(worker, address, &length));
    return length;
}

int scale_fd(void *worker)
{
    return checked(weft_worker_fd(worker));
}

bool scale_poll(void *worker)
{
    return !weft_progress(worker) && weft_worker_arm(worker) == 0;
}

void *scale_connect(void *worker, const void *address, size_t length, void *name)
{
    weft_ep_params_t params = {sizeof(params), address, length, name};
    weft_ep_t *ep;

    checked(weft_ep_create(worker, &params, &ep));
    return ep;
}

static void sent(weft_op_t *op, int status)
{
    checked(status);
    free(op);
}

void scale_send(void *ep, uint32_t id, uint64_t value)
{
    weft_op_t *op = malloc(sizeof(*op) + sizeof(value));
    int status;

    need(op, "allocating");
    op->done = sent;
    status = weft_am_send(ep, id, memcpy(op + 1, &value, sizeof(value)), sizeof(value), 0, op);
    if (status != WEFT_PENDING)
        sent(op, status);
}
