/* Active messages: whole in one segment, or in fragments that the receiver puts together. */
#include <errno.h>

#include "core/pin.h"
#include "core/protocol.h"
#include "core/request.h"

enum { FIRST_HEAD = 16 };

static inline bool ordinary(uint32_t id, uint32_t flags)
{
    return id < WEFT_AM_IDS && flags <= WEFT_MORE;
}

static int check(uint32_t id, uint32_t flags)
{
    if (id >= WEFT_AM_IDS)
        return weft_fail(-EINVAL, "active-message id %u is not below %d", id, WEFT_AM_IDS);
    return flags > WEFT_MORE ? weft_fail(-EINVAL, "a send's only flag is WEFT_MORE") : 0;
}

static __attribute__((noinline)) int inject_slowly(weft_ep_t *ep, uint32_t id, const void *data,
                                                   size_t length, uint32_t flags)
{
    int status = check(id, flags);

    if (!status && length > WEFT_MAX_INJECT)
        return weft_fail(-EMSGSIZE, "cannot inject %zu bytes: the limit is %d (use weft_am_send)",
                         length, WEFT_MAX_INJECT);
    if (!status)
        status = weft_ep_ready(ep);
    return status ? status : ep->send(ep->link, id, data, length, flags);
}

int weft_am_inject(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    if (__builtin_expect(length < ep->inject_limit && ordinary(id, flags), 1))
        return ep->send(ep->link, id, data, length, flags);
    return inject_slowly(ep, id, data, length, flags);
}

/* ---- Sends that are queued, gathered, long or not copied ---- */

/* Sends the cursor's next bytes as one segment, after `head` bytes of a header if there is one. */
static int send_next(weft_request_t *request, uint32_t id, void *header, size_t head)
{
    weft_tl_link_t *link = request->ep->link;
    struct iovec iov[WEFT_TL_MAX_IOV] = {{header, head}};
    size_t first = head != 0, length = head && request->pin ? 0 : link->max_segment - head;
    size_t count =
        weft_cursor_peek(&request->cursor, iov + first, WEFT_TL_MAX_IOV - first, &length);
    uint32_t flags = length == request->cursor.left ? request->flags : 0;
    int status;

    if (request->pin && !head)
        status =
            link->iface->ops->send_zcopy(link, id, iov->iov_base, length, request->pin->region.lkey,
                                         flags, &request->completion);
    else
        status = link->iface->ops->sendv(link, id, iov, first + count, head + length, flags);
    if (status < 0)
        return status;
    request->ep->zcopy_bytes += request->pin ? length : 0;
    weft_cursor_advance(&request->cursor, length);
    return 0;
}

static bool fits_one_segment(const weft_request_t *request)
{
    struct iovec iov[WEFT_TL_MAX_IOV];
    size_t length = request->ep->link->max_segment;

    weft_cursor_peek(&request->cursor, iov, WEFT_TL_MAX_IOV, &length);
    return length == request->cursor.left;
}

static int start(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;
    const weft_cursor_t *cursor = &request->cursor;
    uint8_t header[FIRST_HEAD], *at = header;

    if (ep->device->caps & WEFT_CAP_ZCOPY && cursor->left >= ep->worker->zcopy_min &&
        cursor->left == cursor->iov->iov_len && !request->pin) {
        if (ep->link->iface->ops->room(ep->link))
            return -EAGAIN; /* before a registration that may fail, and be tried again */
        request->pin =
            weft_pin(ep->worker, ep->device->memory, cursor->iov->iov_base, cursor->left);
    }
    if (fits_one_segment(request))
        return send_next(request, request->id, NULL, 0);
    weft_pack(&at, request->id, 8);
    weft_pack(&at, cursor->left, 8);
    return send_next(request, WEFT_ID_FIRST, header, sizeof(header));
}

static int step(weft_request_t *request)
{
    if (!request->started && start(request))
        return -EAGAIN;
    request->started = true;
    while (request->cursor.left)
        if (send_next(request, WEFT_ID_NEXT, NULL, 0))
            return -EAGAIN;
    request->mark = request->ep->link->sent;
    return 0;
}

static int finish(weft_request_t *request, int status)
{
    if (request->pin)
        weft_unpin(request->pin);
    return status;
}

/* `iov` is NULL for the one piece `data`. */
static __attribute__((noinline)) int submit(weft_ep_t *ep, uint32_t id, const struct iovec *iov,
                                            struct iovec data, uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kind = {.step = step, .finish = finish, .carries_data = true};
    weft_request_t *request;

    if (check(id, flags) || weft_request_check(op, 0, 0))
        return -EINVAL;
    request = weft_request_init(op, ep, &kind, flags);
    request->id = id;
    request->buffer = data;
    request->cursor = (weft_cursor_t){iov ? iov : &request->buffer, 0, data.iov_len};
    return weft_request_submit(request);
}

int weft_am_send(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags,
                 weft_op_t *op)
{
    if (__builtin_expect(length < ep->send_limit && ordinary(id, flags), 1) &&
        ep->send(ep->link, id, data, length, flags) == 0)
        return 0;
    return submit(ep, id, NULL, (struct iovec){(void *)data, length}, flags, op);
}

int weft_am_sendv(weft_ep_t *ep, uint32_t id, const struct iovec *iov, size_t count, uint32_t flags,
                  weft_op_t *op)
{
    size_t length = 0;

    for (size_t i = 0; i < count; i++)
        if (__builtin_add_overflow(length, iov[i].iov_len, &length))
            return weft_fail(-EMSGSIZE, "the lengths of a message's %zu pieces overflow", count);
    if (length < ep->send_limit && count <= WEFT_TL_MAX_IOV && ordinary(id, flags) &&
        ep->link->iface->ops->sendv(ep->link, id, iov, count, length, flags) == 0)
        return 0;
    return submit(ep, id, iov, (struct iovec){NULL, length}, flags, op);
}

/* ---- Receiving fragments ---- */

void weft_on_next(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_assembly_t *assembly = &ep->assembly;
    const weft_tl_handler_t *handler = &ep->worker->handlers[assembly->id];

    (void)arg;
    if (!assembly->buffer.data || length > assembly->length - assembly->filled) {
        weft_ep_violation(ep, "a fragment outside any message");
        return;
    }
    memcpy(assembly->buffer.data + assembly->filled, data, length);
    assembly->filled += length;
    if (assembly->filled < assembly->length)
        return;
    if (!ep->closing)
        handler->run(handler->arg, ep, assembly->buffer.data, assembly->length);
    weft_buffer_put(&ep->worker->spare, &assembly->buffer);
}

void weft_on_first(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_assembly_t *assembly = &ep->assembly;
    const uint8_t *cursor = data;
    uint64_t id = length < FIRST_HEAD ? WEFT_AM_IDS : weft_unpack(&cursor, 8);

    if (id >= WEFT_AM_IDS || assembly->buffer.data) {
        weft_ep_violation(ep, "a first fragment that is malformed or out of turn");
        return;
    }
    *assembly = (weft_assembly_t){.id = (uint32_t)id, .length = weft_unpack(&cursor, 8)};
    if (weft_buffer_get(&ep->worker->spare, assembly->length, &assembly->buffer))
        weft_ep_end(ep, -ENOMEM, weft_last_error(), false);
    else
        weft_on_next(arg, ep, cursor, length - FIRST_HEAD);
}
