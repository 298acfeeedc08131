/*
 * A request: an operation that did not finish at once, kept in the caller's weft_op_t.
 *
 * Its `step` hands it to the link, as far as there is room. Requests step in the order in which
 * they were made. One completes when its step has finished and the transport holds no part of it.
 */
#ifndef WEFT_CORE_REQUEST_H
#define WEFT_CORE_REQUEST_H

#include "core/cursor.h"
#include "core/ep.h"

enum { WEFT_MAX_WAITING = 256 }; /* requests that await replies; it bounds the peer's memory */

enum { WEFT_HELD = WEFT_PENDING + 1 }; /* a step's result: it waits aside, and others may pass */

typedef struct weft_request weft_request_t;

typedef struct weft_request_kind {
    /* 0 when all is handed over, WEFT_PENDING if a reply must come too, WEFT_HELD, -EAGAIN, or an
     * error. */
    int (*step)(weft_request_t *request);
    /* Takes one REPLY: 0 if it was the last, else WEFT_PENDING or -EPROTO. NULL: it answers a SYNC.
     */
    int (*reply)(weft_request_t *request, const void *data, size_t length);
    /* Frees what the request holds, and returns its final status. May be NULL. */
    int (*finish)(weft_request_t *request, int status);
    bool carries_data;
    bool refusable; /* a REFUSAL may come for it */
} weft_request_kind_t;

typedef struct weft_rma_state {
    uint64_t address; /* the remote one of what is left */
    uint64_t region;  /* in a reply */
    weft_rkey_t *rkey;
    const weft_tl_remote_t *remote;
    union {
        weft_atomic_t atomic;
        uint8_t offer[8 + WEFT_TL_KEY];
        struct {
            weft_domain_t *domain;
            void *context;
        };
    };
} weft_rma_state_t;

struct __attribute__((may_alias)) weft_request {
    weft_list_t node, wait_node;
    weft_tl_completion_t completion;
    const weft_request_kind_t *kind;
    weft_ep_t *ep;
    uint64_t mark; /* it has arrived once the peer has this many segments; 0 if that says nothing */
    uint32_t flags;
    uint32_t id;
    bool started;
    bool answered; /* the reply that it awaited has come */
    weft_cursor_t cursor;
    struct iovec buffer;  /* the one piece of a contiguous operation */
    struct weft_pin *pin; /* given up when it completes */
    char *why;            /* of a failure of its own */
    union {
        weft_rma_state_t rma;
        bool offered;        /* an active message, for a rendezvous */
        uint64_t rma_posted; /* before a flush */
    };
};

_Static_assert(sizeof(weft_request_t) <= sizeof(((weft_op_t *)0)->internal), "it fits in an op");

static inline weft_op_t *weft_request_op(weft_request_t *request)
{
    return weft_container_of(request, weft_op_t, internal);
}

/* Sets the fields up to `answered`, `pin` and `why`. The kind's own are for the caller to set. */
static inline weft_request_t *weft_request_init(weft_op_t *op, weft_ep_t *ep,
                                                const weft_request_kind_t *kind, uint32_t flags)
{
    weft_request_t *request = (weft_request_t *)op->internal;

    request->kind = kind;
    request->ep = ep;
    request->mark = 0;
    request->flags = flags;
    request->started = request->answered = false;
    request->pin = NULL;
    request->why = NULL;
    return request;
}

/* Says whether requests that are held come before this one. */
static inline bool weft_request_is_behind_held(const weft_request_t *request)
{
    const weft_list_t *held = &request->ep->held;

    return !weft_list_empty(held) && held->next != &request->node;
}

/* Refuses an op without a callback, and flags outside `known`. */
int weft_request_check(const weft_op_t *op, uint32_t flags, uint32_t known);

/* Steps a request now, or queues it. The result is that of the public call. */
int weft_request_submit(weft_request_t *request);

/* The same for a reply, which waits only behind other replies. */
int weft_request_submit_reply(weft_request_t *request);

/* For a step that must see the reply to what it has just sent, and holds the queue meanwhile. */
void weft_request_await(weft_request_t *request);

/* Notes a request's own failure, unless `status` is 0, with the last error as its cause. */
void weft_request_fail(weft_request_t *request, int status);

/* 0 if a new operation may go straight to the link; else -EAGAIN or the endpoint's error. */
int weft_ep_ready(weft_ep_t *ep);

/* Takes an endpoint off its worker's `used` list. Its next operation puts it back. */
void weft_ep_set_unused(weft_ep_t *ep);

/* Sends what the endpoint owes and has queued. It runs callbacks, so it is for progress only. */
void weft_ep_pump(weft_ep_t *ep);

/* Says whether any of the application's data has not left, or awaits a reply. */
bool weft_requests_unsent(const weft_ep_t *ep);

/* Completes the queued and waiting requests of an endpoint that has ended. */
void weft_requests_fail(weft_ep_t *ep);

#endif
