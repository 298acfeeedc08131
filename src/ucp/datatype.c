/*
 * Turns UCP's datatypes into Weft's buffers.
 *
 * Weft cuts a message at any byte, but a generic datatype may handle only whole elements, as those
 * of MPI do. The packer makes up the difference.
 */
#include "ucp/datatype.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ucp/newer.h"
#include "ucp/status.h"

static_assert(sizeof(ucp_dt_iov_t) == sizeof(struct iovec) &&
                  offsetof(ucp_dt_iov_t, length) == offsetof(struct iovec, iov_len),
              "UCP's pieces are iovecs");

enum { FIRST_RUN = 64 }; /* more than any of MPI's basic types */

typedef struct generic {
    ucp_generic_dt_ops_t ops;
    void *context;
} generic_t;

/* Packed bytes that start where an element does. */
typedef struct run {
    uint8_t *bytes;
    size_t offset, length;
} run_t;

struct ucx_packer {
    ucp_generic_dt_ops_t ops; /* a copy, as the datatype may be destroyed first */
    void *state;
    size_t length;
    /* Sending: the elements that the start and the end of the last range cut. Weft may ask for
     * that range again. */
    run_t head, tail;
    run_t rest; /* receiving: all from the first range that the datatype would not take */
};

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static generic_t *generic_of(ucp_datatype_t datatype)
{
    return (generic_t *)(uintptr_t)(datatype & ~(ucp_datatype_t)UCP_DATATYPE_CLASS_MASK);
}

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype)
{
    generic_t *generic = malloc(sizeof(*generic));

    if (!generic)
        return UCS_ERR_NO_MEMORY;
    *generic = (generic_t){*ops, context};
    *datatype = (uintptr_t)generic | UCP_DATATYPE_GENERIC;
    return UCS_OK; /* NOLINT(clang-analyzer-unix.Malloc): the datatype holds it */
}

void ucp_dt_destroy(ucp_datatype_t datatype)
{
    if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_GENERIC)
        free(generic_of(datatype));
}

/* ---- Packing ---- */

static bool covers(const run_t *run, size_t offset)
{
    return offset - run->offset < run->length;
}

/* Packs the element at `offset`, which is longer than the `room` that a range has left. */
static int pack_tail(ucx_packer_t *packer, size_t offset, size_t room)
{
    size_t left = packer->length - offset;
    run_t *tail = &packer->tail;

    tail->offset = offset;
    tail->length = 0;
    while (!tail->length && room < left) {
        uint8_t *bytes;

        room = smaller(left, 2 * room + FIRST_RUN);
        bytes = realloc(tail->bytes, room);
        if (!bytes)
            return weft_fail(-ENOMEM, "out of memory to pack a datatype");
        tail->bytes = bytes;
        tail->length = packer->ops.pack(packer->state, offset, bytes, room);
    }
    if (!tail->length)
        return weft_fail(-EINVAL, "a generic datatype packs only %zu of its %zu bytes", offset,
                         packer->length);
    return 0;
}

static int pack(void *arg, size_t offset, void *to, size_t length)
{
    ucx_packer_t *packer = arg;

    if (covers(&packer->tail, offset)) {
        run_t old = packer->head;

        packer->head = packer->tail;
        packer->tail = (run_t){.bytes = old.bytes};
    }
    while (length) {
        const run_t *run = covers(&packer->head, offset) ? &packer->head : &packer->tail;
        size_t done;

        if (covers(run, offset)) {
            done = smaller(length, run->offset + run->length - offset);
            memcpy(to, run->bytes + (offset - run->offset), done);
        } else {
            done = smaller(length, packer->ops.pack(packer->state, offset, to, length));
        }
        if (!done) {
            int status = pack_tail(packer, offset, length);

            if (status)
                return status;
        }
        to = (uint8_t *)to + done;
        offset += done;
        length -= done;
    }
    return 0;
}

/* A range that is refused may only have ended inside an element, so it is tried again at the end.
 */
static int unpack(void *arg, size_t offset, const void *from, size_t length)
{
    ucx_packer_t *packer = arg;
    run_t *rest = &packer->rest;

    if (!rest->bytes) {
        if (packer->ops.unpack(packer->state, offset, from, length) == UCS_OK)
            return 0;
        *rest = (run_t){malloc(packer->length - offset), offset, 0};
        if (!rest->bytes)
            return weft_fail(-ENOMEM, "out of memory to unpack a datatype");
    }
    memcpy(rest->bytes + (offset - rest->offset), from, length);
    rest->length = offset + length - rest->offset;
    return 0;
}

