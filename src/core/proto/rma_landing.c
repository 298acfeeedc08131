/* Starts the copies of a put to a GPU as its segments come, and answers once they have landed. */
#include "core/proto/rma_landing.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/refusal.h"
#include "core/ep/reply.h"
#include "core/mem/region.h"
#include "core/proto/ipc.h"
#include "core/proto/rkey.h"
#include "core/proto/rma_wire.h"

enum {
    GATHER = 128 << 10, /* so many bytes of a put's segments share a batch */
    ALIGN = 16,         /* the kernel copies pieces faster that start at a multiple of this */
};

typedef struct put {
    weft_ep_t *ep; /* NULL once nothing will answer for it */
    size_t copies;
    uint8_t refusal;

    /* The segments that have come, and whose copies have yet to start. */
    weft_batch_t *batch; /* or NULL */
    weft_pinned_t *pinned;
    size_t used, run; /* the last `run` bytes are one copy, which the batch has yet to hear of */
    uint64_t region, address; /* where the last one ends */
} put_t;

typedef struct pull {
    put_t *put;
    weft_view_t view;
} pull_t;

extern weft_protocol_t weft_rma_landing_protocol;

/* The put whose GPU_END has yet to come, or NULL. */
static put_t **arriving_on(weft_ep_t *ep)
{
    return (put_t **)weft_ep_state(ep, &weft_rma_landing_protocol);
}

uint8_t weft_gpu_refusal(const weft_ep_t *ep, int status)
{
    if (!status)
        return 0;
    weft_log(WEFT_LOG_WARN, "an operation of %s on a region fails: %s", ep->peer,
             weft_last_error());
    return weft_refusal_for(-ENODEV);
}

static void let_go(put_t *put)
{
    put->ep = NULL;
    if (!put->copies)
        free(put);
}

static void landed(void *arg, int status)
{
    put_t *put = arg;
    weft_ep_t *ep = put->ep;

    put->copies--;
    if (!ep) {
        let_go(put);
        return;
    }
    if (!put->refusal)
        put->refusal = weft_gpu_refusal(ep, status);
    if (!put->copies && ep->state == WEFT_EP_OPEN)
        weft_ep_pump(ep);
}

/* NULL ends the endpoint. */
static put_t *find_put(weft_ep_t *ep)
{
    put_t **put = arriving_on(ep);

    if (!*put && (*put = malloc(sizeof(**put))))
        **put = (put_t){.ep = ep};
    if (!*put)
        weft_ep_end(ep, -ENOMEM, "out of memory for a put to a GPU", false);
    return *put;
}

/* Says whether it has entered the region. If not, the put is refused. */
static bool enter(put_t *put, uint64_t region, uint64_t address, uint64_t length, weft_mem_t **mem)
{
    weft_context_t *context = put->ep->worker->context;
    int status = weft_region_enter(context, region, address, length, WEFT_ACCESS_WRITE, mem);

    if (!status && !(*mem)->gpu) {
        weft_region_leave(context);
        status = -ENOKEY;
    }
    if (status)
        weft_refusal_keep(&put->refusal, weft_refusal_for(status));
    return !status;
}

/* ---- From a segment ---- */

static void end_run(put_t *put)
{
    if (put->run)
        weft_batch_add(put->batch, put->address - put->run,
                       (uintptr_t)put->pinned->bytes + put->used - put->run, put->run);
    put->run = 0;
    put->used = (put->used + ALIGN - 1) / ALIGN * ALIGN;
}

/* Its region has been entered, or its batch has failed. */
static void submit(put_t *put)
{
    end_run(put);
    put->copies++;
    weft_batch_submit(put->batch, landed, put);
    put->batch = NULL;
}

/* Starts what has been gathered, unless its region has been released since. */
static void push(put_t *put)
{
    weft_mem_t *mem;
    bool entered;

    if (!put->batch)
        return;
    entered = enter(put, put->region, put->address, 0, &mem);
    if (!entered)
        weft_batch_fail(put->batch, weft_rkey_released());
    submit(put);
    if (entered)
        weft_region_leave(put->ep->worker->context);
}

static int begin_batch(put_t *put, weft_gpu_t *gpu, size_t size)
{
    weft_copier_t *copier = &put->ep->worker->copier;
    int status = weft_pinned_get(copier, gpu, size, true, &put->pinned);

    if (status)
        return status;
    put->batch = weft_batch_begin(copier, gpu, WEFT_INWARD, true);
    if (!put->batch) {
        weft_pinned_put(put->pinned);
        return -ENOMEM;
    }
    weft_batch_hold(put->batch, put->pinned);
    put->used = 0;
    return 0;
}

static int write_behind(put_t *put, weft_gpu_t *gpu, uint64_t to, const uint8_t *from, size_t left)
{
    for (size_t length; left; to += length, from += length, left -= length) {
        /* Most puts are one segment. One that has filled a buffer is likely to go on. */
        int status = put->batch ? 0 : begin_batch(put, gpu, put->used ? GATHER : left);

        if (status)
            return status;
        if (to != put->address)
            end_run(put);
        length = left < put->pinned->size - put->used ? left : put->pinned->size - put->used;
        memcpy(put->pinned->bytes + put->used, from, length);
        put->run += length;
        put->used += length;
        put->address = to + length;
        if (put->used >= GATHER || put->used + ALIGN > put->pinned->size)
            submit(put);
    }
    return 0;
}

