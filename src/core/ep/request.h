/*
 * A request: an operation that did not finish at once, kept in the caller's weft_op_t.
 *
 * Its `step` hands it to a lane, as far as there is room. Requests step in the order in which they
 * were made. One completes when its step has finished and nobody holds a part of it. A protocol
 * puts its own fields after these, in a struct that starts with a request.
 */
#ifndef WEFT_CORE_REQUEST_H
#define WEFT_CORE_REQUEST_H

#include <assert.h>

#include "core/ep/end.h"
#include "core/ep/ledger.h"
#include "core/mem/buffer.h"

enum { WEFT_MAX_WAITING = 256 }; /* requests that await replies; it bounds the peer's memory */

enum { WEFT_HELD = WEFT_PENDING + 1 }; /* a step's result: it waits aside, and others may pass */

typedef struct weft_request weft_request_t;

typedef struct weft_request_kind {
    /* 0 when all is handed over, WEFT_PENDING if a REPLY must come too, WEFT_HELD, -EAGAIN, or an
     * error. */
    int (*step)(weft_request_t *request);
    /* Takes one REPLY: 0 if it was the last, else WEFT_PENDING or -EPROTO. NULL: it answers a SYNC.
     */
    int (*reply)(weft_request_t *request, const void *data, size_t length);
    /* Returns the final status, given that so far. May be NULL. */
    int (*finish)(weft_request_t *request, int status);
    /* Its own way to cancel one that is in no queue; see op.h. May be NULL. */
    int (*cancel)(weft_request_t *request, weft_cancel_t how);
    bool carries_data;
    bool may_stop; /* between any two steps, without harm to its endpoint */
} weft_request_kind_t;

struct __attribute__((may_alias)) weft_request {
    weft_op_head_t head;
    const weft_request_kind_t *kind;
    union {
        struct {
            weft_list_t node, wait_node;
        };
        weft_chore_t chore; /* once it has no part left */
    };
    weft_tl_completion_t completion;
    weft_ep_t *ep;
    uint64_t mark; /* it has arrived once the peer has this many segments; 0 if that says nothing */
    uint64_t batched_at; /* the number of its last segment, while that is batched */
    uint16_t flags;
    bool started;
    bool awaiting, answered; /* a reply */
    bool cancelled;
    bool internal; /* its callback is Weft's, and the background thread may run it */
    bool in_steps; /* its segments are short, so that the peer copies one out as the next goes in */
    weft_cursor_t cursor;
    struct weft_reg *reg; /* of its buffer; given up when it completes */
    char *why;            /* of a failure of its own */
};

static inline weft_op_t *weft_request_op(weft_request_t *request)
{
    return weft_container_of(request, weft_op_t, internal);
}

/* The caller sets the cursor, if it has a buffer. */
static inline weft_request_t *weft_request_init(weft_op_t *op, weft_ep_t *ep,
                                                const weft_request_kind_t *kind, uint32_t flags)
{
    weft_request_t *request = (weft_request_t *)op->internal;

    request->kind = kind;
    request->ep = ep;
    request->mark = 0;
    request->flags = flags;
    request->started = request->awaiting = request->answered = request->cancelled =
        request->internal = request->in_steps = false;
    request->cursor.kind = WEFT_BUFFER_BYTES;
    request->cursor.left = 0;
    request->reg = NULL;
    request->why = NULL;
    return request;
}

/* Refuses an op without a callback, and flags outside `known`. */
int weft_request_check(const weft_op_t *op, uint32_t flags, uint32_t known);

/* Steps a request now, or queues it. The result is that of the public call. */
int weft_request_submit(weft_request_t *request);

/* The same for a reply, which waits only behind other replies. */
int weft_request_submit_reply(weft_request_t *request);

/* The same in the order of bulk data, on an endpoint that is open. */
int weft_request_submit_bulk(weft_request_t *request);

/* In a handler: steps an open request again, as another kind, and in the order of bulk data. */
void weft_request_resume(weft_request_t *request, const weft_request_kind_t *kind);

/* For a `reply` that is its last: steps it again, ahead of all that have not started. It must have
 * held the flushes and fences since its first step. */
void weft_request_retry(weft_request_t *request);

/* For a step that must see the reply to what it has just sent, and holds the queue meanwhile. */
void weft_request_await(weft_request_t *request);

/* For a step whose last segment the transport has batched: the request stays open meanwhile. */
void weft_request_await_batch(weft_request_t *request);

/* Notes a request's own failure, unless `status` is 0, with the last error as its cause. */
void weft_request_fail(weft_request_t *request, int status);

/*
 * Cancels a request whose one part is the wait for an answer. It returns a copy without the buffer,
 * which takes that answer, and which the caller puts in the request's place; or NULL.
 */
weft_request_t *weft_request_abandon(weft_request_t *request);

/* Gives its cursor, which is on a GPU, a flow that lasts as long as it does. It is stepping. */
int weft_request_start_flow(weft_request_t *request);

/* That, if it is on a GPU. */
static inline int weft_request_stage(weft_request_t *request)
{
    return weft_cursor_is_on_gpu(&request->cursor) ? weft_request_start_flow(request) : 0;
}

/* Keeps later flushes and fences from starting until a request that has a flow has completed. */
void weft_request_hold_flushes(weft_request_t *request);

/* For an open request on a GPU that will be staged: starts on that while it waits for its turn. */
void weft_request_prefetch(weft_request_t *request);

/* Says whether requests that are held come before this one. */
static inline bool weft_request_is_behind_held(const weft_request_t *request)
{
    const weft_list_t *held = &request->ep->queues.held;

    return !weft_list_empty(held) && held->next != &request->node;
}

/* 0 if a new operation may go straight to a lane; else -EAGAIN or the endpoint's error. */
int weft_ep_ready(weft_ep_t *ep);

/* Keeps later operations back, or lets them go with the next weft_ep_pump(). */
void weft_ep_pause(weft_ep_t *ep, bool paused);

/* Takes an endpoint off its worker's `used` list. Its next operation puts it back. */
void weft_ep_set_unused(weft_ep_t *ep);

/* Queues a request on an endpoint that has ended, where it fails after those before it. */
int weft_request_submit_ended(weft_request_t *request);

/* Sends what the endpoint owes and has queued. It may run callbacks, so it is for progress only. */
void weft_ep_pump(weft_ep_t *ep);

/* The same, in the application's next progress. */
void weft_ep_pump_later(weft_ep_t *ep);

/* Completes the queued and waiting requests of an endpoint that has ended. */
void weft_requests_fail(weft_ep_t *ep);

bool weft_reply_waits(weft_ep_t *ep, const void *data, size_t length);
void *weft_reply_place(weft_ep_t *ep, size_t length);
void weft_on_reply(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_refusal(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
