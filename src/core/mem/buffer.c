/* Walks, packs and unpacks each kind of buffer. */
#include "core/mem/buffer.h"

#include <errno.h>

#include <weft/tl/copy.h>
#include <weft/tl/log.h>

#include "base/version.h"

/* ---- Starting ---- */

static void skip_finished_pieces(weft_cursor_t *cursor)
{
    while (cursor->left && cursor->offset >= cursor->iov->iov_len)
        cursor->offset -= cursor->iov++->iov_len;
}

static int start_iov(weft_cursor_t *cursor, weft_iov_buffer_t buffer, weft_direction_t direction)
{
    size_t length = 0;

    if (buffer.count && !buffer.iov)
        return weft_fail(-EINVAL, "a buffer of %zu pieces has no iovec", buffer.count);
    for (size_t i = 0; i < buffer.count; i++) {
        if (!__builtin_add_overflow(length, buffer.iov[i].iov_len, &length))
            continue;
        if (direction == WEFT_SOURCE)
            return weft_fail(-EMSGSIZE, "the lengths of a message's %zu pieces overflow",
                             buffer.count);
        length = SIZE_MAX;
    }
    *cursor = (weft_cursor_t){.left = length, .kind = WEFT_BUFFER_IOV, .iov = buffer.iov};
    skip_finished_pieces(cursor);
    if (!length || cursor->iov->iov_len == length)
        weft_cursor_of_bytes(cursor, length ? cursor->iov->iov_base : NULL, length);
    return 0;
}

static int start_packed(weft_cursor_t *cursor, weft_packed_buffer_t buffer,
                        weft_direction_t direction)
{
    if (direction == WEFT_SOURCE ? !buffer.pack : !buffer.unpack)
        return weft_fail(-EINVAL, "this operation needs the `%s` of its packed buffer",
                         direction == WEFT_SOURCE ? "pack" : "unpack");
    *cursor = (weft_cursor_t){.left = buffer.length,
                              .kind = WEFT_BUFFER_PACKED,
                              .packed = {buffer.pack, buffer.unpack, buffer.arg}};
    return 0;
}

static int start_foreign(weft_cursor_t *cursor, const weft_context_t *context,
                         weft_domain_buffer_t buffer)
{
    if (!buffer.domain || buffer.domain->context != context)
        return weft_fail(-EINVAL, "the operation needs a buffer in a domain of its own context");
    if (buffer.domain->type == WEFT_DOMAIN_HOST)
        weft_cursor_of_bytes(cursor, (void *)(uintptr_t)buffer.address, buffer.length);
    else
        *cursor = (weft_cursor_t){.left = buffer.length,
                                  .kind = WEFT_BUFFER_DOMAIN,
                                  .foreign = {buffer.domain, buffer.context, buffer.address}};
    return 0;
}

static int start(weft_cursor_t *cursor, const weft_context_t *context, const weft_buffer_t *buffer,
                 weft_direction_t direction)
{
    switch (buffer->kind) {
    case WEFT_BUFFER_BYTES:
        weft_cursor_of_bytes(cursor, buffer->bytes.iov_base, buffer->bytes.iov_len);
        return 0;
    case WEFT_BUFFER_IOV:
        return start_iov(cursor, buffer->iov, direction);
    case WEFT_BUFFER_PACKED:
        return start_packed(cursor, buffer->packed, direction);
    case WEFT_BUFFER_DOMAIN:
        return start_foreign(cursor, context, buffer->domain);
    }
    return weft_fail(-EINVAL, "%d is not a WEFT_BUFFER_* kind of Weft %s", (int)buffer->kind,
                     weft_version());
}

int weft_cursor_init(weft_cursor_t *cursor, weft_context_t *context, const weft_buffer_t *buffer,
                     weft_direction_t direction)
{
    int status = start(cursor, context, buffer, direction);

    return status ? status : weft_cursor_locate(cursor, context);
}

