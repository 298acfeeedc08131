/* Streams of bytes, on Weft's active messages. */
#ifndef WEFT_UCP_STREAM_H
#define WEFT_UCP_STREAM_H

#include "ucp/objects.h"

int ucx_streams_start(ucp_worker_h worker);

/* Has ucp_stream_worker_poll() report the endpoint, if it has data and the caller knows it. */
void ucx_stream_announce(ucp_ep_h ep);

/* Completes the receives of an endpoint that has ended, with its status. */
void ucx_stream_fail(ucp_ep_h ep);

/* Frees the data that has not been received. */
void ucx_stream_drop(ucp_ep_h ep);

#endif
