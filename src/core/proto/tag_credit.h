/* The credit that bounds the memory of tagged messages that come before their receives. */
#ifndef WEFT_CORE_TAG_CREDIT_H
#define WEFT_CORE_TAG_CREDIT_H

#include "core/proto/tag.h"

/* Widens and refills the peer's window of bytes, or notes that it waits for memory. */
void weft_tag_grant(weft_ep_t *ep);

/* Serves the peers that wait for memory, as far as there is some. */
void weft_tag_feed_starved(weft_worker_t *worker);

/* Lets the peer send more RTSs if it is due for that, or holds it back, or refuses it. */
void weft_tag_grant_rts(weft_ep_t *ep);

/* A receive or a probe has found nothing, so it may need a message that is being held back. */
void weft_tag_demand(weft_worker_t *worker, weft_ep_t *from);

/* Says whether one more message may wait, and ends its endpoint if not. */
bool weft_tag_admit(weft_ep_t *ep);

void weft_on_tag_credit(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
