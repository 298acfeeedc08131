/*
 * A bond: what lets an endpoint outlive its link. docs/lanes.md has the whole picture.
 *
 * The lane's segments are numbered across its links. The journal keeps those that the peer is not
 * known to have, and a flight stands for each operation that a card has yet to finish. move.h gives
 * the lane another link, and wireup/failover.c decides when and which.
 *
 * A bond that has nothing to keep is *folded*: it is freed, and made again when it wakes. If there
 * is no memory for that, segments go without their copies, which matters only if the link fails.
 */
#ifndef WEFT_CORE_BOND_H
#define WEFT_CORE_BOND_H

#include "core/ep/lane.h"

enum { WEFT_TICK = 200000000 }; /* nanoseconds between two looks at the bonds that wait */

/* In their order, which a move may start again from the second at any time. */
typedef enum weft_bond_state {
    WEFT_BOND_STEADY,
    WEFT_BOND_PAUSED,    /* it sends nothing new, and its link may yet go on */
    WEFT_BOND_HALTING,   /* the link still delivers, and may touch buffers */
    WEFT_BOND_DARK,      /* there is none */
    WEFT_BOND_REPAIRING, /* there is a new one, and the old one's flights are being repeated */
    WEFT_BOND_RESENDING,
} weft_bond_state_t;

typedef struct weft_journal {
    struct weft_entry *entries; /* a ring, by the segments' numbers; or NULL */
    uint64_t mask;
    uint64_t limit; /* a short segment below this number needs no more than its entry */
    int (*send)(weft_tl_link_t *link, uint32_t id, const void *data, size_t length, uint32_t flags);
    uint64_t first, end; /* while it is `keeping`, it ends with what the lane has sent */
    bool keeping;
    uint64_t asked; /* the segments before the last ASK */
    size_t bytes, unasked_bytes;
    const void *reserved;
} weft_journal_t;

typedef struct weft_bond {
    weft_journal_t journal;
    weft_ep_t *ep;
    weft_bond_state_t state;
    weft_list_t watch_node;
    weft_task_t task; /* it has news for whoever decides on moves */

    uint64_t signs; /* with the segments received, it rises as long as the link works */
    uint32_t asks;  /* that await their ACKs */
    bool owes_ask;

    weft_list_t flights;
    weft_list_t flushes; /* flights of an old link, which wait for an ACK instead */
    uint64_t atomics;    /* that this link has taken */
    uint32_t unanswered; /* flights since the last that will have a completion */
    uint32_t fences;     /* among the flights */
    uint32_t relays;     /* atomics of the peer's that a card of this side has yet to do */
    uint32_t stripes, striped_rma; /* transfers on the bulk lanes; and the puts and gets of those */

    uint64_t resent; /* whole segments */
    uint32_t resent_bytes, part_bytes;
    uint8_t *parts; /* of a segment that is arriving in PARTs, or NULL */

    int lost; /* why the link has failed, or 0 */
    char *why;
} weft_bond_t;

/* Such an endpoint's next operation takes the slow path, which has the bond watched again. */
static inline bool weft_bond_is_asleep(const weft_ep_t *ep)
{
    return ep->bond ? weft_list_empty(&ep->bond->watch_node) : ep->bonded;
}

void weft_bond_wake(weft_ep_t *ep);

/* For whatever the peer will have to confirm. */
static inline void weft_bond_watch(weft_ep_t *ep)
{
    if (weft_bond_is_asleep(ep))
        weft_bond_wake(ep);
}

/* NULL if the endpoint has none; or if that is folded, and it has ended or there is no memory. */
static inline weft_bond_t *weft_bond_need(weft_ep_t *ep)
{
    if (!ep->bond)
        weft_bond_watch(ep);
    return ep->bond;
}

/* Nothing waits for the peer any more. */
void weft_bond_rest(weft_bond_t *bond);

/* Sends a segment that is not numbered, or not anew: 0 or -EAGAIN. The lane has a link. */
int weft_bond_send_aside(weft_ep_t *ep, uint32_t id, const struct iovec *iov, size_t count);

/* The numbered segments that have arrived, whether or not they have been handled. */
static inline uint64_t weft_bond_received(const weft_ep_t *ep)
{
    return weft_lane_received(&ep->lane) + ep->lane.kept;
}

/* Sends the ASK and the ACK that are owed, as far as there is a link with room. */
void weft_bond_pay(weft_ep_t *ep);

static inline void weft_bond_ask(weft_bond_t *bond)
{
    bond->owes_ask = true;
    weft_bond_pay(bond->ep);
}

#endif
