/* Both of UCP's kinds of active message, on Weft's. */
#ifndef WEFT_UCP_AM_H
#define WEFT_UCP_AM_H

#include "ucp/objects.h"

/* Each message's header starts with a word of the library's. */
enum { UCX_AM_PREFIX = 8, UCX_MAX_HEADER = WEFT_MAX_HEADER - UCX_AM_PREFIX };

int ucx_ams_start(ucp_worker_h worker);

/* Delivers the oldest message that has been postponed, and says whether there was one. */
bool ucx_am_catch_up(ucp_worker_h worker);

static inline bool ucx_is_paced(ucp_worker_h worker)
{
    return __builtin_expect(__atomic_load_n(&worker->paced, __ATOMIC_RELAXED), 0);
}

/* Frees the handlers, and the messages that the caller still has. Weft's worker is gone. */
void ucx_ams_end(ucp_worker_h worker);

#endif
