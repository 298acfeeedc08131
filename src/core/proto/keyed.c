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

void weft_keyed_register_pieces(weft_request_t *request, const weft_lane_t *lane, uint32_t access)
{
    const weft_cursor_t *cursor = &request->cursor;
    weft_span_t span = {UINTPTR_MAX, 0};
    size_t count = 0;

    weft_keyed_register(request, lane, access);
    if (request->reg || cursor->kind != WEFT_BUFFER_IOV || !(lane->device->caps & WEFT_CAP_ZCOPY) ||
        cursor->left < request->ep->worker->zcopy_min)
        return;
    for (size_t seen = 0; seen < cursor->offset + cursor->left; count++) {
        uintptr_t start = (uintptr_t)cursor->iov[count].iov_base;
        size_t length = cursor->iov[count].iov_len;

        if (length && start < span.start)
            span.start = start;
        if (length && start + length > span.end)
            span.end = start + length;
        seen += length;
    }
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
