/* Streams of bytes, on Weft's active messages. */
#include "ucp/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ucp/peer.h"
#include "ucp/request.h"

/* Data that came before its receive. */
typedef struct chunk {
    weft_list_t node;
    uint8_t *next;
    size_t left;
    /* When the caller takes the data, the chunk's address is written just before `next`. */
    void *room_for_address;
    uint8_t data[];
} chunk_t;

static chunk_t *first_chunk(ucp_ep_h ep)
{
    return weft_container_of(ep->chunks.next, chunk_t, node);
}

static ucx_request_t *first_receive(ucp_ep_h ep)
{
    return weft_container_of(ep->receives.next, ucx_request_t, stream.node);
}

static chunk_t *pop_chunk(ucp_ep_h ep)
{
    chunk_t *chunk = weft_container_of(weft_list_pop(&ep->chunks), chunk_t, node);

    if (weft_list_empty(&ep->chunks))
        weft_list_remove(&ep->readable);
    return chunk;
}

void ucx_stream_announce(ucp_ep_h ep)
{
    if (ep->claimed && !weft_list_empty(&ep->chunks) && weft_list_empty(&ep->readable))
        weft_list_append(&ep->worker->readable, &ep->readable);
}

void ucx_stream_drop(ucp_ep_h ep)
{
    while (!weft_list_empty(&ep->chunks))
        free(pop_chunk(ep));
}

static void complete_first(ucp_ep_h ep, ucs_status_t status)
{
    ucx_request_t *request = first_receive(ep);

    weft_list_remove(&request->stream.node);
    ucx_complete(request, status);
}

void ucx_stream_fail(ucp_ep_h ep)
{
    while (!weft_list_empty(&ep->receives))
        complete_first(ep, ep->status);
}

/* Moves into a receive what it has room for. */
static int fill(ucp_ep_h ep, ucx_request_t *request, uint8_t **data, size_t *left)
{
    size_t room = request->stream.room - request->length, length = *left < room ? *left : room;
    int status = ucx_buffer_write(ep->worker->context, &request->stream.buffer, request->length,
                                  *data, length);

    request->length += length;
    *data += length;
    *left -= length;
    return status;
}

static bool is_enough(const ucx_request_t *request, size_t length)
{
    return length == request->stream.room || (length && length % request->stream.grain == 0);
}

static void arrived(void *arg, weft_ep_t *from, const void *data, size_t left)
{
    ucp_ep_h ep = ucx_ep_of(arg, from);
    uint8_t *next = (uint8_t *)data;
    chunk_t *chunk;

    while (ep && left && !weft_list_empty(&ep->receives)) {
        ucx_request_t *request = first_receive(ep);
        int status = fill(ep, request, &next, &left);

        if (status || is_enough(request, request->length))
            complete_first(ep, ucx_status(status));
    }
    if (!left || (ep && ep->status))
        return;
    chunk = ep ? malloc(sizeof(*chunk) + left) : NULL;
    if (!chunk) {
        weft_log(WEFT_LOG_ERROR, "out of memory for %zu bytes of a stream, which ends there", left);
        if (ep)
            ep->status = UCS_ERR_NO_MEMORY;
        return;
    }
    chunk->next = memcpy(chunk->data, next, left);
    chunk->left = left;
    weft_list_append(&ep->chunks, &chunk->node);
    ucx_stream_announce(ep);
}

int ucx_streams_start(ucp_worker_h worker)
{
    return weft_am_handler_set(worker->weft, UCX_ID_STREAM, arrived, worker);
}

/* ---- The calls ---- */

