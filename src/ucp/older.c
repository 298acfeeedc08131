/* The older forms of UCP's calls, each on its `nbx` form. */
#include "ucp/request.h"

enum {
    TYPED = UCP_OP_ATTR_FIELD_DATATYPE,
    CALLS = UCP_OP_ATTR_FIELD_CALLBACK,
    FLAGGED = UCP_OP_ATTR_FIELD_FLAGS,
    BROUGHT = UCP_OP_ATTR_FIELD_REQUEST,
    ALWAYS_REQUEST = UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
};

/* Any callback, as ucx_callback_t explains. */
typedef void (*any_callback_t)(void);

/* Only the fields in its mask are read, so this spares a hot call the zeroing of the others. */
static inline ucp_request_param_t *describe(ucp_request_param_t *param, uint32_t fields,
                                            ucp_datatype_t datatype, any_callback_t callback)
{
    param->op_attr_mask = fields;
    param->datatype = datatype;
    param->cb.send = (ucp_send_nbx_callback_t)callback;
    return param;
}

/* Makes progress until a call's operation has completed. */
static ucs_status_t wait_for(ucp_worker_h worker, ucs_status_ptr_t result)
{
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(result))
        return UCS_PTR_STATUS(result);
    while ((status = ucp_request_check_status(result)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(result);
    return status;
}

/* ---- Messages ---- */

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *data, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t done)
{
    ucp_request_param_t param;

    describe(&param, TYPED | CALLS, datatype, (any_callback_t)done);
    return ucp_tag_send_nbx(ep, data, count, tag, &param);
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *data, size_t count, ucp_datatype_t datatype,
                              ucp_tag_t tag, void *request)
{
    ucp_request_param_t param;
    ucs_status_ptr_t result;

    describe(&param, TYPED | BROUGHT, datatype, NULL)->request = request;
    result = ucp_tag_send_nbx(ep, data, count, tag, &param);
    return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *data, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t done)
{
    ucp_request_param_t param;

    describe(&param, TYPED | CALLS, datatype, (any_callback_t)done);
    return ucp_tag_send_sync_nbx(ep, data, count, tag, &param);
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *data, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t mask,
                                 ucp_tag_recv_callback_t done)
{
    ucp_request_param_t param;

    describe(&param, TYPED | CALLS | ALWAYS_REQUEST, datatype, (any_callback_t)done);
    return ucp_tag_recv_nbx(worker, data, count, tag, mask, &param);
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *data, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t mask, void *request)
{
    ucp_request_param_t param;
    ucs_status_ptr_t result;

    describe(&param, TYPED | BROUGHT | ALWAYS_REQUEST, datatype, NULL)->request = request;
    result = ucp_tag_recv_nbx(worker, data, count, tag, mask, &param);
    return UCS_PTR_IS_ERR(result) ? UCS_PTR_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *data, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t done)
{
    ucp_request_param_t param;

    describe(&param, TYPED | CALLS | ALWAYS_REQUEST, datatype, (any_callback_t)done);
    return ucp_tag_msg_recv_nbx(worker, data, count, message, &param);
}

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *data, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t done, unsigned flags)
{
    ucp_request_param_t param;

    describe(&param, TYPED | CALLS | FLAGGED, datatype, (any_callback_t)done);
    param.flags = flags | UCP_AM_SEND_FLAG_EAGER;
    return ucp_am_send_nbx(ep, id, NULL, 0, data, count, &param);
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *data, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t done,
                                    unsigned flags)
{
    ucp_request_param_t param;

    describe(&param, TYPED | CALLS | FLAGGED, datatype, (any_callback_t)done)->flags = flags;
    return ucp_stream_send_nbx(ep, data, count, &param);
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *data, size_t count, ucp_datatype_t datatype,
                                    ucp_stream_recv_callback_t done, size_t *length, unsigned flags)
{
    ucp_request_param_t param;

    describe(&param, TYPED | CALLS | FLAGGED, datatype, (any_callback_t)done)->flags = flags;
    return ucp_stream_recv_nbx(ep, data, count, length, &param);
}

