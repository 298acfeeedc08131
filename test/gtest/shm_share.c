/* The steps of shm_share.h, in C as the transport's header is. */
#include "shm_share.h"

#include "core/ep.h"
#include "shm/shm.h"

static uint32_t *state(weft_ep_t *ep)
{
    return &weft_shm_link(ep->link)->in->share.state;
}

bool share_take(weft_ep_t *ep)
{
    uint32_t asked = WEFT_SHM_ASKED;

    return __atomic_compare_exchange_n(state(ep), &asked, WEFT_SHM_TAKEN, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

void share_refuse(weft_ep_t *ep)
{
    __atomic_store_n(state(ep), WEFT_SHM_REFUSED, __ATOMIC_SEQ_CST);
    __atomic_fetch_or(&weft_shm_iface(ep->link->iface)->bell->word,
                      UINT64_C(1) << weft_shm_link(ep->link)->bit, __ATOMIC_SEQ_CST);
}

bool share_was_copied(weft_ep_t *ep)
{
    return __atomic_load_n(state(ep), __ATOMIC_SEQ_CST) == WEFT_SHM_COPIED;
}
