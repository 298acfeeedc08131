/*
 * Tagged messages: what a worker and an endpoint keep for them, and what their files share.
 *
 * An eager message carries its data, and costs its sender credit. Any other is an offer, whose
 * data moves once a receive has matched it. Offers have a credit of their own, which
 * runs out only while no receive could be waiting for a later one. Whoever waits for a match, as an
 * offer or a synchronous send does, has a ticket, which the receiver answers with TAG_DONE.
 */
#ifndef WEFT_CORE_TAG_H
#define WEFT_CORE_TAG_H

#include <endian.h>

#include <weft/transport.h>

#include "core/fetch_choice.h"
#include "core/match.h"

enum {
    /* Both sides compute credit from these three. */
    WEFT_TAG_FIRST_CREDIT = 64 << 10,
    WEFT_TAG_OFFER_WINDOW = 256,
    WEFT_TAG_OVERHEAD = 256, /* an eager message costs this much more than its length */

    WEFT_TAG_MAX_EAGER = 256 << 10, /* beyond it, an offer's round trip costs next to nothing */
    WEFT_TAG_HEAD = 32,             /* of TAG_FIRST and TAG_OFFER */
    WEFT_TAG_SPARE = 64,            /* messages with up to so many bytes are recycled */
    WEFT_TAG_REFUSED = 1,           /* in TAG_DONE: the receiver is closing its endpoint */
};

/* In the ticket of an offer: it would have been eager, had there been credit. */
#define WEFT_TAG_STARVED (UINT64_C(1) << 63)

/* In the length of TAG_ASK: the receiver cannot read the sender's buffers. */
#define WEFT_TAG_DECLINED (UINT64_C(1) << 63)

typedef struct weft_tag_recv weft_tag_recv_t;

typedef struct weft_worker_tags {
    weft_posted_queue_t posted;
    weft_arrival_queue_t arrivals;
    weft_list_t claimed;
    weft_list_t spares;
    size_t spare_count;

    uint64_t limit; /* of `held` plus `lent` */
    uint64_t held;  /* the cost of the eager messages that wait */
    uint64_t lent;  /* by how much the peers' windows have grown */
    weft_list_t starved;

    uint64_t offers, max_offers; /* that wait */
    weft_list_t held_back;       /* peers that get no credit for offers */

    weft_hash_t tickets;
    uint64_t last_ticket;
    weft_list_t cancelled; /* receives whose callbacks are due */
    weft_task_t task;
} weft_worker_tags_t;

typedef struct weft_ep_tags {
    int64_t credit; /* what it may still send */
    int64_t left;   /* what the peer may, less half of `window`: below 0 it is due for more */
    int64_t window;
    weft_list_t starved_node;
    uint64_t offer_credit; /* the offers that it may still send */
    uint32_t offers_left;  /* those that the peer may */
    uint32_t credits_queued;
    size_t offers; /* of the peer, which wait here */
    weft_list_t held_back_node;

    /* The eager message that is arriving in fragments. With neither place, it is dropped. */
    uint64_t to_come;
    weft_tag_recv_t *into_recv;
    weft_msg_t *into_msg;

    weft_list_t tickets;                /* sends that await TAG_DONE */
    weft_list_t streams;                /* receives that await TAG_DATA, in order */
    size_t pulls;                       /* receives that read the peer's buffer */
    weft_list_t messages;               /* those of the worker that name it as their source */
    void (*resume)(weft_op_t *op, int); /* of an orderly close that waits for all of these */
    bool ended;
    bool polled_for_credit; /* since it last got some */
    weft_task_t retry;      /* ends that poll */
    weft_fetch_choice_t choice;
} weft_ep_tags_t;

static inline uint64_t weft_load64(const void *data, size_t index)
{
    uint64_t word;

    memcpy(&word, (const uint8_t *)data + 8 * index, 8);
    return le64toh(word);
}

/* ---- tag_life.c: what the rest of the core calls ---- */

void weft_tags_init(weft_worker_t *worker);

/* Cancels the receives that wait, for a worker that is being destroyed. */
void weft_tags_cancel(weft_worker_t *worker);
void weft_tags_free(weft_worker_t *worker);

void weft_tags_ep_init(weft_ep_t *ep);

/* Takes the endpoint's name off its messages, and refuses those whose sender still waits. */
void weft_tags_ep_disown(weft_ep_t *ep);

/* Says whether an orderly close must wait. If so, `resume` is later called with ep->closer. */
bool weft_tags_ep_hold(weft_ep_t *ep, void (*resume)(weft_op_t *op, int status));

/* Resumes that close, if it waits for nothing more. */
void weft_tags_ep_settle(weft_ep_t *ep);

/* Completes the sends and receives of an endpoint that has ended and has no links. */
void weft_tags_ep_fail(weft_ep_t *ep);

/* ---- tag_credit.c ---- */

/* Sends two words ahead of the send queue. If it cannot, it ends the endpoint. */
void weft_tag_control(weft_ep_t *ep, uint32_t id, uint64_t first, uint64_t second);

/* Widens and refills the peer's window, or notes that it waits for memory. */
void weft_tag_grant(weft_ep_t *ep);

/* Serves the peers that wait for memory, as far as there is some. */
void weft_tag_feed_starved(weft_worker_t *worker);

/* Gives the peer credit for more offers if it is due for that, or holds it back, or refuses it. */
void weft_tag_grant_offers(weft_ep_t *ep);

/* A receive or a probe has found nothing, so it may need an offer that is being held back. */
void weft_tag_demand_offers(weft_worker_t *worker, weft_ep_t *from);

/* Says whether one more message may wait, and ends its endpoint if not. */
bool weft_tag_admit(weft_ep_t *ep);

/* ---- tag_send.c ---- */

void weft_tag_fail_tickets(weft_ep_t *ep);

#endif
