/* The progress that reading a queue or a counter makes. */
#ifndef WEFT_OFI_PROGRESS_H
#define WEFT_OFI_PROGRESS_H

#include "ofi/peer.h"
#include "ofi/wait.h"

/* Makes progress on the domain's endpoints. Says whether it is time for ofi_yield(). */
static inline bool ofi_progress(ofi_domain_t *domain)
{
    int count = 0;

    for (ofi_ep_t *ep = domain->eps; ep; ep = ep->next) {
        count += weft_progress(ep->worker);
        if (__builtin_expect(!weft_list_empty(&ep->retired), 0))
            ofi_peers_sweep(ep);
    }
    if (!count && ++domain->idle <= __atomic_load_n(&domain->spins, __ATOMIC_RELAXED))
        return false;
    domain->idle = 0;
    return !count;
}

#endif
