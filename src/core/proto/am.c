/* Sends active messages: whole in one segment, eagerly in several, or by a rendezvous. */
#include "core/proto/am.h"

#include <errno.h>

#include "core/proto/eager.h"
#include "core/proto/keyed.h"
#include "core/proto/rndv.h"

enum { MAX_EAGER = 64 << 10 }; /* of one with a header; a longer one would be copied once more */

typedef struct envelope {
    uint32_t id;
    uint32_t header_length;
    const void *header; /* NULL if it has none */
} envelope_t;

typedef struct __attribute__((may_alias)) send {
    weft_rndv_send_t rndv;
    envelope_t envelope;
} send_t;

static_assert(sizeof(send_t) <= WEFT_OP_ROOM, "it fits in an op");
static_assert(8 + WEFT_MAX_HEADER + WEFT_KEYED_RTS <= WEFT_TL_MIN_SEGMENT, "it fits a segment");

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

static int check(const envelope_t *envelope, uint32_t flags)
{
    uint32_t way = flags & ~WEFT_MORE;

    if (way && !envelope->header)
        return weft_fail(-EINVAL, "without a header, a send's only flag is WEFT_MORE");
    if (way && way != WEFT_SYNC && way != WEFT_EAGER)
        return weft_fail(-EINVAL, "a send's flags are WEFT_MORE, and WEFT_SYNC or WEFT_EAGER");
    return weft_am_check_id(envelope->id);
}

static __attribute__((noinline)) int inject_slowly(weft_ep_t *ep, uint32_t id, const void *data,
                                                   size_t length, uint32_t flags)
{
    WEFT_ENTER(ep->worker);
    int status = check(&(envelope_t){.id = id}, flags);

    if (!status && length > WEFT_MAX_INJECT)
        return weft_fail(-EMSGSIZE, "cannot inject %zu bytes: the limit is %d (use weft_am_send)",
                         length, WEFT_MAX_INJECT);
    if (!status)
        status = weft_ep_ready(ep);
    if (!status)
        status = weft_worker_fetch(ep->worker, &data, length);
    return status ? status : weft_lane_send(&ep->lane, id, data, length, flags);
}

int weft_am_inject(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    weft_gate_t *gate = &ep->worker->gate;

    if (__builtin_expect(weft_gate_try(gate) && length < ep->inject_limit && ordinary(id, flags),
                         1))
        return weft_gate_exit(gate, weft_lane_send(&ep->lane, id, data, length, flags));
    return inject_slowly(ep, id, data, length, flags);
}

/* ---- Sends that have a header, or are queued, packed, long or not copied ---- */

typedef struct head {
    uint64_t words[2 + WEFT_MAX_HEADER / 8];
} head_t;

/* What comes before the data, with its `length`; or before an RTS, without. */
static struct iovec pack_head(head_t *head, const envelope_t *envelope, const size_t *length)
{
    uint64_t *at = head->words;
    size_t padded = envelope->header ? weft_am_padded(envelope->header_length) : 0;

    *at++ = htole64(envelope->id | (envelope->header ? envelope->header_length + 1 : 0) << 8);
    if (length)
        *at++ = htole64(*length);
    if (padded) {
        at[padded / 8 - 1] = 0;
        weft_copy((uint8_t *)at, envelope->header, envelope->header_length);
    }
    return (struct iovec){head->words, 8 * (size_t)(at - head->words) + padded};
}

static bool waits_for_fetch(const weft_request_t *request)
{
    size_t length = request->cursor.left;

    if (request->flags & (WEFT_SYNC | WEFT_EAGER))
        return request->flags & WEFT_SYNC;
    return length > WEFT_MAX_INJECT && (length > MAX_EAGER || length >= weft_rndv_min_of(request));
}

/* Says whether one segment that has room for all of a buffer would get all of it. */
static bool comes_at_once(const weft_cursor_t *cursor)
{
    return cursor->kind == WEFT_BUFFER_BYTES ||
           cursor->left <= (weft_cursor_is_on_gpu(cursor) ? (size_t)WEFT_SMALL_PINNED : WEFT_STAGE);
}

static int start(send_t *send)
{
    const envelope_t *envelope = &send->envelope;
    weft_request_t *request = &send->rndv.request;
    weft_lane_t *lane = &request->ep->lane;
    size_t length = request->cursor.left;
    bool offered = envelope->header && waits_for_fetch(request);
    int status = weft_keyed_check(request, lane);
    head_t head;

    /* Room comes first, as a registration may fail, and would be tried again each time. */
    if (status || weft_lane_room(lane))
        return status ? status : -EAGAIN;
    if (offered)
        weft_rndv_expose(&send->rndv);
    send->rndv.ordered = !envelope->header && weft_rndv_expose(&send->rndv);
    if (offered || send->rndv.ordered)
        return weft_rndv_start(&send->rndv, WEFT_ID_AM_RTS, pack_head(&head, envelope, NULL));
    weft_keyed_register(request, lane, 0);
    if (!envelope->header && length <= weft_lane_max_segment(lane) &&
        !(length && weft_is_keyed(request, lane)) && comes_at_once(&request->cursor))
        return weft_eager_start(request, envelope->id, (struct iovec){NULL, 0});
    return weft_eager_start(request, WEFT_ID_AM_FIRST, pack_head(&head, envelope, &length));
}

