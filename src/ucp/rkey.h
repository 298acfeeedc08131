/* Remote keys, and what every operation on remote memory does with one. */
#ifndef WEFT_UCP_RKEY_H
#define WEFT_UCP_RKEY_H

#include "ucp/request.h"

/* A packed key is this, in little-endian order, and then Weft's, unless the region is empty. */
typedef struct ucx_key_head {
    uint64_t address, length;
    uint64_t id; /* tells apart two maps of one range */
} ucx_key_head_t;

struct ucp_rkey {
    weft_rkey_t *weft; /* NULL for an empty region */
    ucp_ep_h ep;
    /* The caller, and each open operation: Open MPI destroys keys that queued ones still need. */
    uint32_t users;
    /* A put with fewer bytes is an inject: more than 0 once the region is known to be mapped. */
    uint32_t inject_limit;
    bool looked; /* for that mapping */
    ucx_key_head_t region;
};

/* The `done` of an operation on remote memory. */
void ucx_rma_done(weft_op_t *op, int status);

/* Has the next ucp_worker_fence() reach the endpoint. */
static inline void ucx_note_rma(ucp_ep_h ep)
{
    if (__builtin_expect(weft_list_empty(&ep->unfenced), 0))
        weft_list_append(&ep->worker->unfenced, &ep->unfenced);
}

/* ucx_return(), for an operation on remote memory. */
static inline ucs_status_ptr_t ucx_rma_return(ucp_ep_h ep, ucp_rkey_h rkey, ucx_request_t *request,
                                              const ucp_request_param_t *param, int status)
{
    ucx_note_rma(ep);
    if (status == WEFT_PENDING) {
        __atomic_add_fetch(&rkey->users, 1, __ATOMIC_RELAXED);
        request->rkey = rkey;
    }
    return ucx_return(ep->worker, request, param, UCX_SEND, status);
}

#endif
