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

/* In its task: ends a local close, after which the endpoint goes on as an implicit one. */
void weft_ep_finish_leaving(weft_ep_t *ep);

/* Runs the callback of a close, unless `op` is NULL. */
void weft_close_report(weft_op_t *op, int status);

void weft_on_leave(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_bye(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
