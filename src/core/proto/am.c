/* Sends active messages: whole in one segment, eagerly in several, or by a rendezvous. */
#include "core/proto/am.h"

#include <errno.h>

#include "core/proto/eager.h"
#include "core/proto/keyed.h"
#include "core/proto/rndv.h"

typedef struct __attribute__((may_alias)) send {
    weft_rndv_send_t rndv;
    uint32_t id;
} send_t;

static_assert(sizeof(send_t) <= WEFT_OP_ROOM, "it fits in an op");

static inline bool ordinary(uint32_t id, uint32_t flags)
{
    return id < WEFT_AM_IDS && flags <= WEFT_MORE;
}

int weft_am_check_id(uint32_t id)
{
    if (id >= WEFT_AM_IDS)
        return weft_fail(-EINVAL, "active-message id %u is not below %d", id, WEFT_AM_IDS);
    return 0;
}

static int check(uint32_t id, uint32_t flags)
{
    return flags > WEFT_MORE ? weft_fail(-EINVAL, "a send's only flag is WEFT_MORE")
                             : weft_am_check_id(id);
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
    return status ? status : weft_lane_send(&ep->lane, id, data, length, flags);
}

int weft_am_inject(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    if (__builtin_expect(length < ep->inject_limit && ordinary(id, flags), 1))
        return weft_lane_send(&ep->lane, id, data, length, flags);
    return inject_slowly(ep, id, data, length, flags);
}

/* ---- Sends that are queued, packed, long or not copied ---- */

static int start(send_t *send)
{
    weft_request_t *request = &send->rndv.request;
    weft_lane_t *lane = &request->ep->lane;
    size_t length = request->cursor.left;
    uint64_t head[] = {htole64(send->id), htole64(length)};
    int status = weft_keyed_check(request, lane);

    /* Room comes first, as a registration may fail, and would be tried again each time. */
    if (status || weft_lane_room(lane))
        return status ? status : -EAGAIN;
    send->rndv.ordered = weft_rndv_expose(&send->rndv);
    if (send->rndv.ordered)
        return weft_rndv_start(&send->rndv, WEFT_ID_AM_RTS, (struct iovec){head, 8});
    weft_keyed_register(request, lane, 0);
    if (length <= weft_lane_max_segment(lane) && !(length && weft_is_keyed(request, lane)) &&
        (length <= WEFT_STAGE || request->cursor.kind == WEFT_BUFFER_BYTES))
        return weft_eager_start(request, send->id, (struct iovec){NULL, 0});
    return weft_eager_start(request, WEFT_ID_AM_FIRST, (struct iovec){head, sizeof(head)});
}

static int step(weft_request_t *request)
{
    send_t *send = (send_t *)request;
    int status = request->started ? 0 : start(send);

    if (status || send->rndv.ordered)
        return status;
    status = weft_eager_continue(request);
    request->mark = status ? 0 : weft_lane_sent(&request->ep->lane);
    return status;
}

static __attribute__((noinline)) int submit(weft_ep_t *ep, uint32_t id, const weft_cursor_t *cursor,
                                            uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kind = {.step = step, .carries_data = true};
    send_t *send;

    if (check(id, flags) || weft_request_check(op, 0, 0))
        return -EINVAL;
    send = (send_t *)weft_rndv_send_init(op, ep, &kind, flags);
    send->rndv.request.cursor = *cursor;
    send->id = id;
    return weft_request_submit(&send->rndv.request);
}

static __attribute__((noinline)) int submit_bytes(weft_ep_t *ep, uint32_t id, const void *data,
                                                  size_t length, uint32_t flags, weft_op_t *op)
{
    weft_cursor_t cursor;

    weft_cursor_of_bytes(&cursor, data, length);
    return submit(ep, id, &cursor, flags, op);
}

int weft_am_send(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags,
                 weft_op_t *op)
{
    if (__builtin_expect(length < ep->send_limit && ordinary(id, flags), 1) &&
        weft_lane_send(&ep->lane, id, data, length, flags) == 0)
        return 0;
    return submit_bytes(ep, id, data, length, flags, op);
}

int weft_am_sendv(weft_ep_t *ep, uint32_t id, const struct iovec *iov, size_t count, uint32_t flags,
                  weft_op_t *op)
{
    weft_cursor_t cursor;
    int status =
        weft_cursor_init(&cursor, ep->worker->context,
                         &(weft_buffer_t){WEFT_BUFFER_IOV, .iov = {iov, count}}, WEFT_SOURCE);

    if (status)
        return status;
    if (cursor.left < ep->send_limit && count <= WEFT_TL_MAX_IOV && ordinary(id, flags) &&
        weft_lane_sendv(&ep->lane, id, iov, count, cursor.left, flags) == 0)
        return 0;
    return submit(ep, id, &cursor, flags, op);
}

int weft_am_send_ex(weft_ep_t *ep, uint32_t id, const weft_transfer_t *given, weft_op_t *op)
{
    weft_transfer_t transfer;
    weft_cursor_t cursor;
    int status =
        weft_cursor_of_transfer(&cursor, ep->worker->context, given, &transfer, WEFT_SOURCE);

    return status ? status : submit(ep, id, &cursor, transfer.flags, op);
}
