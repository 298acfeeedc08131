/* Put and get: by a copy through a mapping, by the transport, or by messages to the owner. */
#include "core/rma.h"

#include <inttypes.h>

#include "core/protocol.h"

int weft_rma_refuse(const weft_ep_t *ep, const weft_rkey_t *rkey, uint64_t address, size_t length,
                    uint32_t right, uint32_t flags)
{
    if (!rkey || rkey->ep_serial != ep->serial)
        return weft_fail(-EINVAL, "the operation needs a key that was unpacked for its endpoint");
    if (flags > WEFT_MORE)
        return weft_fail(-EINVAL, "the operation's only flag is WEFT_MORE");
    if (!(rkey->remote.access & right))
        return weft_fail(-EACCES, "the peer's region was registered without WEFT_ACCESS_%s",
                         right == WEFT_ACCESS_READ    ? "READ"
                         : right == WEFT_ACCESS_WRITE ? "WRITE"
                                                      : "ATOMIC");
    return weft_fail(-ERANGE,
                     "%zu bytes at 0x%" PRIx64 " are outside the peer's region, which is %" PRIu64
                     " bytes at 0x%" PRIx64,
                     length, address, rkey->remote.length, rkey->remote.address);
}

weft_request_t *weft_rma_request(weft_op_t *op, weft_ep_t *ep, const weft_request_kind_t *kind,
                                 const void *data, size_t length, uint64_t address,
                                 weft_rkey_t *rkey, uint32_t flags)
{
    weft_request_t *request = weft_request_init(op, ep, kind, flags);

    request->buffer = (struct iovec){(void *)data, length};
    request->cursor = (weft_cursor_t){&request->buffer, 0, length};
    request->rma.address = address;
    request->rma.rkey = rkey;
    request->rma.remote = rkey ? &rkey->remote : NULL;
    return request;
}

