/* Makes UCP's endpoints for Weft's, also for those that only the peer has asked for yet. */
#ifndef WEFT_UCP_PEER_H
#define WEFT_UCP_PEER_H

#include "ucp/objects.h"

/* An endpoint that has no Weft endpoint yet; or NULL. */
ucp_ep_h ucx_ep_new(ucp_worker_h worker);

/* Frees one whose stream is empty. */
void ucx_ep_free(ucp_ep_h ep);

/* The endpoint on which a message came, which this makes if there is none; NULL without memory. */
ucp_ep_h ucx_ep_of(ucp_worker_h worker, weft_ep_t *from);

/* Takes the oldest endpoint that ucx_ep_of() has made for that worker; or returns NULL. */
ucp_ep_h ucx_ep_claim(ucp_worker_h worker, uint64_t peer);

#endif
