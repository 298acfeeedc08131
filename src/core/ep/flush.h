/* What flushes share with fences and closes. */
#ifndef WEFT_CORE_FLUSH_H
#define WEFT_CORE_FLUSH_H

#include "core/ep/ep.h"

/* weft_ep_flush(), from inside the gate. */
int weft_flush_start(weft_ep_t *ep, weft_op_t *op);

/* Sends a SYNC, for whose reply the caller then waits: 0 or -EAGAIN. */
int weft_ep_sync(weft_ep_t *ep);

#endif
