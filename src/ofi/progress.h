/* The progress that reading a queue or a counter makes. */
#ifndef WEFT_OFI_PROGRESS_H
#define WEFT_OFI_PROGRESS_H

#include "ofi/peer.h"
#include "ofi/wait.h"

/* Makes progress on the domain's endpoints, and returns how much they have done. */
static inline int ofi_poll_workers(ofi_domain_t *domain)
{
    int count = 0;

    for (ofi_ep_t *ep = domain->eps; ep; ep = ep->next) {
        count += weft_progress(ep->worker);
        if (__builtin_expect(!weft_list_empty(&ep->retired), 0))
            ofi_peers_sweep(ep);
    }
    return count;
}

/* The same, for a call of the application's. Says whether it is time for ofi_yield(). */
static inline bool ofi_progress(ofi_domain_t *domain)
{
    int count = ofi_poll_workers(domain);

    __atomic_store_n(&domain->polled, true, __ATOMIC_RELAXED); /* a hint, which orders nothing */
    if (!count && ++domain->idle <= __atomic_load_n(&domain->spins, __ATOMIC_RELAXED))
        return false;
    domain->idle = 0;
    return !count;
}

#endif