static void on_put(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_mem_t *mem;
    put_t *put;
    int status;

    (void)arg;
    if (length < WEFT_PUT_HEAD) {
        weft_ep_violation(ep, "a short PUT");
        return;
    }
    length -= WEFT_PUT_HEAD;
    put = find_put(ep);
    if (put && put->region != weft_load64(data, 0))
        push(put);
    if (!put || !enter(put, weft_load64(data, 0), weft_load64(data, 1), length, &mem))
        return;
    put->region = weft_load64(data, 0);
    status = write_behind(put, mem->gpu, weft_load64(data, 1),
                          (const uint8_t *)data + WEFT_PUT_HEAD, length);
    weft_region_leave(ep->worker->context);
    weft_refusal_keep(&put->refusal, weft_gpu_refusal(ep, status));
}

/* ---- From the initiator's GPU ---- */

static void pulled(void *arg, int status)
{
    pull_t *pull = arg;
    put_t *put = pull->put;

    weft_view_close(&pull->view);
    free(pull);
    landed(put, status);
}

static bool are_within(const uint8_t *entries, size_t count, const weft_mem_t *mem,
                       const weft_view_t *view)
{
    for (; count; count--, entries += WEFT_PULL_ENTRY)
        if (!weft_within(mem->span.start, mem->span.end - mem->span.start, weft_load64(entries, 0),
                         weft_load64(entries, 2)) ||
            !weft_view_has(view, weft_load64(entries, 1), weft_load64(entries, 2)))
            return false;
    return true;
}

/* Returns the cause of a refusal, or 0. */
static int start_pull(put_t *put, const weft_mem_t *mem, const uint8_t *share, size_t count)
{
    const uint8_t *entries = share + WEFT_SHARE;
    pull_t *pull = malloc(sizeof(*pull));
    weft_batch_t *batch;
    bool within;

    if (!pull || !weft_view_open(&pull->view, put->ep, mem->gpu, share)) {
        free(pull);
        return -EXDEV;
    }
    within = are_within(entries, count, mem, &pull->view);
    batch = within ? weft_batch_begin(&put->ep->worker->copier, mem->gpu, WEFT_INWARD,
                                      pull->view.import.near)
                   : NULL;
    if (!batch) {
        weft_view_close(&pull->view);
        free(pull);
        return within ? -EXDEV : -ERANGE;
    }
    for (; count; count--, entries += WEFT_PULL_ENTRY)
        weft_batch_add(batch, weft_load64(entries, 0),
                       weft_load64(entries, 1) + pull->view.import.shift, weft_load64(entries, 2));
    pull->put = put;
    put->copies++;
    weft_batch_submit(batch, pulled, pull);
    return 0;
}

static void on_pull(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const uint8_t *share = (const uint8_t *)data + 8;
    weft_mem_t *mem;
    put_t *put;
    int status;

    (void)arg;
    if (length < 8 + WEFT_SHARE + WEFT_PULL_ENTRY) {
        weft_ep_violation(ep, "a short PULL");
        return;
    }
    put = find_put(ep);
    if (!put || !enter(put, weft_load64(data, 0), weft_load64(share + WEFT_SHARE, 0), 0, &mem))
        return;
    status = start_pull(put, mem, share, (length - 8 - WEFT_SHARE) / WEFT_PULL_ENTRY);
    weft_region_leave(ep->worker->context);
    if (status)
        weft_refusal_keep(&put->refusal, weft_refusal_for(status));
}

/* ---- The answer ---- */

static put_t *put_of(weft_request_t *reply)
{
    return *(put_t **)weft_reply_space(reply);
}

static int step_answer(weft_request_t *reply)
{
    const put_t *put = put_of(reply);

    return put->copies ? -EAGAIN : weft_ep_send_control(reply->ep, WEFT_ID_REPLY, &put->refusal, 1);
}

static int finish_answer(weft_request_t *reply, int status)
{
    let_go(put_of(reply));
    return status;
}

static void on_end(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    static const weft_request_kind_t kind = {.step = step_answer, .finish = finish_answer};
    put_t *put = find_put(ep);
    weft_request_t *reply = put ? weft_reply_new(ep, &kind, sizeof(put_t *)) : NULL;

    (void)arg, (void)data, (void)length;
    if (!reply)
        return;
    push(put);
    *arriving_on(ep) = NULL;
    *(put_t **)weft_reply_space(reply) = put;
    weft_reply_submit(reply);
}

/* ---- The row ---- */

static void free_ep(weft_ep_t *ep)
{
    put_t *put = *arriving_on(ep);

    if (put && put->batch) {
        weft_batch_fail(put->batch, -ECANCELED);
        submit(put);
    }
    if (put)
        let_go(put);
}

static const weft_message_t messages[] = {
    {WEFT_ID_GPU_PUT, WEFT_ALWAYS, on_put, NULL},
    {WEFT_ID_GPU_PULL, WEFT_ALWAYS, on_pull, NULL},
    {WEFT_ID_GPU_END, WEFT_ALWAYS, on_end, NULL},
    {0},
};

weft_protocol_t weft_rma_landing_protocol = {
    .messages = messages, .ep_size = sizeof(put_t *), .on_ep = {[WEFT_EP_FREED] = free_ep}};
