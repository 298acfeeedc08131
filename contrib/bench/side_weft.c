/* side.h on Weft. */
#include <weft/weft.h>

#include "bench.h"
#include "side.h"

struct side {
    weft_worker_t *worker;
    weft_ep_t *ep;
    uint64_t open, sent, posted;
    weft_tag_filter_t filter;
    weft_tag_info_t info;
    weft_op_t sends[SIDE_WINDOW], receives[SIDE_WINDOW];
};

static inline int checked(int status)
{
    if (status < 0)
        need(false, weft_last_error());
    return status;
}

static void done(weft_op_t *op, int status)
{
    checked(status);
    ((side_t *)op->arg)->open--;
}

static void on_error(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg, (void)ep, (void)status, (void)why; /* the open operations report it */
}

side_t *side_open(void)
{
    weft_worker_params_t params = {sizeof(params), on_error, NULL};
    side_t *side = calloc(1, sizeof(*side));
    weft_context_t *context;

    need(side, "allocating");
    checked(weft_open(NULL, &context));
    checked(weft_worker_create(context, &params, &side->worker));
    side->filter.mask = UINT64_MAX;
    for (size_t i = 0; i < SIDE_WINDOW; i++)
        side->sends[i] = side->receives[i] = (weft_op_t){.done = done, .arg = side};
    return side;
}

size_t side_address(side_t *side, const void **address)
{
    size_t length;

    checked(weft_worker_address(side->worker, address, &length));
    return length;
}

void side_connect(side_t *side, const void *address, size_t length)
{
    weft_ep_params_t params = {sizeof(params), address, length, NULL};

    checked(weft_ep_create(side->worker, &params, &side->ep));
}

void side_send(side_t *side)
{
    weft_op_t *op = &side->sends[side->sent++ % SIDE_WINDOW];

    if (checked(weft_tag_send(side->ep, 0, 0, side_out, side_length, 0, op)))
        side->open++;
}

void side_receive(side_t *side)
{
    weft_op_t *op = &side->receives[side->posted++ % SIDE_WINDOW];

    if (checked(weft_tag_recv(side->worker, &side->filter, side_in, side_length, &side->info, op)))
        side->open++;
}

int side_progress(side_t *side)
{
    return weft_progress(side->worker);
}

uint64_t side_open_operations(const side_t *side)
{
    return side->open;
}
