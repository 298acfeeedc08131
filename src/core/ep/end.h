/* Ends an endpoint. Any code may; its task then completes its operations, and reports it. */
#ifndef WEFT_CORE_END_H
#define WEFT_CORE_END_H

#include "core/ep/ep.h"
#include "core/ep/op.h"

/* Does nothing to one that has ended. With `linger`, what was sent gets time to arrive. */
void weft_ep_end(weft_ep_t *ep, int status, const char *why, bool linger);

/* Ends it because the peer sent `what`. */
void weft_ep_violation(weft_ep_t *ep, const char *what);

/* Ends it because the peer has passed one of this side's limits, and tells the peer. */
void weft_ep_refuse(weft_ep_t *ep, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The last resort of an operation's `cancel`, with its results. */
int weft_ep_end_for_deadline(weft_ep_t *ep, weft_cancel_t how);

/* Sets weft_last_error() to the cause of its end, and returns the status. */
int weft_ep_error(const weft_ep_t *ep);

void weft_on_fault(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
