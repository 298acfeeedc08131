/* Stages a GPU's buffer through pinned memory, in either direction. */
#include "core/mem/flow.h"

#include <errno.h>

enum { MIN_STAGE = 64 << 10 }; /* a shorter copy takes hardly less time */

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The first stage and the last overlap with nothing, so a short message has shorter ones. */
static size_t grain_of(const weft_flow_t *flow)
{
    size_t quarter = flow->length / 4 / MIN_STAGE * MIN_STAGE;

    return quarter ? smaller(quarter, WEFT_LARGE_PINNED) : MIN_STAGE;
}

void weft_flow_end(weft_flow_t *flow)
{
    while (flow->count)
        weft_pinned_put(flow->stages[--flow->count].pinned);
}

uint64_t weft_flow_address(weft_flow_t *flow, size_t offset, size_t *length)
{
    if (!flow->piece)
        flow->piece = flow->pieces;
    while (offset < flow->piece_offset)
        flow->piece_offset -= (--flow->piece)->iov_len;
    while (offset - flow->piece_offset >= flow->piece->iov_len)
        flow->piece_offset += flow->piece++->iov_len;
    offset -= flow->piece_offset;
    *length = smaller(*length, flow->piece->iov_len - offset);
    return (uintptr_t)flow->piece->iov_base + offset;
}

static void add_copies(weft_flow_t *flow, weft_batch_t *batch, weft_gpu_way_t way, size_t offset,
                       uint64_t other, size_t length)
{
    for (size_t take; length; offset += take, other += take, length -= take) {
        uint64_t own;

        take = length;
        own = weft_flow_address(flow, offset, &take);
        weft_batch_add(batch, way == WEFT_INWARD ? own : other, way == WEFT_INWARD ? other : own,
                       take);
    }
}

void weft_flow_gather(weft_flow_t *flow, weft_batch_t *batch, size_t offset, uint64_t from,
                      size_t length)
{
    add_copies(flow, batch, WEFT_INWARD, offset, from, length);
}

static void landed(void *arg, int status)
{
    weft_flow_t *flow = arg;

    flow->ready++;
    if (!flow->status)
        flow->status = status;
    flow->landed(flow, status);
}

/* A batch that goes inward takes the stage's buffer. */
static int start(weft_flow_t *flow, weft_gpu_way_t way, const weft_stage_t *stage)
{
    weft_batch_t *batch = weft_batch_begin(flow->copier, flow->gpu, way, flow->near);

    if (!batch) {
        weft_pinned_put(stage->pinned);
        return -ENOMEM;
    }
    add_copies(flow, batch, way, stage->offset, (uintptr_t)stage->pinned->bytes, stage->length);
    if (way == WEFT_INWARD)
        weft_batch_hold(batch, stage->pinned);
    flow->completion->parts++;
    weft_batch_submit(batch, landed, flow);
    return 0;
}

/* ---- A source ---- */

static int fetch(weft_flow_t *flow, bool needed)
{
    weft_stage_t *stage = &flow->stages[flow->count];
    size_t length = smaller(flow->length - flow->fetched, grain_of(flow));
    int status = weft_pinned_get(flow->copier, flow->gpu, length, needed, &stage->pinned);

    if (status)
        return status;
    stage->offset = flow->fetched;
    stage->length = smaller(length, stage->pinned->size);
    status = start(flow, WEFT_OUTWARD, stage);
    if (status)
        return status;
    flow->fetched += stage->length;
    flow->count++;
    return 0;
}

void weft_flow_prefetch(weft_flow_t *flow)
{
    if (!flow->fetched && flow->length)
        fetch(flow, false);
}

void weft_flow_pass(weft_flow_t *flow, size_t offset)
{
    while (flow->ready && flow->stages->offset + flow->stages->length <= offset) {
        weft_pinned_put(flow->stages->pinned);
        flow->ready--;
        memmove(flow->stages, flow->stages + 1, --flow->count * sizeof(*flow->stages));
    }
}

int weft_flow_read(weft_flow_t *flow, size_t offset, struct iovec *bytes)
{
    const weft_stage_t *stage = flow->stages;
    int status = flow->status;

    if (status)
        return weft_fail(status, "a copy out of GPU memory has failed");
    weft_flow_pass(flow, offset);
    if (!flow->count) {
        flow->fetched = offset;
        status = fetch(flow, true);
    }
    while (!status && flow->count < WEFT_FLOW_DEPTH && flow->fetched < flow->length &&
           fetch(flow, false) == 0)
        continue;
    if (status || !flow->ready)
        return status ? status : -EAGAIN;
    bytes->iov_base = stage->pinned->bytes + (offset - stage->offset);
    bytes->iov_len = smaller(bytes->iov_len, stage->offset + stage->length - offset);
    return 0;
}

/* ---- A sink ---- */

static int push(weft_flow_t *flow)
{
    flow->count = 0;
    if (flow->stages->length)
        return start(flow, WEFT_INWARD, flow->stages);
    weft_pinned_put(flow->stages->pinned);
    return 0;
}

/* Makes the stage one that goes on at the offset, with room for `length` bytes if it can. */
static int find_room(weft_flow_t *flow, size_t offset, size_t length)
{
    weft_stage_t *stage = flow->stages;
    int status = 0;

    if (flow->count && (stage->offset + stage->length != offset ||
                        (stage->length && length > stage->pinned->size - stage->length)))
        status = push(flow);
    if (status || flow->count)
        return status;
    *stage = (weft_stage_t){.offset = offset};
    status = weft_pinned_get(flow->copier, flow->gpu, flow->length - offset, true, &stage->pinned);
    flow->count = !status;
    return status;
}

uint8_t *weft_flow_place(weft_flow_t *flow, size_t offset, size_t length)
{
    const weft_stage_t *stage = flow->stages;

    if (!flow->status)
        flow->status = find_room(flow, offset, length);
    return flow->status || length > stage->pinned->size - stage->length
               ? NULL
               : stage->pinned->bytes + stage->length;
}

int weft_flow_write(weft_flow_t *flow, size_t offset, const uint8_t *from, size_t length)
{
    weft_stage_t *stage = flow->stages;

    flow->ended |= offset + length == flow->length;
    while (length && !flow->status && !(flow->status = find_room(flow, offset, length))) {
        uint8_t *to = stage->pinned->bytes + stage->length;
        size_t take = smaller(length, stage->pinned->size - stage->length);

        if (to != from)
            memcpy(to, from, take);
        stage->length += take;
        offset += take;
        from += take;
        length -= take;
        if (flow->ended || stage->length >= smaller(grain_of(flow), stage->pinned->size))
            flow->status = push(flow);
    }
    return flow->status;
}
