/* Put, get and the fence. */
#include <errno.h>

#include "ucp/rkey.h"

static __attribute__((noinline)) int move_any(ucp_ep_h ep, bool put, const void *data, size_t count,
                                              uint64_t address, ucp_rkey_h rkey,
                                              const ucp_request_param_t *param,
                                              ucx_request_t *request)
{
    weft_transfer_t transfer = {.size = sizeof(transfer)};
    const struct iovec *bytes = &transfer.buffer.bytes;
    int status = ucx_buffer_start(&transfer.buffer, &request->packer, data, count, param, !put);

    if (status || !ucx_buffer_length(&transfer.buffer))
        return status;
    if (!(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL))
        return (put ? weft_put_ex : weft_get_ex)(ep->weft, address, rkey->weft, &transfer,
                                                 &request->op);
    if (!put || transfer.buffer.kind != WEFT_BUFFER_BYTES || bytes->iov_len > WEFT_MAX_INJECT)
        return -EAGAIN;
    return weft_put_inject(ep->weft, bytes->iov_base, bytes->iov_len, address, rkey->weft, 0);
}

static inline __attribute__((always_inline)) ucs_status_ptr_t
move(ucp_ep_h ep, bool put, const void *data, size_t count, uint64_t address, ucp_rkey_h rkey,
     const ucp_request_param_t *param)
{
    ucp_datatype_t datatype = ucx_datatype(param);
    size_t length = ucx_length(datatype, count);
    ucx_request_t *request;
    int status;

    if (__builtin_expect(!count, 0))
        return NULL; /* it may have no key */
    request = ucx_begin(ep->worker, param, ucx_rma_done);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (__builtin_expect(!ucx_is_contiguous(datatype) ||
                             param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
                         0))
        status = move_any(ep, put, data, count, address, rkey, param, request);
    else if (put)
        status = weft_put(ep->weft, data, length, address, rkey->weft, 0, &request->op);
    else
        status = weft_get(ep->weft, (void *)data, length, address, rkey->weft, 0, &request->op);
    return ucx_rma_return(ep, rkey, request, param, status);
}

static __attribute__((noinline)) ucs_status_ptr_t put_any(ucp_ep_h ep, const void *data,
                                                          size_t count, uint64_t address,
                                                          ucp_rkey_h rkey,
                                                          const ucp_request_param_t *param)
{
    ucs_status_ptr_t result = move(ep, true, data, count, address, rkey, param);
    void *mapped;

    if (!result && count && !ep->worker->threaded && !rkey->looked) {
        rkey->looked = true;
        if (weft_rkey_pointer(ep->weft, rkey->weft, address, &mapped) == 0)
            rkey->inject_limit = WEFT_MAX_INJECT + 1;
    }
    return result;
}

/* A short put of bytes to a mapped region needs no request. */
static inline ucs_status_ptr_t put_short(ucp_ep_h ep, const void *data, size_t count,
                                         uint64_t address, ucp_rkey_h rkey,
                                         const ucp_request_param_t *param)
{
    const uint32_t needs_request = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;

    if (!count || count >= rkey->inject_limit || param->op_attr_mask & needs_request ||
        ucx_datatype(param) != ucp_dt_make_contig(1) ||
        weft_put_inject(ep->weft, data, count, address, rkey->weft, 0))
        return put_any(ep, data, count, address, rkey, param);
    ucx_note_rma(ep);
    return NULL;
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *data, size_t count, uint64_t address,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return put_short(ep, data, count, address, rkey, param);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *data, size_t count, uint64_t address,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return move(ep, false, data, count, address, rkey, param);
}

/* Open MPI and MPICH still use these two, which is why they are not with the other older forms. */
static const ucp_request_param_t plain;

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *data, size_t length, uint64_t address,
                         ucp_rkey_h rkey)
{
    ucs_status_ptr_t result = put_short(ep, data, length, address, rkey, &plain);

    return result ? ucx_detach(result) : UCS_OK;
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *data, size_t length, uint64_t address, ucp_rkey_h rkey)
{
    ucs_status_ptr_t result = move(ep, false, data, length, address, rkey, &plain);

    return result ? ucx_detach(result) : UCS_OK;
}

/* An endpoint that has ended has nothing left to order, and reports its own failure. */
ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    ucs_status_t result = UCS_OK;
    weft_list_t *node;

    ucx_lock(worker);
    while ((node = weft_list_pop(&worker->unfenced)))
        if (weft_ep_fence(weft_container_of(node, struct ucp_ep, unfenced)->weft) == -ENOMEM)
            result = ucx_failure(-ENOMEM);
    ucx_unlock(worker);
    return result;
}
