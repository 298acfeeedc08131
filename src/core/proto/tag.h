/*
 * Tagged messages: their segments, and what a worker and an endpoint keep for them.
 *
 * A short message is eager, and costs its sender credit. Any other goes by a rendezvous, whose data
 * moves once a receive has matched its RTS. tag_credit.c bounds both. A synchronous eager send
 * learns of its match as a rendezvous does, by a FIN.
 */
#ifndef WEFT_CORE_TAG_H
#define WEFT_CORE_TAG_H

#include "core/proto/match.h"
#include "core/proto/recv.h"

enum {
    WEFT_ID_TAG = 168, /* tag (8), data: a whole message whose `user` is 0 */
    WEFT_ID_TAG_USER,  /* tag (8), user (8), data */
    WEFT_ID_TAG_FIRST, /* tag (8), user (8), length (8), request id (8) or 0, the first data */
    WEFT_ID_TAG_RTS, /* tag (8), user (8), 1 if only a lack of credit kept it from being eager (8),
                        an RTS */
    WEFT_ID_TAG_CREDIT, /* more bytes that may be sent eagerly (8), more RTSs (8) */
};

enum {
    /* Both sides compute credit from these three. */
    WEFT_TAG_FIRST_CREDIT = 64 << 10,
    WEFT_TAG_RTS_WINDOW = 256,
    WEFT_TAG_OVERHEAD = 256, /* an eager message costs this much more than its length */

    WEFT_TAG_MAX_EAGER = 256 << 10, /* beyond it, a rendezvous's round trip costs next to nothing */
    WEFT_TAG_FIRST_HEAD = 32,
    WEFT_TAG_RTS_HEAD = 24,
};

typedef struct weft_tag_worker {
    weft_posted_queue_t posted;
    weft_arrival_queue_t arrivals;
    weft_list_t claimed;
    weft_list_t spares;
    size_t spare_count;

    uint64_t limit; /* of `held` plus `lent` */
    uint64_t held;  /* the cost of the eager messages that wait */
    uint64_t lent;  /* by how much the peers' windows have grown */
    weft_list_t starved;

    uint64_t rts_waiting, rts_limit;
    weft_list_t held_back; /* peers that get no credit for more */

    weft_list_t cancelled; /* receives whose callbacks are due */
    weft_task_t task;
} weft_tag_worker_t;

typedef struct weft_tag_ep {
    /* As a sender. */
    int64_t credit; /* the bytes that it may still send eagerly */
    uint64_t rts_credit;
    bool polled_for_credit; /* since it last got some */
    uint32_t heard; /* the segments that had come when its last eager message in fragments began */

    /* As a receiver. */
    uint32_t rts_left;
    int64_t left; /* what the peer may send, less half of `window`: below 0 it is due for more */
    int64_t window;
    size_t rts_waiting;
    weft_list_t starved_node, held_back_node;
    weft_list_t messages; /* those of the worker that name it as their source */
    weft_msg_t *arriving; /* the one of them that lacks fragments, or NULL */
    weft_recv_t *filling; /* takes those; NULL before the first such message */

    weft_task_t retry; /* ends the sender's poll for credit */
} weft_tag_ep_t;

/* This protocol is the table's first row, so that the fast path finds its state with no load. */
static inline weft_tag_worker_t *weft_tag_worker(weft_worker_t *worker)
{
    return (weft_tag_worker_t *)(void *)(worker + 1);
}

static inline weft_tag_ep_t *weft_tag_ep(weft_ep_t *ep)
{
    return (weft_tag_ep_t *)(void *)(ep + 1);
}

static inline weft_ep_t *weft_ep_of_tag(weft_tag_ep_t *tags)
{
    return (weft_ep_t *)(void *)tags - 1;
}

#endif