int weft_cursor_of_transfer(weft_cursor_t *cursor, weft_context_t *context,
                            const weft_transfer_t *given, weft_transfer_t *transfer,
                            weft_direction_t direction)
{
    int status = 0;

    if (!given)
        return weft_fail(-EINVAL, "the operation needs a weft_transfer_t");
    if (given->size == sizeof(*given))
        *transfer = *given;
    else
        status = weft_params_read(transfer, sizeof(*transfer), given, "weft_transfer_t");
    if (!status)
        status = weft_cursor_init(cursor, context, &transfer->buffer, direction);
    if (status)
        return status;
    cursor->any_thread |= (transfer->flags & WEFT_ANY_THREAD) != 0;
    transfer->flags &= ~WEFT_ANY_THREAD;
    return 0;
}

/* ---- On a GPU ---- */

/* A piece in the allocation or the host's page of the one before it needs no look-up. */
static int locate_pieces(const weft_cursor_t *cursor, weft_context_t *context, weft_gpu_t **gpu,
                         bool *mixed)
{
    const struct iovec *piece = cursor->iov;
    weft_place_t place = {NULL};
    uintptr_t page = UINTPTR_MAX;
    bool on_host = false;

    for (size_t left = cursor->left; left;
         left -= piece->iov_len < left ? piece->iov_len : left, piece++) {
        uintptr_t address = (uintptr_t)piece->iov_base;
        int status;

        if (!piece->iov_len || address >> 12 == page || weft_place_holds(&place, address, 1))
            continue;
        status = weft_place_find(context, piece->iov_base, &place);
        if (status)
            return status;
        page = address >> 12;
        on_host |= !place.gpu;
        *gpu = *gpu ? *gpu : place.gpu;
        *mixed |= on_host || place.gpu != *gpu;
    }
    return 0;
}

int weft_cursor_find_gpu(weft_cursor_t *cursor, weft_context_t *context)
{
    bool contiguous = cursor->kind == WEFT_BUFFER_BYTES, mixed = false;
    weft_place_t place = {NULL};
    int status;

    if (!cursor->left || cursor->kind > WEFT_BUFFER_IOV)
        return 0;
    status = contiguous ? weft_place_find(context, cursor->bytes, &place)
                        : locate_pieces(cursor, context, &place.gpu, &mixed);
    if (status || !place.gpu)
        return status;
    cursor->on_gpu.start = contiguous ? (const void *)cursor->bytes : cursor->iov;
    cursor->on_gpu.gpu = place.gpu;
    cursor->on_gpu.flow = NULL;
    cursor->kind = contiguous ? WEFT_CURSOR_GPU : mixed ? WEFT_CURSOR_MIXED : WEFT_CURSOR_GPU_IOV;
    cursor->any_thread = true;
    return 0;
}

void weft_cursor_start_flow(weft_cursor_t *cursor, weft_flow_t *flow)
{
    flow->gpu = cursor->on_gpu.gpu;
    flow->near = cursor->kind != WEFT_CURSOR_MIXED;
    flow->length = cursor->offset + cursor->left;
    flow->only_piece = (struct iovec){(void *)cursor->on_gpu.start, flow->length};
    flow->pieces = cursor->kind == WEFT_CURSOR_GPU ? &flow->only_piece : cursor->on_gpu.start;
    cursor->on_gpu.flow = flow;
}

weft_span_t weft_cursor_span(const weft_cursor_t *cursor, size_t *count)
{
    const struct iovec *iov = cursor->kind == WEFT_BUFFER_IOV ? cursor->iov : cursor->on_gpu.start;
    weft_span_t span = {UINTPTR_MAX, 0};

    *count = 1;
    if (cursor->kind == WEFT_CURSOR_GPU)
        return (weft_span_t){(uintptr_t)iov, (uintptr_t)iov + cursor->left};
    *count = 0;
    for (size_t seen = 0; seen < cursor->offset + cursor->left; ++*count) {
        uintptr_t start = (uintptr_t)iov[*count].iov_base;
        size_t length = iov[*count].iov_len;

        if (length && start < span.start)
            span.start = start;
        if (length && start + length > span.end)
            span.end = start + length;
        seen += length;
    }
    return span;
}

