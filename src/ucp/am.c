/*
 * Both of UCP's kinds of active message, on Weft's.
 *
 * A short one is a plain message of Weft's: the prefix, the header padded to 8 bytes, and the data.
 * Any other has the prefix and the header as Weft's header.
 */
#include "ucp/am.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ucp/peer.h"
#include "ucp/request.h"

enum { MAX_ID = UINT16_MAX, SHORT = 256 }; /* up to that, a copy costs less than a general send */

typedef struct prefix {
    uint16_t id, wants_reply;
    uint32_t header_length;
} prefix_t;

_Static_assert(sizeof(prefix_t) == UCX_AM_PREFIX, "it keeps the header aligned");

typedef struct ucx_handler {
    ucp_am_recv_callback_t call;
    ucp_am_callback_t older_call;
    void *arg;
    bool keeps; /* it may keep any message's data */
} handler_t;

/* It lies just before what the caller knows as `data`. */
typedef struct held {
    weft_list_t node;
    void *block;      /* to free */
    weft_am_t *waits; /* if the data is still with its sender */
    size_t length;
    bool in_handler, gone; /* one that goes while its handler runs is freed after that */
} held_t;

typedef struct postponed {
    weft_list_t node;
    prefix_t prefix;
    weft_am_t am;
    uint64_t bytes[]; /* the header, padded, and the data */
} postponed_t;

static size_t aligned(size_t length, size_t alignment)
{
    return (length + alignment - 1) & ~(alignment - 1);
}

/* ---- Messages that the caller has ---- */

static held_t *hold(ucp_worker_h worker, const weft_am_t *am)
{
    size_t alignment = worker->am_alignment;
    char *block = malloc(sizeof(held_t) + alignment + (am->data ? am->length : 0));
    held_t *held;

    if (!block)
        return NULL;
    held = (held_t *)aligned((uintptr_t)block + sizeof(*held), alignment) - 1;
    *held = (held_t){.block = block, .length = am->length, .in_handler = true};
    if (am->data)
        memcpy(held + 1, am->data, am->length);
    weft_list_append(&worker->held, &held->node);
    return held;
}

static void forget(held_t *held)
{
    held->gone = true;
    if (held->in_handler)
        return;
    weft_list_remove(&held->node);
    free(held->block);
}

void ucp_am_data_release(ucp_worker_h worker, void *data)
{
    held_t *held = (held_t *)data - 1;

    ucx_lock(worker);
    if (held->waits && !held->gone)
        weft_am_release(held->waits);
    forget(held);
    ucx_unlock(worker);
}

static int fetch(ucp_context_h context, held_t *held, const weft_transfer_t *transfer,
                 ucx_request_t *request)
{
    size_t room = ucx_buffer_length(&transfer->buffer);

    request->length = room < held->length ? room : held->length;
    if (held->waits && room)
        return weft_am_fetch(held->waits, transfer, &request->op);
    if (held->waits) {
        weft_am_release(held->waits);
        return 0;
    }
    return room < held->length
               ? -EMSGSIZE
               : ucx_buffer_write(context, &transfer->buffer, 0, held + 1, held->length);
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *descriptor, void *data,
                                      size_t count, const ucp_request_param_t *param)
{
    ucx_request_t *request = ucx_begin(worker, param, ucx_done);
    weft_transfer_t transfer = {.size = sizeof(transfer)};
    held_t *held = (held_t *)descriptor - 1;
    bool waits = held->waits && count;
    int status;

    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    request->length = 0;
    if (held->gone)
        status = weft_fail(-EINVAL, "the data of an active message can be received only once");
    else
        status = ucx_buffer_start(&transfer.buffer, &request->packer, data, count, param, true);
    if (!status) {
        status = fetch(worker->context, held, &transfer, request);
        if (status != -EINVAL)
            forget(held);
    }
    /* UCX never ends a rendezvous inside the call, and MPICH 5 crashes if one does. */
    return (waits ? ucx_return_late : ucx_return)(worker, request, param, UCX_DATA_RECV, status);
}