void weft_rma_advance(weft_request_t *request, size_t length)
{
    weft_cursor_advance(&request->cursor, length);
    request->rma.address += length;
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* ---- By the transport ---- */

static int post(weft_request_t *request, bool put, weft_tl_rma_t rma)
{
    weft_ep_t *ep = request->ep;
    const weft_tl_ops_t *ops = ep->link->iface->ops;
    int status;

    rma.address = request->rma.address;
    rma.remote = request->rma.remote;
    rma.flags |= rma.length == request->cursor.left ? request->flags : 0;
    status = (put ? ops->put : ops->get)(ep->link, &rma, &request->completion);
    if (status < 0)
        return status;
    if (request->kind->carries_data)
        weft_rma_count(ep);
    if (put && (rma.flags & WEFT_TL_KEYED || !ops->send_zcopy))
        ep->zcopy_bytes += rma.length;
    weft_rma_advance(request, rma.length);
    return 0;
}

int weft_rma_post_keyed(weft_request_t *request, bool put, void *local, size_t length,
                        uint32_t lkey)
{
    uint32_t max_keyed = request->ep->device->max_keyed;

    length = smaller(length, max_keyed ? max_keyed : length);
    return post(request, put,
                (weft_tl_rma_t){.local = local,
                                .length = smaller(length, WEFT_TL_MAX_KEYED),
                                .lkey = lkey,
                                .flags = WEFT_TL_KEYED});
}

int weft_rma_direct(weft_request_t *request, bool put)
{
    weft_ep_t *ep = request->ep;
    int status = 0;

    if (!request->started && ep->device->caps & WEFT_CAP_ZCOPY &&
        request->cursor.left >= ep->worker->zcopy_min)
        request->pin = weft_pin(ep->worker->context, ep->device, weft_rma_local(request),
                                request->cursor.left, put ? 0 : WEFT_TL_LOCAL_WRITE);
    request->started = true;
    while (request->cursor.left && !status) {
        uint8_t *local = weft_rma_local(request);
        size_t length = request->cursor.left;
        uint32_t lkey = request->pin ? weft_pin_lkey(request->pin, local, &length) : 0;

        status = request->pin
                     ? weft_rma_post_keyed(request, put, local, length, lkey)
                     : post(request, put,
                            (weft_tl_rma_t){local, smaller(length, ep->link->max_copy), .lkey = 0});
    }
    return status;
}

/* Takes a request as far as it can without messages. -EOPNOTSUPP leaves the rest to them. */
static int step_directly(weft_request_t *request, bool put)
{
    weft_rkey_t *rkey = request->rma.rkey;
    uint8_t *mapped, *local = weft_rma_local(request);
    int status = weft_rkey_resolve(rkey);

    if (status)
        return status;
    if (rkey->remote.mapped) {
        mapped = weft_rma_mapped(rkey, request->rma.address);
        if (!mapped)
            return weft_rma_released();
        memmove(put ? mapped : local, put ? local : mapped, request->cursor.left);
        weft_rma_advance(request, request->cursor.left);
        return 0;
    }
    status = rkey->way == WEFT_WAY_DIRECT ? weft_rma_direct(request, put) : -EOPNOTSUPP;
    if (status != -EOPNOTSUPP)
        return status;
    rkey->way = WEFT_WAY_MESSAGES;
    return 0;
}

/* ---- Put ---- */

static int send_put(weft_ep_t *ep, const void *data, size_t *length, uint64_t address,
                    const weft_rkey_t *rkey, uint32_t flags)
{
    uint8_t head[WEFT_PUT_HEAD], *cursor = head;
    size_t take = smaller(*length, ep->link->max_segment - sizeof(head));
    struct iovec iov[] = {{head, sizeof(head)}, {(void *)data, take}};

    weft_pack(&cursor, rkey->id, 8);
    weft_pack(&cursor, address, 8);
    if (ep->link->iface->ops->sendv(ep->link, WEFT_ID_PUT, iov, 2, sizeof(head) + take,
                                    take == *length ? flags : 0))
        return -EAGAIN;
    ep->ledger.unapplied = true;
    *length = take;
    return 0;
}

int weft_rma_put_some(weft_ep_t *ep, const void *data, size_t *length, uint64_t address,
                      weft_rkey_t *rkey, uint32_t flags)
{
    weft_tl_rma_t rma = {
        (void *)data, smaller(*length, ep->link->max_copy), address, &rkey->remote, 0, flags};
    uint8_t *mapped = weft_rma_mapped(rkey, address);
    int status = -EOPNOTSUPP;

    if (mapped) {
        memmove(mapped, data, *length);
        return 0;
    }
    if (rkey->remote.mapped)
        return weft_rma_released();
    if (rkey->way == WEFT_WAY_DIRECT)
        status = ep->link->iface->ops->put(ep->link, &rma, NULL);
    if (status == 0) {
        weft_rma_count(ep);
        *length = rma.length;
    }
    if (status != -EOPNOTSUPP)
        return status;
    rkey->way = WEFT_WAY_MESSAGES;
    return send_put(ep, data, length, address, rkey, flags);
}

static int step_put(weft_request_t *request)
{
    int status = step_directly(request, true);

    while (!status && request->cursor.left) {
        size_t length = request->cursor.left;

        status = send_put(request->ep, weft_rma_local(request), &length, request->rma.address,
                          request->rma.rkey, request->flags);
        if (!status)
            weft_rma_advance(request, length);
    }
    if (!status)
        request->mark = request->ep->link->sent + 1; /* any later segment shows that it arrived */
    return status;
}

int weft_put_inject(weft_ep_t *ep, const void *data, size_t length, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags)
{
    uint8_t *mapped;
    int status;

    if (__builtin_expect(!weft_rma_allowed(ep, rkey, address, length, WEFT_ACCESS_WRITE, flags), 0))
        return weft_rma_refuse(ep, rkey, address, length, WEFT_ACCESS_WRITE, flags);
    if (length < ep->inject_limit && (mapped = weft_rma_mapped(rkey, address))) {
        weft_copy(mapped, data, length);
        return 0;
    }
    if (length > WEFT_MAX_INJECT)
        return weft_fail(-EMSGSIZE, "cannot inject %zu bytes: the limit is %d (use weft_put)",
                         length, WEFT_MAX_INJECT);
    status = weft_ep_ready(ep);
    if (!status)
        status = weft_rkey_resolve(rkey);
    return status || !length ? status : weft_rma_put_some(ep, data, &length, address, rkey, flags);
}

int weft_put(weft_ep_t *ep, const void *data, size_t length, uint64_t address, weft_rkey_t *rkey,
             uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kind = {.step = step_put, .carries_data = true};
    int status = -EAGAIN;

    if (length < ep->inject_limit && length < ep->send_limit)
        status = weft_put_inject(ep, data, length, address, rkey, flags);
    if (status != -EAGAIN)
        return status;
    if (!weft_rma_allowed(ep, rkey, address, length, WEFT_ACCESS_WRITE, flags))
        return weft_rma_refuse(ep, rkey, address, length, WEFT_ACCESS_WRITE, flags);
    status = weft_request_check(op, 0, 0);
    if (status || !length)
        return status;
    return weft_request_submit(weft_rma_request(op, ep, &kind, data, length, address, rkey, flags));
}

/* ---- Get ---- */

int weft_rma_ask(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;
    uint8_t head[WEFT_GET_HEAD], *cursor = head;

    weft_pack(&cursor, request->rma.rkey->id, 8);
    weft_pack(&cursor, request->rma.address, 8);
    weft_pack(&cursor, request->cursor.left, 8);
    if (ep->waiting_count == WEFT_MAX_WAITING ||
        ep->send(ep->link, WEFT_ID_GET, head, sizeof(head), request->flags))
        return -EAGAIN;
    return WEFT_PENDING;
}

static int step_get(weft_request_t *request)
{
    int status = step_directly(request, false);

    return status || !request->cursor.left ? status : weft_rma_ask(request);
}

static int take_data(weft_request_t *request, const void *data, size_t length)
{
    if (length > request->cursor.left)
        return -EPROTO;
    memcpy(weft_rma_local(request), data, length);
    weft_rma_advance(request, length);
    return request->cursor.left ? WEFT_PENDING : 0;
}

int weft_get(weft_ep_t *ep, void *data, size_t length, uint64_t address, weft_rkey_t *rkey,
             uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kind = {
        .step = step_get, .reply = take_data, .carries_data = true, .refusable = true};
    const uint8_t *mapped;
    int status;

    if (__builtin_expect(!weft_rma_allowed(ep, rkey, address, length, WEFT_ACCESS_READ, flags), 0))
        return weft_rma_refuse(ep, rkey, address, length, WEFT_ACCESS_READ, flags);
    if (length < ep->inject_limit && (mapped = weft_rma_mapped(rkey, address))) {
        weft_copy(data, mapped, length);
        return 0;
    }
    status = weft_request_check(op, 0, 0);
    if (status || !length)
        return status;
    return weft_request_submit(weft_rma_request(op, ep, &kind, data, length, address, rkey, flags));
}
