/* Finds the keys of a request's buffer, and posts it piece by piece. */
#include "core/proto/keyed.h"

#include <errno.h>

#include "core/mem/local.h"
#include "core/mem/region.h"

enum {
    MAX_PIECES = 16,
    SHORT_PIECE = 1024, /* copying so few bytes costs less than an operation of their own */
};

void weft_keyed_register(weft_request_t *request, const weft_lane_t *lane, uint32_t access)
{
    const weft_cursor_t *cursor = &request->cursor;
    const weft_worker_t *worker = request->ep->worker;
    const uint8_t *bytes;

    if (request->reg || !(lane->device->caps & WEFT_CAP_ZCOPY) || cursor->left < worker->zcopy_min)
        return;
    bytes = weft_cursor_place(cursor, cursor->left);
    if (bytes)
        request->reg = weft_reg_get(worker->context, lane->device, bytes, cursor->left, access);
}

void weft_keyed_register_on_gpu(weft_request_t *request, const weft_lane_t *lane, uint32_t access)
{
    const weft_reg_use_t use = {lane->device->memory, access};
    weft_context_t *context = request->ep->worker->context;
    weft_span_t span;
    size_t count;

    if (request->reg || !(lane->device->caps & WEFT_CAP_ZCOPY) ||
        request->cursor.kind == WEFT_CURSOR_MIXED || request->ep->worker->zcopy_min == SIZE_MAX)
        return;
    span = weft_cursor_span(&request->cursor, &count);
    if (count > 1 && request->cursor.left < count * SHORT_PIECE)
        return;
    request->reg = weft_region_lend_reg(context, &use, span);
    if (!request->reg)
        request->reg = weft_gpu_reg_get(context, &use, span);
}

void weft_keyed_register_pieces(weft_request_t *request, const weft_lane_t *lane, uint32_t access)
{
    const weft_cursor_t *cursor = &request->cursor;
    weft_span_t span;
    size_t count;

    if (weft_cursor_is_on_gpu(cursor)) {
        weft_keyed_register_on_gpu(request, lane, access);
        return;
    }
    weft_keyed_register(request, lane, access);
    if (request->reg || cursor->kind != WEFT_BUFFER_IOV || !(lane->device->caps & WEFT_CAP_ZCOPY) ||
        cursor->left < request->ep->worker->zcopy_min)
        return;
    span = weft_cursor_span(cursor, &count);
    if (cursor->left >= count * SHORT_PIECE)
        request->reg = weft_region_lend_reg(request->ep->worker->context,
                                            &(weft_reg_use_t){lane->device->memory, access}, span);
}

int weft_keyed_check(const weft_request_t *request, const weft_lane_t *lane)
{
    if (weft_cursor_is_copyable(&request->cursor) || weft_is_keyed(request, lane))
        return 0;
    return weft_fail(-EOPNOTSUPP,
                     "the domain '%s' has no pull and push, and %s cannot use its keys",
                     request->cursor.foreign.domain->name, lane->device->component->name);
}

static int find_pieces(const weft_request_t *request, const weft_lane_t *lane,
                       weft_keyed_iov_t pieces[MAX_PIECES])
{
    const weft_cursor_t *cursor = &request->cursor;
    struct iovec bytes;

    if (!request->reg)
        return weft_cursor_translate(cursor, weft_lane_translation(lane), pieces, MAX_PIECES);
    pieces->length = cursor->left;
    if (weft_cursor_is_on_gpu(cursor))
        bytes.iov_base = (void *)(uintptr_t)weft_flow_address(cursor->on_gpu.flow, cursor->offset,
                                                              &pieces->length);
    else
        weft_cursor_peek(cursor, &bytes, 1, &pieces->length);
    pieces->address = (uintptr_t)bytes.iov_base;
    pieces->lkey = weft_reg_lkey(request->reg, bytes.iov_base, &pieces->length);
    return 1;
}

static int post_whole(weft_request_t *request, weft_keyed_iov_t rest, weft_keyed_post_t post,
                      const void *arg)
{
    while (rest.length) {
        weft_keyed_iov_t piece = rest;
        int status = post(request, &piece, arg);

        if (status)
            return status;
        weft_cursor_advance(&request->cursor, piece.length);
        rest.address += piece.length;
        rest.length -= piece.length;
    }
    return 0;
}

int weft_keyed_post(weft_request_t *request, const weft_lane_t *lane, weft_keyed_post_t post,
                    const void *arg)
{
    while (request->cursor.left && weft_is_keyed(request, lane)) {
        weft_keyed_iov_t pieces[MAX_PIECES];
        int count = find_pieces(request, lane, pieces);

        if (count <= 0)
            return count;
        for (int i = 0; i < count; i++) {
            int status = post_whole(request, pieces[i], post, arg);

            if (status)
                return status;
        }
    }
    return 0;
}
