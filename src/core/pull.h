/*
 * The heart of a rendezvous: a sender offers its buffer, and the receiver reads it in place.
 * An offer is the buffer's address (8) and the transport's key (24), for the sender to pass on.
 */
#ifndef WEFT_CORE_PULL_H
#define WEFT_CORE_PULL_H

#include "core/pin.h"
#include "core/request.h"

enum { WEFT_OFFER = 8 + WEFT_TL_KEY };

/* The shortest message that is worth a rendezvous (WEFT_RNDV_MIN), or SIZE_MAX. */
size_t weft_offer_min(const weft_ep_t *ep);

/* Says whether a tagged receive may stream instead: see fetch_choice.h. */
static inline bool weft_fetch_is_chosen(const weft_ep_t *ep)
{
    return !(ep->device->caps & WEFT_CAP_HOSTS) && ep->worker->rndv_min == WEFT_AUTO;
}

static inline bool weft_offer_worthwhile(const weft_ep_t *ep, size_t length)
{
    return length >= weft_offer_min(ep);
}

/*
 * Lets the peer of an open endpoint read a buffer, until the pin is given to weft_unpin(). NULL if
 * it cannot, or if ep->offers_declined is set, which the sender does once a peer could not read.
 */
weft_pin_t *weft_offer(weft_ep_t *ep, const void *data, size_t length, uint8_t offer[WEFT_OFFER]);

/*
 * Reads `length` bytes of a buffer that the peer has offered. It passes the send queue, and has the
 * results of a public call. -EOPNOTSUPP, at once or in the callback, means that the sender must
 * send the data instead.
 */
int weft_pull(weft_ep_t *ep, const uint8_t offer[WEFT_OFFER], void *data, size_t length,
              weft_op_t *op);

#endif
