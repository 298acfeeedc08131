/*
 * Between two GPUs of one host, a get copies from the region's view, and a put has the owner copy
 * from the buffer's. Any other takes the usual steps, which stage it or leave it to a card.
 */
#include "core/proto/rma_gpu.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/refusal.h"
#include "core/mem/local.h"
#include "core/proto/ipc.h"

typedef enum phase {
    NEW,
    USUAL,
    PULLING, /* a put that is listed in GPU_PULLs, and is staged if its owner cannot follow them */
} phase_t;

typedef struct __attribute__((may_alias)) gpu_rma {
    weft_rma_t rma;
    phase_t phase;
    size_t length;              /* of the buffer */
    const weft_range_t *ranges; /* all of them, or NULL */
} gpu_rma_t;

static_assert(sizeof(gpu_rma_t) <= WEFT_OP_ROOM, "it fits in an op");

static bool is_between_gpus(const weft_rma_t *rma)
{
    const weft_request_t *request = &rma->request;

    return weft_cursor_is_on_gpu(&request->cursor) && rma->rkey->on_gpu &&
           weft_ipc_suits(request->ep);
}

/* A get's copies outlast its reply, and a put may have to start again. So a flush counts them. */
static int begin(gpu_rma_t *gpu, bool put)
{
    weft_request_t *request = &gpu->rma.request;
    int status = weft_request_stage(request);

    gpu->phase = put && is_between_gpus(&gpu->rma) ? PULLING : USUAL;
    if (!status && (put ? gpu->phase == PULLING : weft_cursor_is_on_gpu(&request->cursor)))
        weft_request_hold_flushes(request);
    return status;
}

/* ---- Gets ---- */

static const uint8_t *key_of_life(const weft_rkey_t *rkey, const weft_ep_t *ep)
{
    for (size_t i = 0; i < rkey->entry_count; i++)
        if (rkey->entries[i].memory == weft_lane_peer_memory(&ep->lane))
            return rkey->entries[i].key;
    return NULL;
}

/* Like a step; or WEFT_NOT_DIVERTED. A worker's own region is held instead of being watched. */
static int pull(gpu_rma_t *gpu)
{
    static const uint8_t no_key[WEFT_TL_KEY];
    weft_request_t *request = &gpu->rma.request;
    const weft_rkey_t *rkey = gpu->rma.rkey;
    weft_context_t *context = request->ep->worker->context;
    bool own = !(request->ep->lane.device->caps & WEFT_CAP_PROCESSES);
    const uint8_t *key = own ? no_key : key_of_life(rkey, request->ep);
    int status = WEFT_NOT_DIVERTED;
    uint8_t share[WEFT_SHARE];
    weft_view_t view;
    weft_mem_t *mem;

    if (!rkey->handle || !key ||
        (own && weft_region_enter(context, rkey->id, rkey->remote.address, rkey->remote.length,
                                  WEFT_ACCESS_READ, &mem)))
        return status;
    weft_share_region(rkey->handle, &rkey->remote, key, share);
    if (weft_view_open(&view, request->ep, request->cursor.on_gpu.gpu, share))
        status = weft_view_pull(&view, request, gpu->rma.base,
                                gpu->ranges ? gpu->ranges : &(weft_range_t){0, gpu->length});
    if (own)
        weft_region_leave(context);
    return status;
}

static int step_get(weft_request_t *request)
{
    gpu_rma_t *gpu = (gpu_rma_t *)request;

    if (gpu->phase == NEW) {
        int status = begin(gpu, false);

        if (!status)
            status = is_between_gpus(&gpu->rma) ? pull(gpu) : WEFT_NOT_DIVERTED;
        if (status != WEFT_NOT_DIVERTED)
            return status;
    }
    return weft_rma_step_get(request);
}

/* ---- Puts ---- */

/* Lists as much of what is left as fits, and advances `rma`. Returns the end of the list. */
static uint8_t *list_pieces(weft_rma_t *rma, uint8_t *at, const uint8_t *end)
{
    weft_cursor_t *cursor = &rma->request.cursor;

    while (end - at >= WEFT_PULL_ENTRY && weft_rma_find_range(rma)) {
        size_t length = cursor->left - rma->later;

        weft_pack(&at, rma->end - length, 8);
        weft_pack(&at, weft_flow_address(cursor->on_gpu.flow, cursor->offset, &length), 8);
        weft_pack(&at, length, 8);
        weft_cursor_advance(cursor, length);
    }
    return at;
}