static int send_buffer(ucp_ep_h ep, const weft_transfer_t *transfer, bool at_once, weft_op_t *op)
{
    const struct iovec *bytes = &transfer->buffer.bytes;

    if (transfer->buffer.kind != WEFT_BUFFER_BYTES)
        return at_once ? -EAGAIN : weft_am_send_ex(ep->weft, UCX_ID_STREAM, transfer, op);
    if (!bytes->iov_len)
        return 0;
    if (!at_once)
        return weft_am_send(ep->weft, UCX_ID_STREAM, bytes->iov_base, bytes->iov_len, 0, op);
    if (bytes->iov_len > WEFT_MAX_INJECT)
        return -EAGAIN;
    return weft_am_inject(ep->weft, UCX_ID_STREAM, bytes->iov_base, bytes->iov_len, 0);
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *data, size_t count,
                                     const ucp_request_param_t *param)
{
    ucx_request_t *request = ucx_begin(ep->worker, param, ucx_done);
    weft_transfer_t transfer = {.size = sizeof(transfer)};
    int status;

    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    status = ucx_buffer_start(&transfer.buffer, &request->packer, data, count, param, false);
    if (!status)
        status = send_buffer(ep, &transfer, param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
                             &request->op);
    return ucx_return(ep->worker, request, param, UCX_SEND, status);
}

/* How much of the data that is here a receive should take: all, or else its whole elements. */
static size_t share_of(ucp_ep_h ep, const ucx_request_t *request)
{
    size_t here = 0, grain = request->stream.grain;

    weft_list_each (node, &ep->chunks) {
        here += weft_container_of(node, chunk_t, node)->left;
        if (here >= request->stream.room)
            return request->stream.room;
    }
    return grain && here >= grain ? here - here % grain : here;
}

static int receive(ucp_ep_h ep, ucx_request_t *request, const ucp_request_param_t *param)
{
    ucp_datatype_t datatype = ucx_datatype(param);
    int status = 0;
    size_t share;

    request->stream.room = ucx_buffer_length(&request->stream.buffer);
    request->stream.grain = ucx_is_contiguous(datatype) ? ucx_length(datatype, 1) : 1;
    if (ucx_flags(param) & UCP_STREAM_RECV_FLAG_WAITALL)
        request->stream.grain = request->stream.room;
    share = share_of(ep, request);
    if (is_enough(request, share))
        request->stream.room = share;
    else if (ep->status)
        return -ECONNRESET;
    else if (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)
        return -EAGAIN;
    while (!status && request->length < share) {
        chunk_t *chunk = first_chunk(ep);

        status = fill(ep, request, &chunk->next, &chunk->left);
        if (!chunk->left)
            free(pop_chunk(ep));
    }
    if (status || share == request->stream.room)
        return status;
    weft_list_append(&ep->receives, &request->stream.node);
    return WEFT_PENDING;
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *data, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    ucx_request_t *request = ucx_begin(ep->worker, param, NULL);
    int status;

    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    request->length = 0;
    status = ucx_buffer_start(&request->stream.buffer, &request->packer, data, count, param, true);
    if (!status)
        status = receive(ep, request, param);
    if (!status && length)
        *length = request->length;
    return ucx_return(ep->worker, request, param, UCX_DATA_RECV, status);
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    ucs_status_ptr_t result = NULL;

    ucx_lock(ep->worker);
    if (!weft_list_empty(&ep->chunks)) {
        chunk_t *chunk = pop_chunk(ep);
        void *address = chunk;

        memcpy(chunk->next - sizeof(address), &address, sizeof(address));
        *length = chunk->left;
        result = chunk->next;
    }
    ucx_unlock(ep->worker);
    return result;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    void *address;

    (void)ep;
    memcpy(&address, (uint8_t *)data - sizeof(address), sizeof(address));
    free(address);
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *eps, size_t capacity,
                               unsigned flags)
{
    weft_list_t *node;
    size_t count = 0;

    (void)flags;
    ucx_lock(worker);
    while (count < capacity && (node = weft_list_pop(&worker->readable))) {
        ucp_ep_h ep = weft_container_of(node, struct ucp_ep, readable);

        eps[count++] = (ucp_stream_poll_ep_t){.ep = ep, .user_data = ep->user_data};
    }
    ucx_unlock(worker);
    return (ssize_t)count;
}
