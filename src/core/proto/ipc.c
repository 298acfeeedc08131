/* Makes shares, and copies from the views that they give. */
#include "core/proto/ipc.h"

#include <errno.h>
#include <stdlib.h>

typedef struct pull {
    weft_view_t view;
    weft_request_t *request;
} pull_t;

/* The one peer that needs no sign of life is the worker itself, which ends both sides at once. */
static bool is_self(const weft_ep_t *ep)
{
    return !(ep->lane.device->caps & WEFT_CAP_PROCESSES);
}

static void pack_rest(uint8_t *share, uint64_t address, uint64_t length, const uint8_t *key)
{
    uint8_t *at = share + WEFT_PACKED_HANDLE;

    weft_pack(&at, address, 8);
    weft_pack(&at, length, 8);
    weft_pack_bytes(&at, key, WEFT_TL_KEY);
}

bool weft_share_buffer(weft_request_t *request, uint8_t share[WEFT_SHARE], size_t *count)
{
    static const uint8_t no_key[WEFT_TL_KEY];
    const weft_tl_device_t *device = request->ep->lane.device;
    weft_context_t *context = request->ep->worker->context;
    weft_span_t span = weft_cursor_span(&request->cursor, count);
    weft_tl_range_t range = {(void *)span.start, span.end - span.start,
                             .access = WEFT_TL_LIFE_ONLY};
    weft_place_t place;

    if (weft_place_find(context, range.address, &place) ||
        !weft_place_holds(&place, span.start, range.length) ||
        !weft_gpu_export(context, &place, share))
        return false;
    if (!request->reg && !is_self(request->ep) &&
        (!device->memory || weft_reg_make(context, device->memory, &range, &request->reg)))
        return false;
    pack_rest(share, span.start, range.length, request->reg ? request->reg->pieces->key : no_key);
    return true;
}

void weft_share_region(const uint8_t *handle, const weft_tl_remote_t *region,
                       const uint8_t key[WEFT_TL_KEY], uint8_t share[WEFT_SHARE])
{
    memcpy(share, handle, WEFT_PACKED_HANDLE);
    pack_rest(share, region->address, region->length, key);
}

static bool find_life(weft_view_t *view, weft_ep_t *ep)
{
    weft_tl_remote_t *remote = &view->remote;
    weft_detach_t detach;

    if (is_self(ep))
        return true;
    if (ep->queues.moving || weft_lane_attach(&ep->lane, remote, &detach))
        return false;
    if (detach)
        detach(remote);
    return remote->live;
}

bool weft_view_open(weft_view_t *view, weft_ep_t *ep, weft_gpu_t *gpu,
                    const uint8_t share[WEFT_SHARE])
{
    const uint8_t *at = share + WEFT_PACKED_HANDLE;
    const weft_import_t *import = &view->import;
    weft_tl_remote_t *remote = &view->remote;

    *view = (weft_view_t){.moves = ep->lane.moves};
    remote->address = weft_unpack(&at, 8);
    remote->length = weft_unpack(&at, 8);
    weft_unpack_bytes(&at, remote->key, WEFT_TL_KEY);
    if (!weft_ipc_suits(ep) || !find_life(view, ep) ||
        !weft_gpu_import(ep->worker->context, gpu, share, &view->import))
        return false;
    if (remote->address - import->base <= import->size &&
        remote->length <= import->size - (remote->address - import->base))
        return true;
    weft_view_close(view);
    return false;
}

static int check_life(const weft_view_t *view, const weft_ep_t *ep)
{
    const weft_tl_remote_t *remote = &view->remote;

    if (ep->state != WEFT_EP_OPEN)
        return weft_ep_error(ep);
    if (view->moves != ep->lane.moves || ep->queues.moving ||
        (remote->live && __atomic_load_n(remote->live, __ATOMIC_SEQ_CST) != remote->life))
        return weft_fail(-ENOKEY, "%s has released its GPU memory while that was being read",
                         ep->peer);
    return 0;
}

static void pulled(void *arg, int status)
{
    pull_t *pull = arg;
    weft_request_t *request = pull->request;

    weft_request_fail(request, status ? status : check_life(&pull->view, request->ep));
    weft_view_close(&pull->view);
    free(pull);
    weft_tl_complete(&request->completion, 0);
}

int weft_view_pull(weft_view_t *view, weft_request_t *request, uint64_t base,
                   const weft_range_t *ranges)
{
    weft_cursor_t *cursor = &request->cursor;
    pull_t *pull = weft_request_start_flow(request) ? NULL : malloc(sizeof(*pull));
    weft_flow_t *flow = cursor->on_gpu.flow;
    weft_batch_t *batch = pull ? weft_batch_begin(flow->copier, flow->gpu, WEFT_INWARD,
                                                  flow->near && view->import.near)
                               : NULL;

    if (!batch) {
        weft_view_close(view);
        free(pull);
        return weft_fail(-ENOMEM, "out of memory to copy from a peer's GPU");
    }
    for (; cursor->left; ranges++) {
        size_t length = ranges->length < cursor->left ? ranges->length : cursor->left;

        weft_flow_gather(flow, batch, cursor->offset, base + ranges->address + view->import.shift,
                         length);
        weft_cursor_advance(cursor, length);
    }
    *pull = (pull_t){*view, request};
    view->import.entry = NULL;
    request->started = true;
    request->completion.parts++;
    weft_batch_submit(batch, pulled, pull);
    return 0;
}