void ucx_packer_abandon(ucx_packer_t *packer)
{
    free(packer->head.bytes);
    free(packer->tail.bytes);
    free(packer->rest.bytes);
    free(packer);
}

ucs_status_t ucx_packer_finish(ucx_packer_t *packer, ucs_status_t status)
{
    const run_t *rest = &packer->rest;

    if (rest->bytes && !status)
        status = packer->ops.unpack(packer->state, rest->offset, rest->bytes, rest->length);
    packer->ops.finish(packer->state);
    ucx_packer_abandon(packer);
    return status;
}

/* ---- Buffers ---- */

static int start_generic(weft_buffer_t *buffer, ucx_packer_t **result, const void *data,
                         size_t count, const generic_t *generic, bool receiving)
{
    ucx_packer_t *packer = malloc(sizeof(*packer));

    if (!packer)
        return weft_fail(-ENOMEM, "out of memory for a datatype");
    *packer = (ucx_packer_t){.ops = generic->ops};
    packer->state = receiving ? packer->ops.start_unpack(generic->context, (void *)data, count)
                              : packer->ops.start_pack(generic->context, data, count);
    packer->length = packer->ops.packed_size(packer->state);
    *buffer = (weft_buffer_t){WEFT_BUFFER_PACKED, .packed = {pack, unpack, packer, packer->length}};
    *result = packer;
    return 0;
}

int ucx_buffer_start(weft_buffer_t *buffer, ucx_packer_t **packer, const void *data, size_t count,
                     const ucp_request_param_t *param, bool receiving)
{
    ucp_datatype_t datatype = ucx_datatype(param);

    switch (datatype & UCP_DATATYPE_CLASS_MASK) {
    case UCP_DATATYPE_CONTIG:
        *buffer = (weft_buffer_t){WEFT_BUFFER_BYTES,
                                  .bytes = {(void *)data, ucx_length(datatype, count)}};
        return 0;
    case UCP_DATATYPE_IOV:
        *buffer = (weft_buffer_t){WEFT_BUFFER_IOV, .iov = {data, count}};
        return 0;
    case UCP_DATATYPE_GENERIC:
        return start_generic(buffer, packer, data, count, generic_of(datatype), receiving);
    default:
        return weft_fail(-EOPNOTSUPP,
                         "Weft's libucp does not support datatypes of class %d: use a contiguous, "
                         "iov or generic one",
                         (int)(datatype & UCP_DATATYPE_CLASS_MASK));
    }
}

size_t ucx_buffer_length(const weft_buffer_t *buffer)
{
    size_t length = 0;

    if (buffer->kind != WEFT_BUFFER_IOV)
        return buffer->kind == WEFT_BUFFER_BYTES ? buffer->bytes.iov_len : buffer->packed.length;
    for (size_t i = 0; i < buffer->iov.count; i++)
        length += buffer->iov.iov[i].iov_len;
    return length;
}

int ucx_buffer_write(ucp_context_h context, const weft_buffer_t *buffer, size_t offset,
                     const void *from, size_t length)
{
    const struct iovec *piece = buffer->kind == WEFT_BUFFER_IOV ? buffer->iov.iov : &buffer->bytes;

    if (buffer->kind == WEFT_BUFFER_PACKED)
        return length ? unpack(buffer->packed.arg, offset, from, length) : 0;
    for (; length; piece++) {
        size_t skipped = smaller(offset, piece->iov_len);
        size_t part = smaller(length, piece->iov_len - skipped);
        int status = part ? ucx_copy(context, (uint8_t *)piece->iov_base + skipped, from, part) : 0;

        if (status)
            return status;
        from = (const uint8_t *)from + part;
        offset -= skipped;
        length -= part;
    }
    return 0;
}

ucs_status_t ucx_dt_query(ucp_datatype_t datatype, ucx_datatype_attr_t *attr)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = datatype};
    ucx_packer_t *packer = NULL;
    weft_buffer_t buffer;
    int status;

    if (!(attr->fields & UCX_DATATYPE_SIZE))
        return UCS_OK;
    if (!ucx_is_contiguous(datatype) && !(attr->fields & UCX_DATATYPE_BUFFER))
        return ucx_refuse(UCS_ERR_INVALID_PARAM, "ucp_dt_query needs a buffer for this datatype");
    status =
        ucx_buffer_start(&buffer, &packer, attr->fields & UCX_DATATYPE_BUFFER ? attr->buffer : NULL,
                         attr->fields & UCX_DATATYPE_COUNT ? attr->count : 1, &param, false);
    if (status)
        return ucx_failure(status);
    attr->size = ucx_buffer_length(&buffer);
    return packer ? ucx_packer_finish(packer, UCS_OK) : UCS_OK;
}
