/* Put and get, for their initiator: through a mapping, by the transport, or by messages. */
#include "core/proto/rma.h"

#include <errno.h>

#include "core/proto/direct.h"
#include "core/proto/fragment.h"
#include "core/proto/keyed.h"
#include "core/proto/rkey.h"

typedef struct __attribute__((may_alias)) rma {
    weft_request_t request;
    weft_rkey_t *rkey;
    uint64_t end; /* the remote address at which the present range ends */
    uint32_t flags;
    weft_divert_t divert;

    const weft_range_t *ranges; /* those that follow it */
    uint64_t base;              /* of their addresses */
    size_t later;               /* their bytes, with which the buffer ends */
} rma_t;

static_assert(sizeof(rma_t) <= WEFT_OP_ROOM, "it fits in an op");

/* ---- One range, while the cursor ends with it ---- */

static uint64_t next_address(const rma_t *rma)
{
    return rma->end - rma->request.cursor.left;
}

static int copy_mapped(rma_t *rma, bool put)
{
    weft_cursor_t *cursor = &rma->request.cursor;
    uint8_t *mapped = weft_rkey_mapped(rma->rkey, next_address(rma));

    if (!mapped)
        return weft_rkey_released();
    if (put)
        return weft_cursor_pack(cursor, mapped, cursor->left);
    weft_cursor_unpack(cursor, mapped, cursor->left);
    return weft_cursor_status(cursor);
}

/* Takes it as far as it can without messages. On 0, they carry anything that is left. */
static int move_directly(rma_t *rma, bool put)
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

static int send_data(rma_t *rma)
{
    weft_request_t *request = &rma->request;
    weft_ep_t *ep = request->ep;

    /* If its last put was flushed, this one will be too, and the two can share a packet. */
    if (!ep->ledger.unapplied && ep->lane.device->batches) {
        ep->ledger.put_at = weft_now();
        request->flags |= ep->ledger.flushes_puts ? WEFT_FOLLOWED : 0;
    }
    while (request->cursor.left) {
        uint64_t head[] = {htole64(rma->rkey->id), htole64(next_address(rma))};
        int status = weft_send_fragment(request, &ep->lane, WEFT_ID_PUT,
                                        (struct iovec){head, WEFT_PUT_HEAD});

        if (status)
            return status;
        ep->ledger.unapplied = request->started = true;
    }
    return 0;
}

/* ---- All ranges ---- */

/* Says whether a range has bytes left, and makes it the present one. */
static bool find_range(rma_t *rma)
{
    for (; rma->later && rma->request.cursor.left == rma->later; rma->ranges++) {
        rma->end = rma->base + rma->ranges->address + rma->ranges->length;
        rma->later -= rma->ranges->length;
    }
    return rma->request.cursor.left;
}

/* A get stops at the first range that needs messages. */
static int move(rma_t *rma, bool put)
{
    weft_request_t *request = &rma->request;
    weft_cursor_t *cursor = &request->cursor;
    int status = weft_rkey_resolve(rma->rkey, request->ep);

    if (!status)
        status = weft_keyed_check(request, &request->ep->lane);
    if (!status && rma->rkey->way == WEFT_WAY_DIRECT && !rma->rkey->remote.mapped)
        weft_direct_prepare(request, put);
    while (!status && find_range(rma) && (put || rma->rkey->way == WEFT_WAY_DIRECT)) {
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

static int divert(rma_t *rma, bool put)
{
    weft_request_t *request = &rma->request;

    return request->ep->bond && rma->divert && !request->started
               ? rma->divert(request, put, rma->rkey, next_address(rma))
               : WEFT_NOT_DIVERTED;
}

static int step_put(weft_request_t *request)
{
    int status = divert((rma_t *)request, true);

    if (status != WEFT_NOT_DIVERTED)
        return status;
    status = move((rma_t *)request, true);
    if (!status) /* any later segment shows that it has arrived */
        request->mark = weft_lane_sent(&request->ep->lane) + 1;
    return status;
}

/* Asks for the rest of the present range, and for as many more as a GET takes. */
static int ask(rma_t *rma)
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
static int step_get(weft_request_t *request)
{
    rma_t *rma = (rma_t *)request;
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

static int take_data(weft_request_t *request, const void *data, size_t length)
{
    size_t later = ((rma_t *)request)->later;

    if (length > request->cursor.left - later)
        return -EPROTO;
    weft_cursor_unpack(&request->cursor, data, length);
    if (request->cursor.left > later)
        return WEFT_PENDING;
    weft_request_fail(request, weft_cursor_status(&request->cursor));
    return 0;
}

static int check_ranges(weft_ep_t *ep, uint32_t right, size_t length, const weft_target_t *target)
{
    size_t total = 0;

    if (!target->ranges)
        return weft_fail(-EINVAL, "the operation has a count of ranges, and no list of them");
    for (size_t i = 0; i < target->count; i++) {
        uint64_t address = target->address + target->ranges[i].address;
        size_t own = target->ranges[i].length;

        if (!weft_rkey_allows(target->rkey, ep, address, own, right, target->flags))
            return weft_rkey_refuse(target->rkey, ep, address, own, right, target->flags);
        if (__builtin_add_overflow(total, own, &total))
            return weft_fail(-EINVAL, "the lengths of %zu ranges overflow", target->count);
    }
    if (total != length)
        return weft_fail(-EINVAL, "the ranges have %zu bytes and the buffer %zu: make them equal",
                         total, length);
    return 0;
}

int weft_rma_start(weft_ep_t *ep, bool put, const weft_cursor_t *cursor,
                   const weft_target_t *target, weft_op_t *op)
{
    static const weft_request_kind_t kinds[] = {
        {.step = step_get, .reply = take_data, .carries_data = true, .may_stop = true},
        {.step = step_put, .carries_data = true, .may_stop = true},
    };
    uint32_t right = put ? WEFT_ACCESS_WRITE : WEFT_ACCESS_READ;
    rma_t *rma;
    int status = 0;

    if (target->count)
        status = check_ranges(ep, right, cursor->left, target);
    else if (!weft_rkey_allows(target->rkey, ep, target->address, cursor->left, right,
                               target->flags))
        status =
            weft_rkey_refuse(target->rkey, ep, target->address, cursor->left, right, target->flags);
    if (!status)
        status = weft_request_check(op, 0, 0);
    if (status || !cursor->left)
        return status;
    *(put ? &ep->counters.puts : &ep->counters.gets) += !target->as_bulk;
    rma = (rma_t *)weft_request_init(op, ep, &kinds[put], target->flags);
    rma->request.cursor = *cursor;
    rma->rkey = target->rkey;
    rma->end = target->address + cursor->left;
    rma->flags = target->flags;
    rma->ranges = target->ranges;
    rma->base = target->address;
    rma->later = target->count ? cursor->left : 0;
    rma->divert = target->count ? NULL : target->divert;
    return (target->as_bulk ? weft_request_submit_bulk : weft_request_submit)(&rma->request);
}
