/* What put, get and the atomics share. */
#ifndef WEFT_CORE_RMA_H
#define WEFT_CORE_RMA_H

#include <errno.h>

#include "core/request.h"
#include "core/rkey.h"

/* The lengths of the fields of PUT, GET and ATOMIC. */
enum { WEFT_PUT_HEAD = 16, WEFT_GET_HEAD = 24, WEFT_ATOMIC_HEAD = 35 };

/* Says why an operation is refused, for one that weft_rma_allowed() does not allow. */
int weft_rma_refuse(const weft_ep_t *ep, const weft_rkey_t *rkey, uint64_t address, size_t length,
                    uint32_t right, uint32_t flags);

static inline bool weft_rma_allowed(const weft_ep_t *ep, const weft_rkey_t *rkey, uint64_t address,
                                    size_t length, uint32_t right, uint32_t flags)
{
    return rkey && rkey->ep_serial == ep->serial && rkey->remote.access & right &&
           flags <= WEFT_MORE &&
           weft_within(rkey->remote.address, rkey->remote.length, address, length);
}

/* Where a mapped region has `address`; NULL if it is not mapped, or has been released. */
static inline uint8_t *weft_rma_mapped(const weft_rkey_t *rkey, uint64_t address)
{
    const weft_tl_remote_t *remote = &rkey->remote;

    if (!remote->mapped || __atomic_load_n(remote->live, __ATOMIC_ACQUIRE) != remote->life)
        return NULL;
    return remote->mapped + (address - remote->address);
}

static inline int weft_rma_released(void)
{
    return weft_fail(-ENOKEY, "the remote key's region has been released");
}

/* Notes an operation that the transport has taken, for flush and fence. */
static inline void weft_rma_count(weft_ep_t *ep)
{
    /* A transport that needs no fence has finished with it. */
    if (ep->link->iface->ops->fence) {
        ep->ledger.rma_posted++;
        ep->ledger.rma_end = ep->link->sent;
    }
}

/* Sets up a request on `length` local bytes at `data`. */
weft_request_t *weft_rma_request(weft_op_t *op, weft_ep_t *ep, const weft_request_kind_t *kind,
                                 const void *data, size_t length, uint64_t address,
                                 weft_rkey_t *rkey, uint32_t flags);

/* The local address of what a request has left. */
static inline uint8_t *weft_rma_local(const weft_request_t *request)
{
    return (uint8_t *)((uintptr_t)request->buffer.iov_base + request->cursor.offset);
}

void weft_rma_advance(weft_request_t *request, size_t length);

/* Hands the next `length` bytes to the transport, from registered memory, and advances. */
int weft_rma_post_keyed(weft_request_t *request, bool put, void *local, size_t length,
                        uint32_t lkey);

/* Moves what is left of a request by the transport's own put or get. */
int weft_rma_direct(weft_request_t *request, bool put);

/* Puts the start of `data` by whatever way the key has. It sets `*length` to what it took. */
int weft_rma_put_some(weft_ep_t *ep, const void *data, size_t *length, uint64_t address,
                      weft_rkey_t *rkey, uint32_t flags);

/* Sends the GET for what is left of a request: WEFT_PENDING or -EAGAIN. */
int weft_rma_ask(weft_request_t *request);

bool weft_atomic_valid(const weft_atomic_t *atomic);

/* What an atomic makes of a word. */
uint64_t weft_atomic_result(const weft_atomic_t *atomic, uint64_t old);

/* Does an atomic with the processor, and returns the old value. */
uint64_t weft_atomic_apply(void *word, const weft_atomic_t *atomic);

/* Does a peer's atomic through this worker's own card, and replies in turn. */
void weft_atomic_on_card(weft_ep_t *ep, uint64_t id, uint64_t address, const weft_atomic_t *atomic);

#endif