static void rewind_put(gpu_rma_t *gpu)
{
    weft_rma_t *rma = &gpu->rma;

    rma->request.cursor.left = gpu->length;
    rma->request.cursor.offset = 0;
    rma->end = rma->base + gpu->length;
    rma->ranges = gpu->ranges;
    rma->later = gpu->ranges ? gpu->length : 0;
}

/* The share is that of the whole buffer, however much has been listed. */
static bool share_whole(weft_request_t *request, size_t length, uint8_t share[WEFT_SHARE])
{
    weft_cursor_t cursor = request->cursor;
    size_t count;
    bool shared;

    request->cursor.left = length;
    request->cursor.offset = 0;
    shared = weft_share_buffer(request, share, &count);
    request->cursor = cursor;
    return shared;
}

/* Like a step; or WEFT_NOT_DIVERTED if the buffer cannot be shared. */
static int send_pulls(gpu_rma_t *gpu)
{
    weft_request_t *request = &gpu->rma.request;
    weft_lane_t *lane = &request->ep->lane;
    uint8_t *stage, *at;

    if (!request->cursor.left || weft_lane_room(lane))
        return request->cursor.left ? -EAGAIN : 0;
    stage = at = weft_worker_stage(request->ep->worker);
    if (!stage || !share_whole(request, gpu->length, stage + 8))
        return WEFT_NOT_DIVERTED;
    weft_pack(&at, gpu->rma.rkey->id, 8);
    at += WEFT_SHARE;
    while (request->cursor.left) {
        size_t room = weft_lane_max_segment(lane);
        weft_rma_t rest = gpu->rma;
        const uint8_t *end =
            list_pieces(&rest, at, stage + (room < WEFT_STAGE ? room : WEFT_STAGE));

        if (weft_lane_send(lane, WEFT_ID_GPU_PULL, stage, (size_t)(end - stage), 0))
            return -EAGAIN;
        gpu->rma = rest;
        gpu->rma.owes_end = request->started = true;
    }
    return 0;
}

static void stop_pulling(gpu_rma_t *gpu)
{
    weft_reg_put(gpu->rma.request.reg);
    gpu->rma.request.reg = NULL;
    gpu->phase = USUAL;
    rewind_put(gpu);
}

static int send_end(gpu_rma_t *gpu)
{
    weft_request_t *request = &gpu->rma.request;
    weft_ep_t *ep = request->ep;

    if (ep->queues.waiting_count == WEFT_MAX_WAITING ||
        weft_lane_send(&ep->lane, WEFT_ID_GPU_END, NULL, 0, 0))
        return -EAGAIN;
    gpu->rma.owes_end = false;
    request->mark = 0;
    return WEFT_PENDING;
}

static int step_put(weft_request_t *request)
{
    gpu_rma_t *gpu = (gpu_rma_t *)request;
    int status = gpu->phase == NEW ? begin(gpu, true) : 0;

    if (status)
        return status;
    if (gpu->phase == PULLING && (status = send_pulls(gpu)) == WEFT_NOT_DIVERTED)
        stop_pulling(gpu);
    if (gpu->phase == USUAL && !request->completion.status)
        status = weft_rma_step_put(request);
    if (status == -EAGAIN || !gpu->rma.owes_end)
        return status;
    weft_request_fail(request, status);
    return send_end(gpu);
}

static int take_end(weft_request_t *request, const void *data, size_t length)
{
    gpu_rma_t *gpu = (gpu_rma_t *)request;
    uint8_t refusal;

    if (length != 1)
        return -EPROTO;
    refusal = *(const uint8_t *)data;
    if (gpu->phase == PULLING && refusal == weft_refusal_for(-EXDEV)) {
        stop_pulling(gpu);
        weft_request_retry(request);
    } else {
        weft_request_fail(request, weft_refusal_take(&refusal));
    }
    return 0;
}

/* The owner may be reading its buffer, so only the end of its endpoint stops a put midway. */
static int keep_on(weft_request_t *request, weft_cancel_t how)
{
    (void)request, (void)how;
    return -EBUSY;
}

void weft_rma_involve_gpu(weft_rma_t *rma, bool put)
{
    static const weft_request_kind_t kinds[] = {
        {.step = step_get, .reply = weft_rma_take_data, .carries_data = true, .may_stop = true},
        {.step = step_put, .reply = take_end, .cancel = keep_on, .carries_data = true},
    };
    gpu_rma_t *gpu = (gpu_rma_t *)rma;

    rma->request.kind = &kinds[put];
    rma->divert = NULL;
    rma->owes_end = false;
    gpu->phase = NEW;
    gpu->length = rma->request.cursor.left;
    gpu->ranges = rma->later ? rma->ranges : NULL;
}
