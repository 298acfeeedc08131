/*
 * Requests. A handle points just past one of these, at the caller's own area.
 *
 * A call takes a request, starts Weft's operation in it, and passes the result to ucx_return().
 * All that is under the worker's lock, so the operation cannot complete before ucx_return() has
 * filled in the rest. One that is done at once pays for none of it.
 */
#ifndef WEFT_UCP_REQUEST_H
#define WEFT_UCP_REQUEST_H

#include "ucp/datatype.h"
#include "ucp/status.h"

/* It says which arguments the callback takes. */
typedef enum ucx_kind { UCX_SEND, UCX_TAG_RECV, UCX_DATA_RECV } ucx_kind_t;

/* The older callbacks lack only the last argument, which every Linux ABI lets a function ignore. */
typedef union ucx_callback {
    ucp_send_nbx_callback_t send;
    ucp_tag_recv_nbx_callback_t tag;
    ucp_stream_recv_nbx_callback_t data;
} ucx_callback_t;

typedef struct __attribute__((may_alias)) ucx_request {
    /* A receive from a stream is no operation of Weft's. */
    union {
        weft_op_t op;
        struct {
            weft_list_t node;
            weft_buffer_t buffer;
            size_t room, grain; /* it may complete at any multiple of the grain */
        } stream;
    };
    ucp_worker_h worker;
    ucx_callback_t callback; /* or NULL */
    void *user_data;
    ucx_packer_t *packer; /* or NULL */
    ucs_status_t status;  /* ucp_request_check_status() reads it without the lock */
    uint8_t kind;
    bool released;            /* it returns to the pool when it completes */
    ucs_status_t outcome;     /* of one that is due; else UCS_INPROGRESS */
    struct ucx_request *next; /* in the pool, or among those that are due */
    union {
        weft_tag_info_t tag;
        size_t length;      /* that has been received */
        uint64_t header[4]; /* of an active message, if it fits */
        void *long_header;
        ucp_rkey_h rkey;
    };
} ucx_request_t;

_Static_assert(sizeof(ucx_request_t) % _Alignof(max_align_t) == 0, "the caller's area is aligned");

static inline ucx_request_t *ucx_request_of(void *handle)
{
    return (ucx_request_t *)handle - 1;
}

static inline ucx_request_t *ucx_request_of_op(weft_op_t *op)
{
    return (ucx_request_t *)op;
}

static inline uint32_t ucx_flags(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_FLAGS ? param->flags : 0;
}

/* Fills the empty pool, and returns its first request; or NULL. */
ucx_request_t *ucx_pool_grow(ucp_worker_h worker);
void ucx_pool_destroy(ucp_worker_h worker);

/* The caller's request, or the pool's first, which stays there until ucx_keep(); or NULL. */
static inline ucx_request_t *ucx_peek(ucp_worker_h worker, const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_REQUEST ? ucx_request_of(param->request)
                                                           : worker->spare;
}

/* Locks the worker and peeks. On NULL, which is for lack of memory, it is unlocked again. */
static inline ucx_request_t *ucx_begin(ucp_worker_h worker, const ucp_request_param_t *param,
                                       void (*done)(weft_op_t *op, int status))
{
    ucx_request_t *request;

    ucx_lock(worker);
    request = ucx_peek(worker, param);
    if (__builtin_expect(!request, 0) && !(request = ucx_pool_grow(worker))) {
        ucx_unlock(worker);
        return NULL;
    }
    request->op.done = done;
    request->packer = NULL;
    return request;
}

/* Makes the peeked request an open one, and returns its handle. */
static inline void *ucx_keep(ucp_worker_h worker, ucx_request_t *request,
                             const ucp_request_param_t *param, ucx_kind_t kind)
{
    uint32_t fields = param->op_attr_mask;

    if (!(fields & UCP_OP_ATTR_FIELD_REQUEST))
        worker->spare = request->next;
    request->worker = worker;
    request->callback.send = fields & UCP_OP_ATTR_FIELD_CALLBACK ? param->cb.send : NULL;
    request->user_data = fields & UCP_OP_ATTR_FIELD_USER_DATA ? param->user_data : NULL;
    request->status = UCS_INPROGRESS;
    request->kind = kind;
    request->released = false;
    request->outcome = UCS_INPROGRESS;
    return request + 1;
}

/* Ends a call whose operation is over, and returns what the call does. */
ucs_status_ptr_t ucx_return_done(ucp_worker_h worker, ucx_request_t *request,
                                 const ucp_request_param_t *param, ucx_kind_t kind, int status);

/* Ends a call that ucx_begin() began, with the result of Weft's, and unlocks the worker. */
static inline ucs_status_ptr_t ucx_return(ucp_worker_h worker, ucx_request_t *request,
                                          const ucp_request_param_t *param, ucx_kind_t kind,
                                          int status)
{
    ucs_status_ptr_t result = NULL;

    if (status == WEFT_PENDING)
        result = ucx_keep(worker, request, param, kind);
    else if (status || kind != UCX_SEND || request->packer ||
             param->op_attr_mask & (UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_REQUEST))
        result = ucx_return_done(worker, request, param, kind, status);
    ucx_unlock(worker);
    return result;
}

/* The same, but an operation that is over is reported only by the next progress. */
ucs_status_ptr_t ucx_return_late(ucp_worker_h worker, ucx_request_t *request,
                                 const ucp_request_param_t *param, ucx_kind_t kind, int status);

/* Completes those, and returns their number. */
unsigned ucx_complete_due(ucp_worker_h worker);

static inline bool ucx_any_due(ucp_worker_h worker)
{
    return __builtin_expect(__atomic_load_n(&worker->due, __ATOMIC_RELAXED) != NULL, 0);
}

/* Completes an open request. It is not the library's afterwards. */
void ucx_complete(ucx_request_t *request, ucs_status_t status);

/* The `done` of an operation that holds nothing. */
void ucx_done(weft_op_t *op, int status);

/* Turns the result of a call into a status, and leaves an open request to complete by itself. */
ucs_status_t ucx_detach(ucs_status_ptr_t result);

#endif
