/* Closing an endpoint. */
#ifndef WEFT_CORE_CLOSE_H
#define WEFT_CORE_CLOSE_H

#include "core/ep/ep.h"

/* WEFT_CLOSE_FORCE; it also hurries an orderly close. */
void weft_ep_abort(weft_ep_t *ep);

/* Lets an orderly close go on, if it has waited for a protocol that is no longer busy. */
void weft_ep_resume_close(weft_ep_t *ep);

static inline void weft_ep_settle(weft_ep_t *ep)
{
    if (ep->closer.waits)
        weft_ep_resume_close(ep);
}

void weft_on_bye(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