/* ---- Arriving ---- */

static ucs_status_t call(const handler_t *handler, const weft_am_t *am, void *data,
                         const ucp_am_recv_param_t *param)
{
    if (handler->call)
        return handler->call(handler->arg, am->header_length ? am->header : NULL, am->header_length,
                             data, am->length, param);
    return handler->older_call(
        handler->arg, data, am->length, param->reply_ep,
        param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA ? UCP_CB_PARAM_FLAG_DATA : 0);
}

/* `original` is the message as Weft has it, which is needed if its data waits. */
static void call_holding(ucp_worker_h worker, const handler_t *handler, const weft_am_t *am,
                         weft_am_t *original, ucp_am_recv_param_t *param)
{
    held_t *held = hold(worker, am);
    ucs_status_t status = UCS_ERR_NO_MEMORY;

    param->recv_attr |= am->data ? UCP_AM_RECV_ATTR_FLAG_DATA : UCP_AM_RECV_ATTR_FLAG_RNDV;
    if (held && (am->data || weft_am_keep(original, &held->waits) == 0))
        status = call(handler, am, held + 1, param);
    else
        weft_log(WEFT_LOG_ERROR, "out of memory for an active message, which is dropped");
    if (!held)
        return;
    held->in_handler = false;
    if (status == UCS_INPROGRESS && !held->gone)
        return;
    if (held->waits && !held->gone)
        (status ? weft_am_refuse : weft_am_release)(held->waits);
    forget(held);
}

static void deliver(ucp_worker_h worker, prefix_t prefix, const weft_am_t *am, weft_am_t *original)
{
    unsigned id = le16toh(prefix.id);
    ucp_am_recv_param_t param = {0};
    handler_t handler = {0}; /* a copy, as a handler may set others */

    if (id < worker->handler_count)
        handler = worker->handlers[id];
    if (!handler.call && (!handler.older_call || am->header_length || !am->data)) {
        weft_log(WEFT_LOG_WARN,
                 "an active message is dropped, as its id, %u, has no handler that can take it: "
                 "set one with ucp_worker_set_am_recv_handler()",
                 id);
        return;
    }
    if (prefix.wants_reply && (param.reply_ep = ucx_ep_of(worker, am->from))) {
        param.recv_attr = UCP_AM_RECV_ATTR_FIELD_REPLY_EP;
        param.reply_ep->shown = true;
    }
    if (!am->data || handler.keeps || (uintptr_t)am->data & (worker->am_alignment - 1))
        call_holding(worker, &handler, am, original, &param);
    else
        call(&handler, am, (void *)am->data, &param);
}

static bool postpone(ucp_worker_h worker, prefix_t prefix, const weft_am_t *am)
{
    size_t start = aligned(am->header_length, 8);
    postponed_t *copy;

    if (!am->data || prefix.wants_reply || start + am->length > SHORT)
        return false;
    copy = malloc(sizeof(*copy) + start + am->length);
    if (!copy)
        return false;
    copy->prefix = prefix;
    copy->am = *am;
    copy->am.header = memcpy(copy->bytes, am->header, am->header_length);
    copy->am.data = memcpy(copy->bytes + start / 8, am->data, am->length);
    weft_list_append(&worker->postponed, &copy->node);
    return true;
}

bool ucx_am_catch_up(ucp_worker_h worker)
{
    weft_list_t *node;
    bool any;

    ucx_lock(worker);
    node = weft_list_pop(&worker->postponed);
    any = node != NULL;
    __atomic_store_n(&worker->paced, any, __ATOMIC_RELAXED);
    if (any) {
        postponed_t *copy = weft_container_of(node, postponed_t, node);

        deliver(worker, copy->prefix, &copy->am, NULL);
        free(copy);
    }
    ucx_unlock(worker);
    return any;
}