static int copy_staged(const weft_cursor_t *cursor, uint8_t *other, size_t length, bool out)
{
    struct iovec bytes = {NULL, length};
    int status;

    if (!out)
        return weft_flow_write(cursor->on_gpu.flow, cursor->offset, other, length);
    status = weft_flow_read(cursor->on_gpu.flow, cursor->offset, &bytes);
    if (!status)
        memcpy(other, bytes.iov_base, bytes.iov_len);
    return status;
}

/* ---- Bytes in place ---- */

void weft_cursor_advance(weft_cursor_t *cursor, size_t length)
{
    cursor->left -= length;
    cursor->offset += length;
    if (cursor->kind == WEFT_BUFFER_IOV)
        skip_finished_pieces(cursor);
}

uint8_t *weft_cursor_place(const weft_cursor_t *cursor, size_t length)
{
    if (!length || length > cursor->left)
        return NULL;
    if (cursor->kind == WEFT_BUFFER_BYTES)
        return cursor->bytes + cursor->offset;
    if (cursor->kind == WEFT_BUFFER_IOV && length <= cursor->iov->iov_len - cursor->offset)
        return (uint8_t *)cursor->iov->iov_base + cursor->offset;
    return NULL;
}

size_t weft_cursor_peek(const weft_cursor_t *cursor, struct iovec *iov, size_t count,
                        size_t *length)
{
    size_t wanted = *length < cursor->left ? *length : cursor->left;
    size_t offset = cursor->offset, used = 0;

    *length = 0;
    if (cursor->kind == WEFT_BUFFER_BYTES && wanted) {
        iov[used++] = (struct iovec){cursor->bytes + offset, wanted};
        *length = wanted;
    }
    if (cursor->kind != WEFT_BUFFER_IOV)
        return used;
    for (const struct iovec *from = cursor->iov; *length < wanted && used < count; from++) {
        size_t take = from->iov_len - offset;

        if (take > wanted - *length)
            take = wanted - *length;
        if (take)
            iov[used++] = (struct iovec){(char *)from->iov_base + offset, take};
        *length += take;
        offset = 0;
    }
    return used;
}

/* ---- Copying ---- */

static uint64_t address_of(const weft_cursor_t *cursor)
{
    return cursor->foreign.address + cursor->offset;
}

/* Words the failure of one of the caller's callbacks. */
static int blame(const weft_cursor_t *cursor, const char *callback, int status)
{
    /* These mean something else as the result of an operation. */
    status = status >= 0 || status == -EAGAIN ? -EIO : status;
    if (weft_cursor_is_on_gpu(cursor))
        return weft_fail(status, "cannot stage GPU memory through pinned buffers: %s",
                         weft_strerror(status));
    if (cursor->kind == WEFT_BUFFER_PACKED)
        return weft_fail(status, "the buffer's callback could not %s it: %s", callback,
                         weft_strerror(status));
    return weft_fail(status, "the domain '%s' could not %s the buffer at %p: %s",
                     cursor->foreign.domain->name, callback,
                     (void *)(uintptr_t)cursor->foreign.address, weft_strerror(status));
}

bool weft_cursor_is_copyable(const weft_cursor_t *cursor)
{
    return cursor->kind != WEFT_BUFFER_DOMAIN || cursor->foreign.domain->params.pull;
}

/* One end of each copy may be a peer's mapped region, which may hold the other. */
static inline void copy_piece(uint8_t *own, uint8_t *other, size_t length, bool out)
{
    if (own == other)
        return;
    if (length <= WEFT_SHORT_COPY)
        weft_copy_short(out ? other : own, out ? own : other, length);
    else
        memmove(out ? other : own, out ? own : other, length);
}

