/* What flushes share with fences. */
#ifndef WEFT_CORE_FLUSH_H
#define WEFT_CORE_FLUSH_H

#include "core/ep/ep.h"

/* Sends a SYNC, for whose reply the caller then waits: 0 or -EAGAIN. */
int weft_ep_sync(weft_ep_t *ep);

#endif