/* ---- Put and get ---- */

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *data, size_t length, uint64_t address,
                            ucp_rkey_h rkey, ucp_send_callback_t done)
{
    ucp_request_param_t param;

    describe(&param, CALLS, 0, (any_callback_t)done);
    return ucp_put_nbx(ep, data, length, address, rkey, &param);
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *data, size_t length, uint64_t address,
                            ucp_rkey_h rkey, ucp_send_callback_t done)
{
    ucp_request_param_t param;

    describe(&param, CALLS, 0, (any_callback_t)done);
    return ucp_get_nbx(ep, data, length, address, rkey, &param);
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *data, size_t length, uint64_t address,
                     ucp_rkey_h rkey)
{
    return wait_for(ep->worker, ucp_put_nb(ep, data, length, address, rkey, NULL));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *data, size_t length, uint64_t address, ucp_rkey_h rkey)
{
    return wait_for(ep->worker, ucp_get_nb(ep, data, length, address, rkey, NULL));
}

/* ---- Atomics ---- */

static ucs_status_ptr_t atomic(ucp_ep_h ep, ucp_atomic_op_t code, uint64_t value, size_t width,
                               uint64_t address, ucp_rkey_h rkey, ucp_request_param_t *param)
{
    uint32_t narrow = (uint32_t)value;

    param->datatype = ucp_dt_make_contig(width);
    return ucp_atomic_op_nbx(ep, code, width == 4 ? (void *)&narrow : &value, 1, address, rkey,
                             param);
}

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t code, uint64_t value, size_t width,
                             uint64_t address, ucp_rkey_h rkey)
{
    static const ucp_atomic_op_t codes[] = {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                                            UCP_ATOMIC_OP_XOR};
    ucp_request_param_t param;

    return ucx_detach(atomic(ep, code < UCP_ATOMIC_POST_OP_LAST ? codes[code] : UCP_ATOMIC_OP_LAST,
                             value, width, address, rkey, describe(&param, TYPED, 0, NULL)));
}

/* The two kinds of code have the same numbers. */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t code, uint64_t value,
                                     void *result, size_t width, uint64_t address, ucp_rkey_h rkey,
                                     ucp_send_callback_t done)
{
    ucp_request_param_t param;

    describe(&param, TYPED | CALLS | UCP_OP_ATTR_FIELD_REPLY_BUFFER, 0, (any_callback_t)done);
    param.reply_buffer = result;
    return atomic(ep, (ucp_atomic_op_t)code, value, width, address, rkey, &param);
}

static ucs_status_t fetch(ucp_ep_h ep, ucp_atomic_fetch_op_t code, uint64_t value, void *result,
                          size_t width, uint64_t address, ucp_rkey_h rkey)
{
    return wait_for(ep->worker,
                    ucp_atomic_fetch_nb(ep, code, value, result, width, address, rkey, NULL));
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, value, 4, address, rkey);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, value, 8, address, rkey);
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_FADD, value, result, 4, address, rkey);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_FADD, value, result, 8, address, rkey);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_SWAP, value, result, 4, address, rkey);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_SWAP, value, result, 8, address, rkey);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t value, uint64_t address,
                                ucp_rkey_h rkey, uint32_t *result)
{
    *result = value;
    return fetch(ep, UCP_ATOMIC_FETCH_OP_CSWAP, compare, result, 4, address, rkey);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t value, uint64_t address,
                                ucp_rkey_h rkey, uint64_t *result)
{
    *result = value;
    return fetch(ep, UCP_ATOMIC_FETCH_OP_CSWAP, compare, result, 8, address, rkey);
}

/* ---- Flushing and closing ---- */

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t done)
{
    ucp_request_param_t param;

    (void)flags;
    return ucp_ep_flush_nbx(ep, describe(&param, CALLS, 0, (any_callback_t)done));
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t done)
{
    ucp_request_param_t param;

    (void)flags;
    return ucp_worker_flush_nbx(worker, describe(&param, CALLS, 0, (any_callback_t)done));
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return wait_for(ep->worker, ucp_ep_flush_nb(ep, 0, NULL));
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return wait_for(worker, ucp_worker_flush_nb(worker, 0, NULL));
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    ucp_request_param_t param;

    describe(&param, FLAGGED, 0, NULL);
    param.flags = mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0;
    return ucp_ep_close_nbx(ep, &param);
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    ucp_worker_h worker = ep->worker;

    wait_for(worker, ucp_disconnect_nb(ep));
}
