/*
 * A domain's deputy: the thread that gives it FI_PROGRESS_AUTO.
 *
 * Weft's own background thread moves messages, but runs none of the provider's code. Some work
 * needs that code: the exchange of keys, the later steps of a write, multi-receive buffers, and
 * callers at a port. So a domain gets a deputy, and with it a lock, once an endpoint may have any.
 */
#ifndef WEFT_OFI_DEPUTY_H
#define WEFT_OFI_DEPUTY_H

#include "ofi/ofi.h"

/* Starts the domain's deputy, if the endpoint needs one. Call it without the lock. */
int ofi_deputy_start(const ofi_ep_t *ep);

void ofi_deputy_stop(ofi_domain_t *domain);

#endif