static inline void copy_pieces(weft_cursor_t *cursor, uint8_t *other, size_t length, bool out)
{
    const struct iovec *piece = cursor->iov;
    size_t offset = cursor->offset;

    cursor->left -= length;
    for (; length > piece->iov_len - offset; piece++, offset = 0) {
        size_t take = piece->iov_len - offset;

        if (take)
            copy_piece((uint8_t *)piece->iov_base + offset, other, take, out);
        other += take;
        length -= take;
    }
    copy_piece((uint8_t *)piece->iov_base + offset, other, length, out);
    cursor->iov = piece;
    cursor->offset = offset + length;
    skip_finished_pieces(cursor);
}

/* Returns what a callback did. */
static inline int copy(weft_cursor_t *cursor, uint8_t *other, size_t length, bool out)
{
    int status = 0;

    if (cursor->kind == WEFT_BUFFER_IOV) {
        copy_pieces(cursor, other, length, out);
        return 0;
    }
    if (cursor->kind == WEFT_BUFFER_BYTES) {
        copy_piece(cursor->bytes + cursor->offset, other, length, out);
    } else if (cursor->kind == WEFT_BUFFER_PACKED) {
        status = out ? cursor->packed.pack(cursor->packed.arg, cursor->offset, other, length)
                     : cursor->packed.unpack(cursor->packed.arg, cursor->offset, other, length);
    } else if (weft_cursor_is_on_gpu(cursor)) {
        status = copy_staged(cursor, other, length, out);
    } else {
        const weft_domain_params_t *domain = &cursor->foreign.domain->params;
        void *context = cursor->foreign.context;

        status = !domain->pull ? -EOPNOTSUPP
                 : out ? domain->pull(domain->arg, context, address_of(cursor), other, length)
                       : domain->push(domain->arg, context, address_of(cursor), other, length);
    }
    weft_cursor_advance(cursor, length);
    return status;
}

int weft_cursor_pack(weft_cursor_t *cursor, void *to, size_t length)
{
    int status = length ? copy(cursor, to, length, true) : 0;

    return status ? blame(cursor, cursor->kind == WEFT_BUFFER_PACKED ? "pack" : "pull", status) : 0;
}

void weft_cursor_unpack(weft_cursor_t *cursor, const void *from, size_t length)
{
    if (cursor->failure)
        weft_cursor_advance(cursor, length);
    else if (length)
        cursor->failure = copy(cursor, (uint8_t *)from, length, false);
}

int weft_cursor_status(const weft_cursor_t *cursor)
{
    if (!cursor->failure)
        return 0;
    return blame(cursor, cursor->kind == WEFT_BUFFER_PACKED ? "unpack" : "push", cursor->failure);
}

/* ---- Keys ---- */

bool weft_cursor_translates(const weft_cursor_t *cursor)
{
    return cursor->kind == WEFT_BUFFER_DOMAIN && cursor->foreign.domain->params.translate;
}

int weft_cursor_translate(const weft_cursor_t *cursor, weft_translation_t translation,
                          weft_keyed_iov_t *pieces, size_t capacity)
{
    const weft_domain_params_t *domain = &cursor->foreign.domain->params;
    size_t left = cursor->left;
    int count;

    translation.size = sizeof(translation);
    translation.context = cursor->foreign.context;
    translation.address = address_of(cursor);
    translation.length = left;
    count = domain->translate(domain->arg, &translation, pieces, capacity);
    if (count == -EOPNOTSUPP && domain->pull)
        return 0;
    if (count <= 0 || (size_t)count > capacity)
        return blame(cursor, "translate", count);
    for (int i = 0; i < count; left -= pieces[i++].length)
        if (pieces[i].length == 0 || pieces[i].length > left)
            return blame(cursor, "soundly translate", -EINVAL);
    return count;
}
