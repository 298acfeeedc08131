/* The pool of requests, their completion, and the calls on them. */
#include "ucp/request.h"

#include <errno.h>
#include <stdlib.h>

enum { SLAB = 32, LINE = 64 };

/* Its requests follow, a line further on. */
typedef struct ucx_slab {
    struct ucx_slab *next;
} slab_t;

/* ---- The pool ---- */

static size_t stride(ucp_context_h context)
{
    return (sizeof(ucx_request_t) + context->request_size + LINE - 1) / LINE * LINE;
}

static ucx_request_t *element(ucp_context_h context, slab_t *slab, size_t index)
{
    return (ucx_request_t *)((char *)slab + LINE + index * stride(context));
}

static void put(ucx_request_t *request)
{
    request->next = request->worker->spare;
    request->worker->spare = request;
}

ucx_request_t *ucx_pool_grow(ucp_worker_h worker)
{
    ucp_context_h context = worker->context;
    slab_t *slab = aligned_alloc(LINE, LINE + SLAB * stride(context));

    if (!slab)
        return NULL;
    slab->next = worker->slabs;
    worker->slabs = slab;
    for (size_t i = SLAB; i--;) {
        ucx_request_t *request = element(context, slab, i);

        *request = (ucx_request_t){.worker = worker};
        if (context->request_init)
            context->request_init(request + 1);
        put(request);
    }
    return worker->spare;
}

void ucx_pool_destroy(ucp_worker_h worker)
{
    ucp_context_h context = worker->context;

    while (worker->slabs) {
        slab_t *slab = worker->slabs;

        for (size_t i = 0; i < SLAB && context->request_cleanup; i++)
            context->request_cleanup(element(context, slab, i) + 1);
        worker->slabs = slab->next;
        free(slab);
    }
}

/* ---- Completing ---- */

static ucp_tag_recv_info_t tag_info(const ucx_request_t *request)
{
    return (ucp_tag_recv_info_t){request->tag.tag, request->tag.length};
}

static __attribute__((noinline)) ucs_status_t unpacked(ucx_request_t *request, ucs_status_t status)
{
    if (!request->worker->ending)
        return ucx_packer_finish(request->packer, status);
    ucx_packer_abandon(request->packer);
    return status;
}

/* The callback may free the request, and so may another thread once it has seen the status. */
void ucx_complete(ucx_request_t *request, ucs_status_t status)
{
    ucp_tag_recv_info_t info = tag_info(request);
    ucx_callback_t callback = request->callback;
    void *user_data = request->user_data;
    size_t length = request->length;
    bool released = request->released, silent = !callback.send || request->worker->ending;
    ucx_kind_t kind = request->kind;

    if (__builtin_expect(request->packer != NULL, 0))
        status = unpacked(request, status);
    /* It pairs with the load in ucp_request_check_status(). */
    __atomic_store_n(&request->status, status, __ATOMIC_RELEASE);
    if (!silent) {
        if (kind == UCX_TAG_RECV)
            callback.tag(request + 1, status, &info, user_data);
        else if (kind == UCX_SEND)
            callback.send(request + 1, status, user_data);
        else
            callback.data(request + 1, status, length, user_data);
    }
    if (released)
        put(request);
}

void ucx_done(weft_op_t *op, int status)
{
    ucx_complete(ucx_request_of_op(op), ucx_status(status));
}

ucs_status_ptr_t ucx_return_done(ucp_worker_h worker, ucx_request_t *request,
                                 const ucp_request_param_t *param, ucx_kind_t kind, int status)
{
    uint32_t fields = param->op_attr_mask;
    /* A receive that has met its message reports even a failure as a completion. */
    bool completed = !status || (kind != UCX_SEND && status != -EINVAL && status != -EAGAIN &&
                                 status != -EOPNOTSUPP);
    ucs_status_t result = ucx_status(status);

    if (fields & UCP_OP_ATTR_FLAG_NO_IMM_CMPL && completed) {
        void *handle = ucx_keep(worker, request, param, kind);

        ucx_complete(request, result);
        return handle;
    }
    if (request->packer)
        result = ucx_packer_finish(request->packer, result);
    request->status = result; /* a caller that has brought the request may look there instead */
    if (fields & UCP_OP_ATTR_FIELD_RECV_INFO && completed) {
        if (kind == UCX_TAG_RECV)
            *param->recv_info.tag_info = tag_info(request);
        else if (kind == UCX_DATA_RECV)
            *param->recv_info.length = request->length;
    }
    return UCS_STATUS_PTR(result);
}

