/* Sends active messages: whole in one segment, in fragments, or by a rendezvous. */
#include <errno.h>

#include "core/fragment.h"
#include "core/protocol.h"
#include "core/pull.h"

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

static bool fits_one_segment(const weft_request_t *request)
{
    struct iovec iov[WEFT_TL_MAX_IOV];
    size_t length = request->ep->link->max_segment;

    weft_cursor_peek(&request->cursor, iov, WEFT_TL_MAX_IOV, &length);
    return length == request->cursor.left && (!request->pin || request->pin->count == 1);
}

/* Says whether it has offered the message to the receiver, who reads it in place. */
static bool offer(weft_request_t *request, uint8_t header[WEFT_FIRST_HEAD + WEFT_OFFER])
{
    weft_ep_t *ep = request->ep;

    if (!weft_offer_worthwhile(ep, request->cursor.left) || ep->waiting_count == WEFT_MAX_WAITING)
        return false;
    request->pin = weft_offer(ep, request->cursor.iov->iov_base, request->cursor.left,
                              header + WEFT_FIRST_HEAD);
    if (request->pin &&
        ep->send(ep->link, WEFT_ID_OFFER, header, WEFT_FIRST_HEAD + WEFT_OFFER, 0) == 0) {
        weft_request_await(request);
        request->offered = true;
        ep->offers_sent++;
        return true;
    }
    weft_unpin(request->pin);
    request->pin = NULL;
    return false;
}

static int take_answer(weft_request_t *request, const void *data, size_t length)
{
    if (length != 1)
        return -EPROTO;
    weft_unpin(request->pin);
    request->pin = NULL;
    request->ep->offers_declined = *(const uint8_t *)data;
    if (!request->ep->offers_declined) {
        request->ep->zcopy_bytes += request->cursor.left;
        request->cursor.left = 0;
        request->mark = request->ep->link->sent;
    }
    return 0;
}

static int start(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;
    const weft_cursor_t *cursor = &request->cursor;
    uint8_t header[WEFT_FIRST_HEAD + WEFT_OFFER], *at = header;
    bool zcopy = ep->device->caps & WEFT_CAP_ZCOPY && cursor->left >= ep->worker->zcopy_min;

    weft_pack(&at, request->id, 8);
    weft_pack(&at, cursor->left, 8);
    if ((zcopy || weft_offer_worthwhile(ep, cursor->left)) &&
        cursor->left == cursor->iov->iov_len && !request->pin) {
        if (ep->link->iface->ops->room(ep->link))
            return -EAGAIN; /* before a registration that may fail, and be tried again */
        if (offer(request, header))
            return 0;
        if (zcopy)
            request->pin =
                weft_pin(ep->worker->context, ep->device, cursor->iov->iov_base, cursor->left, 0);
    }
    if (fits_one_segment(request))
        return weft_send_fragment(request, request->id, NULL, 0);
    return weft_send_fragment(request, WEFT_ID_FIRST, header, WEFT_FIRST_HEAD);
}

static int step(weft_request_t *request)
{
    if (!request->started && start(request))
        return -EAGAIN;
    request->started = true;
    if (request->offered && !request->answered)
        return -EAGAIN; /* nothing may pass it */
    if (weft_send_rest(request, WEFT_ID_NEXT))
        return -EAGAIN;
    request->mark = request->ep->link->sent;
    return 0;
}

/* `iov` is NULL for the one piece `data`. */
static __attribute__((noinline)) int submit(weft_ep_t *ep, uint32_t id, const struct iovec *iov,
                                            struct iovec data, uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kind = {
        .step = step, .reply = take_answer, .carries_data = true};
    weft_request_t *request;

    if (check(id, flags) || weft_request_check(op, 0, 0))
        return -EINVAL;
    request = weft_request_init(op, ep, &kind, flags);
    request->id = id;
    request->offered = false;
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
