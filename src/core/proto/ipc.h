/*
 * Copies from one GPU's memory to another's on the same host, through the owner's handle.
 *
 * No check could stop a copy that a GPU has been given. So a process writes only its own memory,
 * and reads its peer's. It trusts what it has read only if the owner still lends it afterwards.
 *
 * A share is: a handle (gpu_cache.h), the address (8) and length (8) of what is lent, and the
 * transport's key (24) by which a peer sees that it still is.
 */
#ifndef WEFT_CORE_IPC_H
#define WEFT_CORE_IPC_H

#include "core/ep/request.h"
#include "core/mem/gpu_cache.h"

enum { WEFT_SHARE = WEFT_PACKED_HANDLE + 16 + WEFT_TL_KEY };

/* What a peer lends, as a GPU of this process reaches it. */
typedef struct weft_view {
    weft_import_t import;
    weft_tl_remote_t remote;
    uint32_t moves; /* of the lane, to whose link `remote.live` belongs */
} weft_view_t;

/* Says whether the peer of an open endpoint is known to be on this host. */
static inline bool weft_ipc_suits(const weft_ep_t *ep)
{
    return !(ep->lane.device->caps & WEFT_CAP_HOSTS);
}

/* Lends a request's buffer for as long as it has its `reg`, if that can be done. It counts the
 * buffer's pieces, the empty ones too. */
bool weft_share_buffer(weft_request_t *request, uint8_t share[WEFT_SHARE], size_t *count);

/* The share of a peer's region. */
void weft_share_region(const uint8_t *handle, const weft_tl_remote_t *region,
                       const uint8_t key[WEFT_TL_KEY], uint8_t share[WEFT_SHARE]);

/* Says whether it can be reached. The bytes may come from anywhere. */
bool weft_view_open(weft_view_t *view, weft_ep_t *ep, weft_gpu_t *gpu,
                    const uint8_t share[WEFT_SHARE]);

static inline void weft_view_close(weft_view_t *view)
{
    weft_import_end(&view->import);
}

static inline bool weft_view_has(const weft_view_t *view, uint64_t address, uint64_t length)
{
    uint64_t offset = address - view->remote.address;

    return offset <= view->remote.length && length <= view->remote.length - offset;
}

/*
 * Like a step: fills the request's buffer from ranges that the view has, each `base` further on,
 * and holds a part of it meanwhile. It takes the view.
 */
int weft_view_pull(weft_view_t *view, weft_request_t *request, uint64_t base,
                   const weft_range_t *ranges);

#endif
