/* Sends tagged messages: whole in one segment, eagerly in several, or by a rendezvous. */
#include <errno.h>

#include "core/proto/eager.h"
#include "core/proto/keyed.h"
#include "core/proto/rndv.h"
#include "core/proto/tag.h"

typedef struct __attribute__((may_alias)) send {
    weft_rndv_send_t rndv;
    uint64_t tag, user;
} send_t;

static_assert(sizeof(send_t) <= WEFT_OP_ROOM, "it fits in an op");

/* ---- Whole messages ---- */

static inline __attribute__((always_inline)) int send_whole(weft_ep_t *ep, uint64_t tag,
                                                            uint64_t user, const void *data,
                                                            size_t length, uint32_t flags)
{
    uint64_t segment[2 + WEFT_SHORT_COPY / 8];
    size_t head = user ? 16 : 8;
    uint32_t id = user ? WEFT_ID_TAG_USER : WEFT_ID_TAG;
    int status;

    segment[0] = htole64(tag);
    segment[1] = htole64(user);
    if (__builtin_expect(length <= WEFT_SHORT_COPY, 1)) {
        weft_copy_short((uint8_t *)segment + head, data, length);
        status = weft_lane_send(&ep->lane, id, segment, head + length, flags);
    } else {
        struct iovec iov[] = {{segment, head}, {(void *)data, length}};

        status = weft_lane_sendv(&ep->lane, id, iov, 2, head + length, flags);
    }
    if (__builtin_expect(status == 0, 1))
        weft_tag_ep(ep)->credit -= (int64_t)length + WEFT_TAG_OVERHEAD;
    return status;
}

static inline bool affords(weft_ep_t *ep, size_t length)
{
    return (int64_t)length + WEFT_TAG_OVERHEAD <= weft_tag_ep(ep)->credit;
}

static inline bool goes_whole(weft_ep_t *ep, size_t length, uint32_t flags)
{
    return __builtin_expect(length < ep->inject_limit && flags <= WEFT_MORE && affords(ep, length),
                            1);
}

static __attribute__((noinline)) int inject_slowly(weft_ep_t *ep, uint64_t tag, uint64_t user,
                                                   const void *data, size_t length, uint32_t flags)
{
    WEFT_ENTER(ep->worker);
    int status;

    if (flags > WEFT_MORE)
        return weft_fail(-EINVAL, "an inject's only flag is WEFT_MORE");
    if (length > WEFT_MAX_INJECT)
        return weft_fail(-EMSGSIZE, "cannot inject %zu bytes: the limit is %d (use weft_tag_send)",
                         length, WEFT_MAX_INJECT);
    status = weft_ep_ready(ep);
    if (status)
        return status;
    if (affords(ep, length) && weft_list_empty(&ep->queues.held)) {
        status = weft_worker_fetch(ep->worker, &data, length);
        return status ? status : send_whole(ep, tag, user, data, length, flags);
    }
    /* Only progress brings credit, so weft_ep_notify_writable() must not return 0 before it. */
    ep->queues.refusing = true;
    weft_task_post(&weft_tag_ep(ep)->retry);
    return -EAGAIN;
}

int weft_tag_inject(weft_ep_t *ep, uint64_t tag, uint64_t user, const void *data, size_t length,
                    uint32_t flags)
{
    weft_gate_t *gate = &ep->worker->gate;

    if (weft_gate_try(gate) && goes_whole(ep, length, flags))
        return weft_gate_exit(gate, send_whole(ep, tag, user, data, length, flags));
    return inject_slowly(ep, tag, user, data, length, flags);
}

/* ---- Sends that are queued, packed, long or synchronous ---- */

/* A short message that has waited in line goes as it would have gone at once. */
static bool is_plain(const weft_request_t *request)
{
    return request->cursor.kind == WEFT_BUFFER_BYTES && request->cursor.left <= WEFT_SHORT_COPY &&
           !(request->flags & WEFT_SYNC) && !request->ep->lane.device->batches;
}

static int start_whole(send_t *send)
{
    weft_request_t *request = &send->rndv.request;
    int status = send_whole(request->ep, send->tag, send->user, request->cursor.bytes,
                            request->cursor.left, request->flags & WEFT_MORE);

    if (status)
        return status;
    request->cursor.left = 0;
    request->started = true;
    return 0;
}

/*
 * Steps pay on shared memory, and only for the first message since the peer was last heard from:
 * in a stream it has earlier ones to copy. Loopback reaches no other host either, but it batches.
 */