/*
 * MPI_Win_start in MPICH makes progress until a count of short messages *equals* its group's size.
 * If one progress also brought a later epoch's, it would wait for ever. So MPICH gets one at a
 * time.
 */
static void admit(ucp_worker_h worker, prefix_t prefix, const weft_am_t *am, weft_am_t *original)
{
    if (worker->context->for_mpich) {
        if (worker->paced && postpone(worker, prefix, am))
            return;
        while (ucx_am_catch_up(worker))
            ;
        __atomic_store_n(&worker->paced, true, __ATOMIC_RELAXED);
    }
    deliver(worker, prefix, am, original);
}

static void arrived(void *arg, weft_am_t *original)
{
    weft_am_t am = *original;
    prefix_t prefix;

    if (am.header_length < sizeof(prefix))
        return;
    memcpy(&prefix, am.header, sizeof(prefix));
    am.header = (const prefix_t *)am.header + 1;
    am.header_length -= sizeof(prefix);
    admit(arg, prefix, &am, original);
}

static void arrived_short(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    weft_am_t am = {.from = from, .header = (const prefix_t *)data + 1};
    prefix_t prefix;
    size_t start;

    if (length < sizeof(prefix))
        return;
    memcpy(&prefix, data, sizeof(prefix));
    am.header_length = le32toh(prefix.header_length);
    start = sizeof(prefix) + aligned(am.header_length, 8);
    if (start > length)
        return;
    am.data = (const char *)data + start;
    am.length = length - start;
    admit(arg, prefix, &am, NULL);
}

int ucx_ams_start(ucp_worker_h worker)
{
    int status = weft_am_receiver_set(worker->weft, UCX_ID_AM, arrived, worker);

    return status ? status
                  : weft_am_handler_set(worker->weft, UCX_ID_SHORT_AM, arrived_short, worker);
}

void ucx_ams_end(ucp_worker_h worker)
{
    weft_list_each (node, &worker->held)
        free(weft_container_of(node, held_t, node)->block);
    weft_list_each (node, &worker->postponed)
        free(weft_container_of(node, postponed_t, node));
    free(worker->handlers);
}

/* ---- Handlers ---- */

static ucs_status_t set_handler(ucp_worker_h worker, unsigned id, handler_t handler)
{
    ucs_status_t status = UCS_OK;

    if (id > MAX_ID)
        return ucx_refuse(UCS_ERR_INVALID_PARAM,
                          "the id of an active message is at most %d, not %u", MAX_ID, id);
    ucx_lock(worker);
    if (id >= worker->handler_count) {
        handler_t *all = realloc(worker->handlers, (id + 1) * sizeof(*all));

        if (all)
            worker->handlers = all;
        else
            status = UCS_ERR_NO_MEMORY;
        while (all && worker->handler_count <= id)
            all[worker->handler_count++] = (handler_t){0};
    }
    if (!status)
        worker->handlers[id] = handler;
    ucx_unlock(worker);
    return status;
}

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param)
{
    uint64_t fields = param->field_mask;

    if (!(fields & UCP_AM_HANDLER_PARAM_FIELD_ID) || !(fields & UCP_AM_HANDLER_PARAM_FIELD_CB))
        return ucx_refuse(UCS_ERR_INVALID_PARAM, "%s needs an id and a callback", __func__);
    return set_handler(
        worker, param->id,
        (handler_t){.call = param->cb,
                    .arg = fields & UCP_AM_HANDLER_PARAM_FIELD_ARG ? param->arg : NULL,
                    .keeps = fields & UCP_AM_HANDLER_PARAM_FIELD_FLAGS &&
                             param->flags & UCP_AM_FLAG_PERSISTENT_DATA});
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t callback,
                                       void *arg, uint32_t flags)
{
    return set_handler(worker, id,
                       (handler_t){NULL, callback, arg, flags & UCP_AM_FLAG_PERSISTENT_DATA});
}

/* ---- Sending ---- */

