/* The steps of a put or a get: through a mapping, by the transport, or by messages. */
#include "core/proto/rma_request.h"

#include <errno.h>

#include "core/proto/direct.h"
#include "core/proto/fragment.h"
#include "core/proto/keyed.h"

/* ---- One range, while the cursor ends with it ---- */

static uint64_t next_address(const weft_rma_t *rma)
{
    return rma->end - rma->request.cursor.left;
}

/* It steps again as each copy of the GPU's ends. Those are the request's parts beside its step. */
static int stage_mapped(weft_request_t *request, uint8_t *mapped, bool put)
{
    weft_cursor_t *cursor = &request->cursor;
    int status = 0;

    request->started = true;
    for (size_t length; !status && cursor->left; mapped += length) {
        length = cursor->left < WEFT_LARGE_PINNED ? cursor->left : WEFT_LARGE_PINNED;
        if (put) {
            status = weft_cursor_ready(cursor, &length);
            status = status ? status : weft_cursor_pack(cursor, mapped, length);
        } else if (request->completion.parts > 1 + WEFT_FLOW_DEPTH) {
            status = -EAGAIN;
        } else {
            weft_cursor_unpack(cursor, mapped, length);
            status = weft_cursor_status(cursor);
        }
    }
    return status;
}

static int copy_mapped(weft_rma_t *rma, bool put)
{
    weft_cursor_t *cursor = &rma->request.cursor;
    uint8_t *mapped = weft_rkey_mapped(rma->rkey, next_address(rma));

    if (!mapped)
        return weft_rkey_released();
    if (weft_cursor_is_on_gpu(cursor))
        return stage_mapped(&rma->request, mapped, put);
    if (put)
        return weft_cursor_pack(cursor, mapped, cursor->left);
    weft_cursor_unpack(cursor, mapped, cursor->left);
    return weft_cursor_status(cursor);
}

/* Takes it as far as it can without messages. On 0, they carry anything that is left. */
static int move_directly(weft_rma_t *rma, bool put)
{
    weft_request_t *request = &rma->request;
    weft_rkey_t *rkey = rma->rkey;
    int status;

    if (rkey->way != WEFT_WAY_DIRECT)
        return 0;
    if (rkey->remote.mapped)
        return copy_mapped(rma, put);
    status = weft_direct_move(request, &(weft_direct_t){&rkey->remote, rma->end, put});
    if (status != WEFT_BY_MESSAGES)
        return status ? status : request->completion.status;
    rkey->way = WEFT_WAY_MESSAGES;
    return 0;
}

static int send_data(weft_rma_t *rma)
{
    weft_request_t *request = &rma->request;
    weft_ep_t *ep = request->ep;
    bool on_gpu = rma->rkey->on_gpu;

    if (on_gpu)
        request->flags |= WEFT_MORE; /* its GPU_END follows */
    /* If its last put was flushed, this one will be too, and the two can share a packet. */
    if (!ep->ledger.unapplied && ep->lane.device->batches) {
        ep->ledger.put_at = weft_now();
        request->flags |= ep->ledger.flushes_puts ? WEFT_FOLLOWED : 0;
    }
    while (request->cursor.left) {
        uint64_t head[] = {htole64(rma->rkey->id), htole64(next_address(rma))};
        int status = weft_send_fragment(request, &ep->lane, on_gpu ? WEFT_ID_GPU_PUT : WEFT_ID_PUT,
                                        (struct iovec){head, WEFT_PUT_HEAD});

        if (status)
            return status;
        ep->ledger.unapplied = request->started = true;
        rma->owes_end = on_gpu;
    }
    return 0;
}

/* ---- All ranges ---- */

/* A get stops at the first range that needs messages. */
static int move(weft_rma_t *rma, bool put)
{
    weft_request_t *request = &rma->request;
    weft_cursor_t *cursor = &request->cursor;
    int status = weft_rkey_resolve(rma->rkey, request->ep);

    if (!status)
        status = weft_keyed_check(request, &request->ep->lane);
    if (!status && rma->rkey->way == WEFT_WAY_DIRECT && !rma->rkey->remote.mapped)
        weft_direct_prepare(request, put);
    while (!status && weft_rma_find_range(rma) && (put || rma->rkey->way == WEFT_WAY_DIRECT)) {
        request->flags = rma->later ? WEFT_MORE : rma->flags;
        cursor->left -= rma->later;
        status = move_directly(rma, put);
        if (!status && put)
            status = send_data(rma);
        cursor->left += rma->later;
        weft_cursor_advance(cursor, 0);
    }
    return status;
}

static int divert(weft_rma_t *rma, bool put)
{
    weft_request_t *request = &rma->request;

    return request->ep->bond && rma->divert && !request->started
               ? rma->divert(request, put, rma->rkey, next_address(rma))
               : WEFT_NOT_DIVERTED;
}

int weft_rma_step_put(weft_request_t *request)
{
    int status = divert((weft_rma_t *)request, true);

    if (status != WEFT_NOT_DIVERTED)
        return status;
    status = move((weft_rma_t *)request, true);
    if (!status) /* any later segment shows that it has arrived */
        request->mark = weft_lane_sent(&request->ep->lane) + 1;
    return status;
}

/* Asks for the rest of the present range, and for as many more as a GET takes. */
static int ask(weft_rma_t *rma)
{
    weft_request_t *request = &rma->request;
    size_t first = request->cursor.left - rma->later, later = rma->later, count = 1;
    const weft_range_t *range = rma->ranges;
    uint64_t words[1 + 2 * WEFT_GET_RANGES];

    words[0] = htole64(rma->rkey->id);
    words[1] = htole64(rma->end - first);
    words[2] = htole64(first);
    for (; later && count < WEFT_GET_RANGES; later -= range++->length) {
        words[1 + 2 * count] = htole64(rma->base + range->address);
        words[2 + 2 * count] = htole64(range->length);
        count += range->length != 0;
    }
    if (request->ep->queues.waiting_count == WEFT_MAX_WAITING ||
        weft_lane_send(&request->ep->lane, WEFT_ID_GET, words, 8 + 16 * count,
                       later ? 0 : rma->flags))
        return -EAGAIN;
    request->started = true;
    rma->ranges = range;
    rma->later = later;
    return 0;
}

/* With more ranges than one GET takes, it keeps its place in the queue from each to the next. */
int weft_rma_step_get(weft_request_t *request)
{
    weft_rma_t *rma = (weft_rma_t *)request;
    int status;

    if (request->awaiting)
        return -EAGAIN;
    status = divert(rma, false);
    if (status != WEFT_NOT_DIVERTED)
        return status;
    status = request->completion.status ? request->completion.status : move(rma, false);
    if (status || !request->cursor.left)
        return status;
    if (ask(rma))
        return -EAGAIN;
    if (!rma->later)
        return WEFT_PENDING;
    weft_request_await(request);
    return -EAGAIN;
}

int weft_rma_take_data(weft_request_t *request, const void *data, size_t length)
{
    size_t later = ((weft_rma_t *)request)->later;

    if (length > request->cursor.left - later)
        return -EPROTO;
    weft_cursor_unpack(&request->cursor, data, length);
    if (request->cursor.left > later)
        return WEFT_PENDING;
    weft_request_fail(request, weft_cursor_status(&request->cursor));
    return 0;
}