static bool gains_from_steps(weft_request_t *request)
{
    const weft_lane_t *lane = &request->ep->lane;
    weft_tag_ep_t *tags = weft_tag_ep(request->ep);
    uint32_t before = tags->heard;

    tags->heard = (uint32_t)weft_lane_received(lane);
    return tags->heard != before && request->cursor.kind == WEFT_BUFFER_BYTES &&
           (lane->device->caps & (WEFT_CAP_PROCESSES | WEFT_CAP_HOSTS)) == WEFT_CAP_PROCESSES &&
           !lane->device->batches;
}

static int start_eagerly(send_t *send)
{
    weft_request_t *request = &send->rndv.request;
    bool awaits = request->flags & WEFT_SYNC;
    size_t length = request->cursor.left;
    uint64_t head[] = {htole64(send->tag), htole64(send->user), htole64(length),
                       htole64(awaits ? weft_rndv_next_id(request->ep) : 0)};
    int status;

    request->in_steps = gains_from_steps(request);
    status = weft_eager_start(request, WEFT_ID_TAG_FIRST, (struct iovec){head, sizeof(head)});
    if (status)
        return status;
    weft_tag_ep(request->ep)->credit -= (int64_t)length + WEFT_TAG_OVERHEAD;
    if (awaits)
        weft_rndv_await(&send->rndv);
    return 0;
}

static int start_rendezvous(send_t *send, bool starved)
{
    weft_ep_t *ep = send->rndv.request.ep;
    uint64_t head[] = {htole64(send->tag), htole64(send->user), htole64(starved)};

    /* Room comes first, as a registration may fail, and would be tried again each time. */
    if (weft_lane_room(&ep->lane))
        return -EAGAIN;
    weft_rndv_expose(&send->rndv);
    if (weft_rndv_start(&send->rndv, WEFT_ID_TAG_RTS, (struct iovec){head, sizeof(head)}))
        return -EAGAIN;
    weft_tag_ep(ep)->rts_credit--;
    return 0;
}

/* The protocol is chosen as late as this, when the lane and the credit are known. */
static int start(send_t *send)
{
    weft_request_t *request = &send->rndv.request;
    weft_ep_t *ep = request->ep;
    weft_tag_ep_t *tags = weft_tag_ep(ep);
    size_t length = request->cursor.left;
    bool is_short =
        !request->reg && (length <= WEFT_MAX_INJECT ||
                          (length <= WEFT_TAG_MAX_EAGER && length < weft_rndv_min_of(request)));
    bool eager = is_short && affords(ep, length);
    int status = weft_keyed_check(request, &ep->lane);

    if (status)
        return status;
    if (weft_request_is_behind_held(request) || (!eager && !tags->rts_credit))
        return WEFT_HELD;
    if (eager)
        return is_plain(request) ? start_whole(send) : start_eagerly(send);
    /* A sender that has not polled for a while probably has credit waiting. */
    if (is_short && !tags->polled_for_credit) {
        tags->polled_for_credit = true;
        weft_task_post(&tags->retry);
        return -EAGAIN;
    }
    return start_rendezvous(send, is_short);
}

static int step(weft_request_t *request)
{
    send_t *send = (send_t *)request;
    int status = request->started ? 0 : start(send);

    if (status || send->rndv.phase != WEFT_NO_RTS)
        return status;
    status = weft_eager_continue(request);
    if (!status && !(request->flags & WEFT_SYNC))
        request->mark = weft_lane_sent(&request->ep->lane);
    return status;
}

static int submit(weft_ep_t *ep, uint64_t tag, uint64_t user, const weft_cursor_t *cursor,
                  uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kind = {
        .step = step, .finish = weft_rndv_finish, .cancel = weft_rndv_cancel, .carries_data = true};
    send_t *send;

    if (weft_request_check(op, flags, WEFT_MORE | WEFT_SYNC))
        return -EINVAL;
    send = (send_t *)weft_rndv_send_init(op, ep, &kind, flags);
    send->rndv.request.cursor = *cursor;
    send->tag = tag;
    send->user = user;
    if (weft_cursor_is_on_gpu(cursor))
        return weft_rndv_prefetch(&send->rndv, weft_request_submit(&send->rndv.request));
    return weft_request_submit(&send->rndv.request);
}

