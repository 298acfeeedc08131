/* Both of UCP's kinds of active message, on Weft's. */
#ifndef WEFT_UCP_AM_H
#define WEFT_UCP_AM_H

#include "ucp/objects.h"

/* Each message's header starts with a word of the library's. */
enum { UCX_AM_PREFIX = 8, UCX_MAX_HEADER = WEFT_MAX_HEADER - UCX_AM_PREFIX };

int ucx_ams_start(ucp_worker_h worker);

/* Frees the handlers, and the messages that the caller still has. Weft's worker is gone. */
void ucx_ams_end(ucp_worker_h worker);

#endif