static void sent_with_long_header(weft_op_t *op, int status)
{
    free(ucx_request_of_op(op)->long_header);
    ucx_done(op, status);
}

static void write_header(void *to, prefix_t prefix, const void *header, size_t length)
{
    memcpy(to, &prefix, sizeof(prefix));
    if (length)
        memcpy((char *)to + sizeof(prefix), header, length);
}

/* Sends it now if it has at most `limit` bytes, and there is room. */
static int inject(ucp_ep_h ep, prefix_t prefix, const weft_transfer_t *transfer, size_t limit)
{
    size_t start = sizeof(prefix) + aligned(transfer->header_length, 8);
    const struct iovec *bytes = &transfer->buffer.bytes;
    uint64_t message[WEFT_MAX_INJECT / 8];
    int status = 0;

    if (transfer->flags & WEFT_SYNC || transfer->buffer.kind != WEFT_BUFFER_BYTES ||
        start > limit || bytes->iov_len > limit - start)
        return -EAGAIN;
    message[start / 8 - 1] = 0; /* the padding */
    write_header(message, prefix, transfer->header, transfer->header_length);
    if (bytes->iov_len)
        status =
            ucx_copy(ep->worker->context, message + start / 8, bytes->iov_base, bytes->iov_len);
    return status ? status
                  : weft_am_inject(ep->weft, UCX_ID_SHORT_AM, message, start + bytes->iov_len, 0);
}

static int submit(ucp_ep_h ep, prefix_t prefix, weft_transfer_t *transfer, ucx_request_t *request)
{
    size_t length = sizeof(prefix) + transfer->header_length;
    void *allocated = NULL, *header = request->header;
    int status;

    if (length > sizeof(request->header)) {
        header = allocated = malloc(length);
        if (!header)
            return weft_fail(-ENOMEM, "out of memory for the header of an active message");
        request->long_header = allocated;
        request->op.done = sent_with_long_header;
    }
    write_header(header, prefix, transfer->header, transfer->header_length);
    transfer->header = header;
    transfer->header_length = length;
    status = weft_am_send_ex(ep->weft, UCX_ID_AM, transfer, &request->op);
    if (status != WEFT_PENDING)
        free(allocated);
    return status;
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *data, size_t count, const ucp_request_param_t *param)
{
    weft_transfer_t transfer = {sizeof(transfer), .header = header, .header_length = header_length};
    bool at_once = param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    uint32_t flags = ucx_flags(param);
    prefix_t prefix = {htole16(id), !!(flags & UCP_AM_SEND_FLAG_REPLY), htole32(header_length)};
    ucx_request_t *request;
    int status;

    if (id > MAX_ID || header_length > UCX_MAX_HEADER)
        return UCS_STATUS_PTR(ucx_refuse(UCS_ERR_INVALID_PARAM,
                                         "an active message has the id %u and a header of %zu "
                                         "bytes, and the limits are %d and %d",
                                         id, header_length, MAX_ID, UCX_MAX_HEADER));
    if (ep->worker->context->has_gpus && header_length &&
        weft_memory_type(ep->worker->context->weft, header) == WEFT_MEMORY_CUDA)
        return UCS_STATUS_PTR(ucx_refuse(UCS_ERR_INVALID_PARAM,
                                         "the header of an active message must be in host memory"));
    request = ucx_begin(ep->worker, param, ucx_done);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (flags & (UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV))
        transfer.flags = flags & UCP_AM_SEND_FLAG_EAGER ? WEFT_EAGER : WEFT_SYNC;
    status = ucx_buffer_start(&transfer.buffer, &request->packer, data, count, param, false);
    if (!status)
        status = inject(ep, prefix, &transfer, at_once ? WEFT_MAX_INJECT : SHORT);
    if (status == -EAGAIN && !at_once)
        status = submit(ep, prefix, &transfer, request);
    return ucx_return(ep->worker, request, param, UCX_SEND, status);
}
