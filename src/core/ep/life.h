/* An endpoint's life: its making, the news from its links, and its freeing. */
#ifndef WEFT_CORE_LIFE_H
#define WEFT_CORE_LIFE_H

#include "core/ep/ep.h"

extern const weft_tl_upcalls_t weft_upcalls;

/* The row of the endpoint layer's own segments. */
extern weft_protocol_t weft_ep_protocol;

/* NULL if out of memory. */
weft_ep_t *weft_ep_new(weft_worker_t *worker, weft_ep_state_t state);

/* Makes one that is not yet open serve another. The application never hears of it. */
void weft_ep_make_side(weft_ep_t *ep, weft_ep_t *parent);

/* For one that has never had a link. Any other is freed by its task, once it has ended. */
void weft_ep_free(weft_ep_t *ep);

#endif
