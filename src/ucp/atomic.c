/* Atomics on remote memory. */
#include <errno.h>

#include "ucp/rkey.h"

static inline int load(ucp_ep_h ep, const void *word, uint32_t width, uint64_t *value)
{
    uint32_t narrow;
    int status;

    if (width == 8)
        return ucx_copy(ep->worker->context, value, word, 8);
    status = ucx_copy(ep->worker->context, &narrow, word, 4);
    *value = narrow;
    return status;
}

/*
 * To learn that its puts and gets are done, Open MPI adds 0 to eight bytes near them. Those may be
 * misaligned, or reach past a short window. Reading the bytes that exist does the same.
 */
static int read_instead(ucp_ep_h ep, char *reply, uint32_t width, uint64_t address, ucp_rkey_h rkey,
                        int refusal, weft_op_t *op)
{
    uint64_t start = rkey->region.address, end = start + rkey->region.length;

    start = start > address ? start : address;
    end = end < address + width ? end : address + width;
    if (start >= end || ucx_copy(ep->worker->context, reply, &(uint64_t){0}, width))
        return refusal;
    return weft_get(ep->weft, reply + (start - address), end - start, start, rkey->weft, 0, op);
}

static int fetch(ucp_ep_h ep, weft_atomic_t *atomic, void *reply, uint64_t address, ucp_rkey_h rkey,
                 weft_op_t *op)
{
    int status;

    /* UCP has the value to store in the reply's buffer. */
    if (atomic->op == WEFT_ATOMIC_CAS) {
        atomic->compare = atomic->value;
        status = load(ep, reply, atomic->width, &atomic->value);
        if (status)
            return status;
    }
    status = weft_atomic_fetch(ep->weft, atomic, reply, address, rkey->weft, 0, op);
    if ((status == -ERANGE || status == -EINVAL) && atomic->op == WEFT_ATOMIC_ADD && !atomic->value)
        return read_instead(ep, reply, atomic->width, address, rkey, status, op);
    return status;
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t code, const void *operand,
                                   size_t count, uint64_t address, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param)
{
    static const weft_atomic_op_t ops[] = {
        [UCP_ATOMIC_OP_ADD] = WEFT_ATOMIC_ADD,   [UCP_ATOMIC_OP_SWAP] = WEFT_ATOMIC_SWAP,
        [UCP_ATOMIC_OP_CSWAP] = WEFT_ATOMIC_CAS, [UCP_ATOMIC_OP_AND] = WEFT_ATOMIC_AND,
        [UCP_ATOMIC_OP_OR] = WEFT_ATOMIC_OR,     [UCP_ATOMIC_OP_XOR] = WEFT_ATOMIC_XOR,
    };
    static const ucp_request_param_t unreported;
    bool replies = param->op_attr_mask & UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    ucp_datatype_t datatype = ucx_datatype(param);
    weft_atomic_t atomic = {.width = (uint32_t)ucx_length(datatype, 1)};
    ucx_request_t *request;
    ucs_status_ptr_t result;
    int status;

    if ((datatype != ucp_dt_make_contig(8) && datatype != ucp_dt_make_contig(4)) || count != 1 ||
        code > UCP_ATOMIC_OP_XOR || (code == UCP_ATOMIC_OP_CSWAP && !replies))
        return UCS_STATUS_PTR(ucx_refuse(UCS_ERR_INVALID_PARAM,
                                         "an atomic is a known operation on one word of 4 or 8 "
                                         "bytes, and a compare-and-swap has a reply buffer"));
    atomic.op = ops[code];
    status = load(ep, operand, atomic.width, &atomic.value);
    if (status)
        return UCS_STATUS_PTR(ucx_failure(status));
    /* One without a reply needs no buffer any more, so for the caller it is done. */
    if (!replies && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL))
        param = &unreported;
    request = ucx_begin(ep->worker, param, ucx_rma_done);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (replies)
        status = fetch(ep, &atomic, param->reply_buffer, address, rkey, &request->op);
    else
        status = weft_atomic(ep->weft, &atomic, address, rkey->weft, 0, &request->op);
    result = ucx_rma_return(ep, rkey, request, param, status);
    if (param != &unreported || status != WEFT_PENDING)
        return result;
    ucp_request_free(result);
    return NULL;
}