static __attribute__((noinline)) int submit_bytes(weft_ep_t *ep, uint64_t tag, uint64_t user,
                                                  struct iovec bytes, uint32_t flags, weft_op_t *op)
{
    WEFT_ENTER(ep->worker);
    weft_cursor_t cursor;

    weft_cursor_of_bytes(&cursor, bytes.iov_base, bytes.iov_len);
    return submit(ep, tag, user, &cursor, flags, op);
}

/* ---- The calls ---- */

static __attribute__((noinline)) int submit_on_gpu(weft_ep_t *ep, uint64_t tag, uint64_t user,
                                                   struct iovec bytes, uint32_t flags,
                                                   weft_op_t *op)
{
    weft_cursor_t cursor;
    int status;

    weft_cursor_of_bytes(&cursor, bytes.iov_base, bytes.iov_len);
    status = weft_cursor_find_gpu(&cursor, ep->worker->context);
    return status ? status : submit(ep, tag, user, &cursor, flags, op);
}

static __attribute__((noinline)) int send_any(weft_ep_t *ep, uint64_t tag, uint64_t user,
                                              const void *data, size_t length, uint32_t flags,
                                              weft_op_t *op)
{
    WEFT_ENTER(ep->worker);

    if (weft_is_on_gpu(ep->worker, data))
        return submit_on_gpu(ep, tag, user, (struct iovec){(void *)data, length}, flags, op);
    if (ep->send_limit && goes_whole(ep, length, flags) &&
        send_whole(ep, tag, user, data, length, flags) == 0)
        return 0;
    return submit_bytes(ep, tag, user, (struct iovec){(void *)data, length}, flags, op);
}

/* What a refusal would need is kept beside the segment, which costs less than saving registers. */
int weft_tag_send(weft_ep_t *ep, uint64_t tag, uint64_t user, const void *data, size_t length,
                  uint32_t flags, weft_op_t *op)
{
    struct {
        uint64_t segment[1 + WEFT_SHORT_COPY / 8];
        weft_ep_t *ep;
        const void *data;
        size_t length;
    } call;
    int64_t credit;

    if (__builtin_expect(
            (user | flags) || length > WEFT_SHORT_COPY || !weft_gate_try(&ep->worker->gate), 0))
        return send_any(ep, tag, user, data, length, flags, op);
    credit = weft_tag_ep(ep)->credit - (int64_t)length - WEFT_TAG_OVERHEAD;
    if (__builtin_expect(!ep->send_limit || credit < 0, 0))
        return send_any(ep, tag, 0, data, length, 0, op);
    weft_tag_ep(ep)->credit = credit;
    call.segment[0] = htole64(tag);
    call.ep = ep;
    call.data = data;
    call.length = length;
    weft_copy_short((uint8_t *)(call.segment + 1), data, length);
    if (__builtin_expect(weft_lane_send(&ep->lane, WEFT_ID_TAG, call.segment, 8 + length, 0) == 0,
                         1))
        return weft_gate_exit(&call.ep->worker->gate, 0);
    weft_tag_ep(call.ep)->credit += (int64_t)call.length + WEFT_TAG_OVERHEAD;
    return submit_bytes(call.ep, le64toh(call.segment[0]), 0,
                        (struct iovec){(void *)call.data, call.length}, 0, op);
}

int weft_tag_send_ex(weft_ep_t *ep, uint64_t tag, const weft_transfer_t *given, weft_op_t *op)
{
    weft_transfer_t transfer;
    weft_cursor_t cursor;
    int status =
        weft_cursor_of_transfer(&cursor, ep->worker->context, given, &transfer, WEFT_SOURCE);

    if (status)
        return status;
    if (cursor.kind == WEFT_BUFFER_BYTES)
        return weft_tag_send(ep, tag, transfer.user, cursor.bytes, cursor.left, transfer.flags, op);
    WEFT_ENTER(ep->worker);
    return submit(ep, tag, transfer.user, &cursor, transfer.flags, op);
}

int weft_tag_sendv(weft_ep_t *ep, uint64_t tag, uint64_t user, const struct iovec *iov,
                   size_t count, uint32_t flags, weft_op_t *op)
{
    weft_transfer_t transfer = {
        sizeof(transfer), {WEFT_BUFFER_IOV, .iov = {iov, count}}, .flags = flags, .user = user};

    if (count == 1)
        return weft_tag_send(ep, tag, user, iov->iov_base, iov->iov_len, flags, op);
    return weft_tag_send_ex(ep, tag, &transfer, op);
}
