/* Keeps an endpoint's ledger: what was sent, and how much of it is known to have arrived. */
#ifndef WEFT_CORE_LEDGER_H
#define WEFT_CORE_LEDGER_H

#include "core/ep/bond.h"

/* The segments up to the last that carried the application's data. */
static inline uint64_t weft_ep_data_end(const weft_ep_t *ep)
{
    uint64_t sent = weft_lane_sent(&ep->lane);

    /* Data segments are not counted apart, so that the fast path has nothing to do for this. */
    return !ep->lane.link || sent == ep->ledger.control_end ? ep->ledger.data_end : sent;
}

static inline int weft_ep_note_control(weft_ep_t *ep, uint64_t data_end, int status)
{
    if (status == 0) {
        ep->ledger.data_end = data_end;
        ep->ledger.control_end = weft_lane_sent(&ep->lane);
        weft_bond_watch(ep);
    }
    return status;
}

/* Sends a segment whose loss would lose nothing of the application's: 0 or -EAGAIN. */
static inline int weft_ep_send_control(weft_ep_t *ep, uint32_t id, const void *data, size_t length)
{
    uint64_t data_end = weft_ep_data_end(ep);

    return weft_ep_note_control(ep, data_end, weft_lane_send(&ep->lane, id, data, length, 0));
}

/* The same from pieces. */
static inline int weft_ep_sendv_control(weft_ep_t *ep, uint32_t id, const struct iovec *iov,
                                        size_t count, size_t length)
{
    uint64_t data_end = weft_ep_data_end(ep);

    return weft_ep_note_control(ep, data_end,
                                weft_lane_sendv(&ep->lane, id, iov, count, length, 0));
}

/* Notes a put, get or atomic that the transport has taken, for flush and fence. */
static inline void weft_ep_note_rma(weft_ep_t *ep)
{
    /* A transport that needs no fence has finished with it. */
    if (ep->lane.ops->fence) {
        ep->ledger.rma_posted++;
        ep->ledger.rma_end = weft_lane_sent(&ep->lane);
    }
}

/* Says whether puts or gets are under way that neither the lane's flush nor a SYNC waits for. */
static inline bool weft_ep_has_rma_aside(const weft_ep_t *ep)
{
    return ep->queues.on_gpu || (ep->bond && ep->bond->striped_rma);
}

/* Says whether all that the application gave to an ended endpoint is known to have arrived. */
static inline bool weft_ep_all_arrived(const weft_ep_t *ep)
{
    const weft_ledger_t *ledger = &ep->ledger;

    return !ledger->lost && ledger->data_end <= ledger->confirmed &&
           (ledger->rma_flushed == ledger->rma_posted || ledger->rma_end < ledger->confirmed);
}

#endif