ucs_status_ptr_t ucx_return_late(ucp_worker_h worker, ucx_request_t *request,
                                 const ucp_request_param_t *param, ucx_kind_t kind, int status)
{
    void *handle;

    if (status && status != -EMSGSIZE)
        return ucx_return(worker, request, param, kind, status);
    handle = ucx_keep(worker, request, param, kind);
    request->outcome = ucx_status(status);
    request->next = worker->due;
    __atomic_store_n(&worker->due, request, __ATOMIC_RELAXED);
    if (worker->threaded)
        weft_worker_signal(worker->weft); /* the thread that makes progress may be asleep */
    ucx_unlock(worker);
    return handle;
}

unsigned ucx_complete_due(ucp_worker_h worker)
{
    ucx_request_t *oldest = NULL, *request, *next;
    unsigned count = 0;

    ucx_lock(worker);
    for (request = worker->due; request; request = next) {
        next = request->next;
        request->next = oldest;
        oldest = request;
    }
    __atomic_store_n(&worker->due, NULL, __ATOMIC_RELAXED);
    for (request = oldest; request; request = next, count++) {
        next = request->next;
        ucx_complete(request, request->outcome);
    }
    ucx_unlock(worker);
    return count;
}

/* ---- The calls ---- */

ucs_status_t ucp_request_check_status(void *handle)
{
    /* It pairs with the store in ucx_complete(). */
    return __atomic_load_n(&ucx_request_of(handle)->status, __ATOMIC_ACQUIRE);
}

int ucp_request_is_completed(void *handle)
{
    return ucp_request_check_status(handle) != UCS_INPROGRESS;
}

ucs_status_t ucp_tag_recv_request_test(void *handle, ucp_tag_recv_info_t *info)
{
    ucs_status_t status = ucp_request_check_status(handle);

    if (status != UCS_INPROGRESS && info)
        *info = tag_info(ucx_request_of(handle));
    return status;
}

ucs_status_t ucp_request_test(void *handle, ucp_tag_recv_info_t *info)
{
    return ucp_tag_recv_request_test(handle, info);
}

ucs_status_t ucp_stream_recv_request_test(void *handle, size_t *length)
{
    ucs_status_t status = ucp_request_check_status(handle);

    if (status != UCS_INPROGRESS)
        *length = ucx_request_of(handle)->length;
    return status;
}

ucs_status_t ucp_request_query(void *handle, ucp_request_attr_t *attr)
{
    static const char *const kinds[] = {"a send", "a tagged receive", "a receive"};

    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
        if (!(attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE))
            return ucx_refuse(UCS_ERR_INVALID_PARAM, "ucp_request_query needs its string's size");
        snprintf(attr->debug_string, attr->debug_string_size, "%s on Weft",
                 kinds[ucx_request_of(handle)->kind]);
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_STATUS)
        attr->status = ucp_request_check_status(handle);
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_MEM_TYPE)
        attr->mem_type = UCS_MEMORY_TYPE_HOST;
    return UCS_OK;
}

static inline void let_go(ucx_request_t *request, bool silently)
{
    ucp_worker_h worker = request->worker;

    ucx_lock(worker);
    if (request->status != UCS_INPROGRESS) {
        put(request);
    } else {
        request->released = true;
        if (silently)
            request->callback.send = NULL;
    }
    ucx_unlock(worker);
}

void ucp_request_free(void *handle)
{
    let_go(ucx_request_of(handle), true);
}

void ucp_request_release(void *handle)
{
    let_go(ucx_request_of(handle), false);
}

ucs_status_t ucx_detach(ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result))
        ucp_request_free(result);
    return UCS_PTR_STATUS(result);
}

/* As in UCX, only a tagged receive that has met no message can be cancelled. */
void ucp_request_cancel(ucp_worker_h worker, void *handle)
{
    ucx_request_t *request = ucx_request_of(handle);

    ucx_lock(worker);
    if (request->status == UCS_INPROGRESS && request->kind == UCX_TAG_RECV &&
        request->outcome == UCS_INPROGRESS && weft_tag_withdraw(&request->op) == 0) {
        request->tag = (weft_tag_info_t){0};
        ucx_complete(request, UCS_ERR_CANCELED);
    }
    ucx_unlock(worker);
}
