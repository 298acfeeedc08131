/* Sends a request's data in segments: gathered, packed, staged, or read in place by a card. */
#include "core/proto/fragment.h"

#include <errno.h>

#include "core/proto/keyed.h"

enum { STEPS = 4, LEAST_STEP = 4096 };

static uint32_t flags_for(const weft_request_t *request, size_t length)
{
    return length == request->cursor.left ? request->flags & WEFT_MORE : 0;
}

/* The same for a segment that the transport copies. */
static uint32_t copy_flags_for(const weft_request_t *request, const weft_lane_t *lane,
                               size_t length)
{
    uint32_t flags = flags_for(request, length);

    if (flags || length != request->cursor.left || !lane->device->batches)
        return flags;
    return request->flags & WEFT_FOLLOWED ? WEFT_TL_FOLLOWED : WEFT_TL_MAY_BATCH;
}

/* The result of a step, given that of such a send. */
static int taken(weft_request_t *request, int status)
{
    if (status != WEFT_PENDING)
        return status;
    weft_request_await_batch(request);
    return 0;
}

static int send_packed(weft_request_t *request, weft_lane_t *lane, uint32_t id, struct iovec header,
                       size_t length)
{
    weft_cursor_t rest = request->cursor;
    uint8_t *place;
    int status;

    if (length > WEFT_STAGE - header.iov_len)
        length = WEFT_STAGE - header.iov_len;
    status = weft_lane_reserve(lane, header.iov_len + length, &place);
    if (status)
        return status;
    weft_copy(place, header.iov_base, header.iov_len);
    status = weft_cursor_pack(&rest, place + header.iov_len, length);
    if (!status)
        status = taken(request, weft_lane_commit(lane, id, header.iov_len + length,
                                                 copy_flags_for(request, lane, length)));
    if (!status)
        request->cursor = rest;
    return status;
}

static int send_staged(weft_request_t *request, weft_lane_t *lane, uint32_t id, struct iovec header,
                       size_t length)
{
    weft_cursor_t *cursor = &request->cursor;
    struct iovec iov[] = {header, {NULL, length}};
    size_t first = !header.iov_len;
    int status = weft_request_start_flow(request);

    if (!status)
        status = weft_flow_read(cursor->on_gpu.flow, cursor->offset, &iov[1]);
    if (status)
        return status;
    length = iov[1].iov_len;
    if (taken(request, weft_lane_sendv(lane, id, iov + first, 2 - first, header.iov_len + length,
                                       copy_flags_for(request, lane, length))))
        return -EAGAIN;
    weft_cursor_advance(cursor, length);
    weft_flow_pass(cursor->on_gpu.flow, cursor->offset);
    return 0;
}

/* The peer idles during the first step and the sender during the last, but each has its cost. */
static size_t room_for(const weft_request_t *request, const weft_lane_t *lane, size_t header)
{
    size_t room = weft_lane_max_segment(lane) - header, step = request->cursor.left / STEPS;

    step = step < LEAST_STEP ? LEAST_STEP : step / LEAST_STEP * LEAST_STEP;
    return request->in_steps && step < room ? step : room;
}

int weft_send_fragment(weft_request_t *request, weft_lane_t *lane, uint32_t id, struct iovec header)
{
    weft_cursor_t *cursor = &request->cursor;
    size_t room = room_for(request, lane, header.iov_len), first = header.iov_len != 0;
    size_t length = cursor->left < room ? cursor->left : room, gathered = length, count;
    struct iovec iov[WEFT_TL_MAX_IOV];

    iov[0] = header;
    count = first + weft_cursor_peek(cursor, iov + first, WEFT_TL_MAX_IOV - first, &gathered);
    if (gathered < length && gathered < WEFT_STAGE)
        return (weft_cursor_is_on_gpu(cursor) ? send_staged : send_packed)(request, lane, id,
                                                                           header, length);
    if (taken(request, weft_lane_sendv(lane, id, iov, count, header.iov_len + gathered,
                                       copy_flags_for(request, lane, gathered))))
        return -EAGAIN;
    weft_cursor_advance(cursor, gathered);
    return 0;
}

typedef struct destination {
    weft_lane_t *lane;
    uint32_t id;
} destination_t;

static int send_in_place(weft_request_t *request, weft_keyed_iov_t *piece, const void *arg)
{
    const destination_t *to = arg;
    int status;

    if (piece->length > weft_lane_max_segment(to->lane))
        piece->length = weft_lane_max_segment(to->lane);
    status = weft_lane_send_zcopy(to->lane, to->id, piece,
                                  flags_for(request, piece->length) | weft_keyed_flags(request),
                                  &request->completion);
    if (status < 0)
        return status;
    request->ep->counters.zcopy_bytes += piece->length;
    return 0;
}

int weft_send_rest(weft_request_t *request, weft_lane_t *lane, uint32_t id, uint32_t abort_id)
{
    int status = request->completion.status;

    if (!request->cursor.left)
        return 0;
    if (!status)
        status = weft_keyed_post(request, lane, send_in_place, &(destination_t){lane, id});
    while (!status && request->cursor.left)
        status = weft_send_fragment(request, lane, id, (struct iovec){NULL, 0});
    if (!status || status == -EAGAIN)
        return status;
    weft_request_fail(request, status);
    return weft_lane_send(lane, abort_id, NULL, 0, 0);
}
