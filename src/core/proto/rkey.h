/* A peer's key, unpacked for one endpoint, and the checks that put, get and the atomics share. */
#ifndef WEFT_CORE_RKEY_H
#define WEFT_CORE_RKEY_H

#include "core/ep/lane.h"
#include "core/mem/region.h"

typedef enum weft_way {
    WEFT_WAY_UNKNOWN, /* it is found on first use, when the endpoint has its lanes */
    WEFT_WAY_DIRECT,
    WEFT_WAY_MESSAGES,
} weft_way_t;

struct weft_rkey {
    uint64_t ep_serial;
    weft_tl_remote_t remote;
    weft_way_t way;
    uint32_t card_widths;
    uint32_t moves; /* of the lane, when its way was found */
    uint64_t id, atomic_memory;
    bool dmabuf, on_gpu;
    const uint8_t *handle; /* of a region on a GPU, after the entries; or NULL */
    weft_detach_t detach;
    size_t entry_count;
    weft_key_entry_t entries[];
};

/* Makes one that has only the first `count` of a key's entries. */
int weft_rkey_make(weft_ep_t *ep, const weft_key_t *key, size_t count, weft_rkey_t **rkey);

/* The other way round. */
void weft_rkey_describe(const weft_rkey_t *rkey, weft_key_t *key);

/* Finds the key's way on its endpoint, which is open; or -EAGAIN while its lane moves. */
int weft_rkey_resolve(weft_rkey_t *rkey, weft_ep_t *ep);

static inline bool weft_rkey_allows(const weft_rkey_t *rkey, const weft_ep_t *ep, uint64_t address,
                                    size_t length, uint32_t right, uint32_t flags)
{
    return rkey && rkey->ep_serial == ep->serial && rkey->remote.access & right &&
           flags <= WEFT_MORE &&
           weft_within(rkey->remote.address, rkey->remote.length, address, length);
}

/* Says why not, for an operation that it does not allow. */
int weft_rkey_refuse(const weft_rkey_t *rkey, const weft_ep_t *ep, uint64_t address, size_t length,
                     uint32_t right, uint32_t flags);

/* Where a mapped region has `address`; NULL if it is not mapped, or has been released. */
static inline uint8_t *weft_rkey_mapped(const weft_rkey_t *rkey, uint64_t address)
{
    const weft_tl_remote_t *remote = &rkey->remote;

    if (!remote->mapped || __atomic_load_n(remote->live, __ATOMIC_ACQUIRE) != remote->life)
        return NULL;
    return remote->mapped + (address - remote->address);
}

/* Enters the gate, and finds the place of a short operation through a mapping; or NULL. */
static inline uint8_t *weft_rkey_mapped_now(weft_ep_t *ep, size_t length, uint64_t address,
                                            const weft_rkey_t *rkey, uint32_t right, uint32_t flags)
{
    return weft_gate_try(&ep->worker->gate) && length < ep->inject_limit &&
                   weft_rkey_allows(rkey, ep, address, length, right, flags)
               ? weft_rkey_mapped(rkey, address)
               : NULL;
}

/* The error for a region that has been released. */
int weft_rkey_released(void);

#endif
