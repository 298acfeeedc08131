/* Tagged messages. Weft matches them, so this only passes the calls on. */
#include <errno.h>

#include "ucp/request.h"

/* What takes a call off the straight path. */
enum { UNUSUAL = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL | UCP_OP_ATTR_FLAG_NO_IMM_CMPL };

/* ---- Sending ---- */

static int inject(ucp_ep_h ep, ucp_tag_t tag, const weft_transfer_t *transfer)
{
    const struct iovec *bytes = &transfer->buffer.bytes;

    if (transfer->flags || transfer->buffer.kind != WEFT_BUFFER_BYTES ||
        bytes->iov_len > WEFT_MAX_INJECT)
        return -EAGAIN;
    return weft_tag_inject(ep->weft, tag, 0, bytes->iov_base, bytes->iov_len, 0);
}

static __attribute__((noinline)) ucs_status_ptr_t send_any(ucp_ep_h ep, const void *data,
                                                           size_t count, ucp_tag_t tag,
                                                           const ucp_request_param_t *param,
                                                           uint32_t flags)
{
    weft_transfer_t transfer = {sizeof(transfer), .flags = flags};
    ucx_request_t *request = ucx_begin(ep->worker, param, ucx_done);
    int status;

    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    status = ucx_buffer_start(&transfer.buffer, &request->packer, data, count, param, false);
    if (!status)
        status = param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL
                     ? inject(ep, tag, &transfer)
                     : weft_tag_send_ex(ep->weft, tag, &transfer, &request->op);
    return ucx_return(ep->worker, request, param, UCX_SEND, status);
}

static __attribute__((noinline)) ucs_status_ptr_t
not_sent(ucp_worker_h worker, const ucp_request_param_t *param, int status)
{
    ucx_request_t *request = ucx_peek(worker, param);

    request->packer = NULL;
    return ucx_return(worker, request, param, UCX_SEND, status);
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *data, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    ucp_datatype_t datatype = ucx_datatype(param);
    ucp_worker_h worker = ep->worker;
    ucx_request_t *request;
    int status;

    if (__builtin_expect(worker->threaded || param->op_attr_mask & UNUSUAL ||
                             !ucx_is_contiguous(datatype) || !(request = ucx_peek(worker, param)),
                         0))
        return send_any(ep, data, count, tag, param, 0);
    request->op.done = ucx_done;
    status = weft_tag_send(ep->weft, tag, 0, data, ucx_length(datatype, count), 0, &request->op);
    return __builtin_expect(status == 0, 1) ? NULL : not_sent(worker, param, status);
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *data, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param)
{
    return send_any(ep, data, count, tag, param, WEFT_SYNC);
}

/* ---- Receiving ---- */

/* Only a short message is sure to be here whole. */
static bool is_at_hand(ucp_worker_h worker, const weft_tag_filter_t *filter)
{
    weft_tag_info_t info;

    return weft_tag_probe(worker->weft, filter, &info, NULL) == 0 && info.length <= WEFT_MAX_INJECT;
}

static __attribute__((noinline)) int post_any(ucp_worker_h worker, ucx_request_t *request,
                                              void *data, size_t count,
                                              const weft_tag_filter_t *filter,
                                              const ucp_request_param_t *param)
{
    weft_transfer_t transfer = {sizeof(transfer), .info = &request->tag};
    int status;

    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL && !is_at_hand(worker, filter))
        return -EAGAIN;
    status = ucx_buffer_start(&transfer.buffer, &request->packer, data, count, param, true);
    return status ? status : weft_tag_recv_ex(worker->weft, filter, &transfer, &request->op);
}

/*
 * MPICH 5 ties a receive from any source to its twin in shared memory only after this call. If the
 * callback ran inside it, as on UCX, the program would wait for ever. A rank has 16 bits of the
 * tag.
 */
static bool is_mpich_wildcard(ucp_worker_h worker, ucp_tag_t mask)
{
    return worker->context->for_mpich && __builtin_popcountll(~mask) >= 16;
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *data, size_t count, ucp_tag_t tag,
                                  ucp_tag_t mask, const ucp_request_param_t *param)
{
    ucx_request_t *request = ucx_begin(worker, param, ucx_done);
    ucp_datatype_t datatype = ucx_datatype(param);
    weft_tag_filter_t filter = {NULL, tag, mask};
    int status;

    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (__builtin_expect(ucx_is_contiguous(datatype) &&
                             !(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL),
                         1))
        status = weft_tag_recv(worker->weft, &filter, data, ucx_length(datatype, count),
                               &request->tag, &request->op);
    else
        status = post_any(worker, request, data, count, &filter, param);
    if (status != WEFT_PENDING && is_mpich_wildcard(worker, mask))
        return ucx_return_late(worker, request, param, UCX_TAG_RECV, status);
    return ucx_return(worker, request, param, UCX_TAG_RECV, status);
}

/* The handle of a message that was not removed serves only to be compared with NULL. */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t mask, int remove,
                                   ucp_tag_recv_info_t *info)
{
    weft_tag_filter_t filter = {NULL, tag, mask};
    weft_msg_t *claimed = NULL;
    weft_tag_info_t found;

    if (weft_tag_probe(worker->weft, &filter, &found, remove ? &claimed : NULL))
        return NULL;
    *info = (ucp_tag_recv_info_t){found.tag, found.length};
    return remove ? (ucp_tag_message_h)claimed : (ucp_tag_message_h)worker;
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *data, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param)
{
    weft_transfer_t transfer = {.size = sizeof(transfer)};
    ucx_request_t *request;
    int status;

    if (message == (ucp_tag_message_h)worker)
        return UCS_STATUS_PTR(ucx_refuse(UCS_ERR_INVALID_PARAM,
                                         "ucp_tag_msg_recv needs a message that a probe removed"));
    request = ucx_begin(worker, param, ucx_done);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    transfer.info = &request->tag;
    status = ucx_buffer_start(&transfer.buffer, &request->packer, data, count, param, true);
    if (!status)
        status = weft_msg_recv_ex((weft_msg_t *)message, &transfer, &request->op);
    return ucx_return(worker, request, param, UCX_TAG_RECV, status);
}
