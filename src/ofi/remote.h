/*
 * Remote memory: what the files for regions, keys, reads and writes, and atomics share.
 *
 * libfabric's key is 64 bits, and Weft's packed key is longer. So the first is a number that a
 * domain never gives twice, and a peer asks its owner for the second on first use, and keeps it.
 */
#ifndef WEFT_OFI_REMOTE_H
#define WEFT_OFI_REMOTE_H

#include <endian.h>

#include "ofi/peer.h"

enum {
    OFI_QUESTIONS = 64,  /* keys that are asked of a peer at a time, which bounds its answers */
    OFI_MAX_QUIET = 256, /* injected writes and atomics wait for room from so many on */
};

static inline uint64_t ofi_word(const void *data, size_t index)
{
    return le64toh(((const uint64_t *)data)[index]);
}

/* ---- region.c ---- */

void ofi_on_key_ask(void *arg, weft_ep_t *from, const void *data, size_t length);

/* ---- key.c ---- */

/* Asks for the open keys. */
void ofi_keys_ask(ofi_ep_t *ep, ofi_peer_t *peer);

/* Runs the request's callback once it has its key, and the peer's earlier ones have theirs. */
void ofi_key_await(ofi_request_t *request);

void ofi_on_key(void *arg, weft_ep_t *from, const void *data, size_t length);
void ofi_keys_fail(ofi_peer_t *peer, int status);

/* ---- rma.c ---- */

/* Starts a read, a write or, if `atomic` is not NULL, that; its result then goes to the pieces. */
ssize_t ofi_rma(struct fid_ep *fid, const struct fi_msg_rma *msg, const weft_atomic_t *atomic,
                uint64_t what, uint64_t flags);

/* Takes a request through its steps, as far as they do not pend. It is their callback too. */
void ofi_rma_advance(weft_op_t *op, int status);

void ofi_on_written(void *arg, weft_ep_t *from, const void *data, size_t length);

/* A provider's flag: not even a queue that takes every completion gets this one. */
#define OFI_SILENT (UINT64_C(1) << 60)

/* ---- atomic.c ---- */

int ofi_query_atomic(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
                     struct fi_atomic_attr *attr, uint64_t flags);

#endif