static int step(weft_request_t *request)
{
    send_t *send = (send_t *)request;
    int status = request->started ? 0 : start(send);

    if (status || send->rndv.phase != WEFT_NO_RTS)
        return status;
    status = weft_eager_continue(request);
    request->mark = status ? 0 : weft_lane_sent(&request->ep->lane);
    return status;
}

static __attribute__((noinline)) int submit(weft_ep_t *ep, const envelope_t *envelope,
                                            const weft_cursor_t *cursor, uint32_t flags,
                                            weft_op_t *op)
{
    static const weft_request_kind_t kind = {
        .step = step, .finish = weft_rndv_finish, .cancel = weft_rndv_cancel, .carries_data = true};
    send_t *send;

    if (check(envelope, flags) || weft_request_check(op, 0, 0))
        return -EINVAL;
    send = (send_t *)weft_rndv_send_init(op, ep, &kind, flags);
    send->rndv.request.cursor = *cursor;
    send->envelope = *envelope;
    if (weft_cursor_is_on_gpu(cursor))
        return weft_rndv_prefetch(&send->rndv, weft_request_submit(&send->rndv.request));
    return weft_request_submit(&send->rndv.request);
}

/* ---- The calls ---- */

static inline bool sent_whole(weft_ep_t *ep, uint32_t id, const void *data, size_t length,
                              uint32_t flags)
{
    return __builtin_expect(length < ep->send_limit && ordinary(id, flags), 1) &&
           weft_lane_send(&ep->lane, id, data, length, flags) == 0;
}

static __attribute__((noinline)) int send_slowly(weft_ep_t *ep, uint32_t id, const void *data,
                                                 size_t length, uint32_t flags, weft_op_t *op)
{
    WEFT_ENTER(ep->worker);
    weft_cursor_t cursor;

    weft_cursor_of_bytes(&cursor, data, length);
    /* These two have not had the fast way. */
    if (weft_gate_barred(&ep->worker->gate) & (WEFT_GATE_SHARED | WEFT_GATE_GPUS)) {
        int status = weft_cursor_locate(&cursor, ep->worker->context);

        if (status || (!weft_cursor_is_on_gpu(&cursor) && sent_whole(ep, id, data, length, flags)))
            return status;
    }
    return submit(ep, &(envelope_t){.id = id}, &cursor, flags, op);
}

int weft_am_send(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags,
                 weft_op_t *op)
{
    if (weft_gate_try(&ep->worker->gate) && sent_whole(ep, id, data, length, flags))
        return weft_gate_exit(&ep->worker->gate, 0);
    return send_slowly(ep, id, data, length, flags, op);
}

int weft_am_sendv(weft_ep_t *ep, uint32_t id, const struct iovec *iov, size_t count, uint32_t flags,
                  weft_op_t *op)
{
    WEFT_ENTER(ep->worker);
    weft_cursor_t cursor;
    int status =
        weft_cursor_init(&cursor, ep->worker->context,
                         &(weft_buffer_t){WEFT_BUFFER_IOV, .iov = {iov, count}}, WEFT_SOURCE);

    if (status)
        return status;
    if (!weft_cursor_is_on_gpu(&cursor) && cursor.left < ep->send_limit &&
        count <= WEFT_TL_MAX_IOV && ordinary(id, flags) &&
        weft_lane_sendv(&ep->lane, id, iov, count, cursor.left, flags) == 0)
        return 0;
    return submit(ep, &(envelope_t){.id = id}, &cursor, flags, op);
}

static bool sent_whole_with_header(weft_ep_t *ep, const envelope_t *envelope,
                                   const weft_cursor_t *cursor, uint32_t flags)
{
    size_t length = cursor->left, total = 16 + weft_am_padded(envelope->header_length) + length;
    head_t head;

    flags &= ~WEFT_EAGER;
    return cursor->kind == WEFT_BUFFER_BYTES && length <= WEFT_MAX_INJECT &&
           total < ep->send_limit && ordinary(envelope->id, flags) &&
           weft_lane_sendv(
               &ep->lane, WEFT_ID_AM_FIRST,
               (struct iovec[]){pack_head(&head, envelope, &length), {cursor->bytes, length}},
               length ? 2 : 1, total, flags) == 0;
}

int weft_am_send_ex(weft_ep_t *ep, uint32_t id, const weft_transfer_t *given, weft_op_t *op)
{
    WEFT_ENTER(ep->worker);
    weft_transfer_t transfer;
    weft_cursor_t cursor;
    envelope_t envelope;
    int status =
        weft_cursor_of_transfer(&cursor, ep->worker->context, given, &transfer, WEFT_SOURCE);

    if (status)
        return status;
    if (transfer.header_length > WEFT_MAX_HEADER)
        return weft_fail(-EMSGSIZE,
                         "a header has %zu bytes, and the limit is %d: move some to the data",
                         transfer.header_length, WEFT_MAX_HEADER);
    if (transfer.header_length && !transfer.header)
        return weft_fail(-EINVAL, "a transfer has a `header_length`, but no `header`");
    if (transfer.header_length && weft_is_on_gpu(ep->worker, transfer.header))
        return weft_fail(-EINVAL, "a header must be in host memory: only the data may be a GPU's");
    envelope = (envelope_t){id, (uint32_t)transfer.header_length, transfer.header};
    if (envelope.header && sent_whole_with_header(ep, &envelope, &cursor, transfer.flags))
        return 0;
    return submit(ep, &envelope, &cursor, transfer.flags, op);
}
