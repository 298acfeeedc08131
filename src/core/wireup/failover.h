/* Gives endpoints their bonds, and decides when a lane moves, and to which path. */
#ifndef WEFT_CORE_FAILOVER_H
#define WEFT_CORE_FAILOVER_H

#include "core/ep/ep.h"

/* For an endpoint that is connecting: a ticket for its lanes, or 0 if its link is all that it
 * needs. */
uint64_t weft_failover_offer(weft_ep_t *ep);

/* Gives one that is opening its bond, by the ticket in its wireup, if this worker allows lanes. */
void weft_failover_start(weft_ep_t *ep, bool leader);

/* The connector's `unfold`. */
bool weft_failover_unfold(weft_ep_t *ep);

#endif
