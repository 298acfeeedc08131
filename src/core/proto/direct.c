/* Puts and gets by the transport: in place, by its copies, or through a stage of the core's. */
#include "core/proto/direct.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/chore.h"
#include "core/proto/keyed.h"

/* A piece of an iovec that is this long is worth an operation of its own. */
enum { LONG_PIECE = 8 << 10 };

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static int post(weft_request_t *request, const weft_direct_t *direct, weft_tl_rma_t rma,
                weft_tl_completion_t *completion)
{
    weft_ep_t *ep = request->ep;
    int status;

    rma.address = direct->end - request->cursor.left;
    rma.remote = direct->remote;
    rma.flags |= rma.length == request->cursor.left ? request->flags : 0;
    status = weft_lane_move(&ep->lane, direct->put, &rma, completion);
    if (status < 0)
        return status == -EOPNOTSUPP ? WEFT_BY_MESSAGES : status;
    if (request->kind->carries_data)
        weft_ep_note_rma(ep);
    return 0;
}

static int post_keyed(weft_request_t *request, weft_keyed_iov_t *piece, const void *arg)
{
    const weft_direct_t *direct = arg;
    uint32_t most = request->ep->lane.device->max_keyed;
    int status;

    piece->length =
        smaller(piece->length, most && most < WEFT_TL_MAX_KEYED ? most : WEFT_TL_MAX_KEYED);
    status =
        post(request, direct,
             (weft_tl_rma_t){(void *)(uintptr_t)piece->address, piece->length, .lkey = piece->lkey,
                             .flags = WEFT_TL_KEYED | weft_keyed_flags(request)},
             &request->completion);
    request->ep->counters.zcopy_bytes += !status && direct->put ? piece->length : 0;
    return status;
}

static int post_bytes(weft_request_t *request, const weft_direct_t *direct, struct iovec bytes)
{
    weft_ep_t *ep = request->ep;
    int status = post(request, direct, (weft_tl_rma_t){bytes.iov_base, bytes.iov_len, .lkey = 0},
                      &request->completion);

    if (status)
        return status;
    if (direct->put && !(ep->lane.device->caps & WEFT_CAP_ZCOPY))
        ep->counters.zcopy_bytes += bytes.iov_len;
    weft_cursor_advance(&request->cursor, bytes.iov_len);
    return 0;
}

/* A put that is not keyed has finished with its bytes when it returns. */
static int put_staged(weft_request_t *request, const weft_direct_t *direct, size_t length)
{
    uint8_t *stage = weft_worker_stage(request->ep->worker);
    weft_cursor_t rest = request->cursor;
    int status = stage ? weft_cursor_ready(&rest, &length) : -ENOMEM;

    if (!status)
        status = weft_cursor_pack(&rest, stage, length);
    if (!status)
        status = post(request, direct, (weft_tl_rma_t){stage, length, .lkey = 0}, NULL);
    if (!status)
        request->cursor = rest;
    return status;
}

/* One piece of a get, on its way from the transport to the buffer. */
typedef struct staged {
    weft_tl_completion_t completion;
    weft_request_t *request;
    weft_cursor_t to;
    size_t length;
    weft_chore_t chore;
    uint8_t data[];
} staged_t;

static void unstage(weft_chore_t *chore)
{
    staged_t *staged = weft_container_of(chore, staged_t, chore);
    weft_request_t *request = staged->request;
    int status = staged->completion.status;

    if (!status && !request->completion.status) {
        weft_cursor_unpack(&staged->to, staged->data, staged->length);
        weft_request_fail(request, weft_cursor_status(&staged->to));
    }
    free(staged);
    weft_tl_complete(&request->completion, status);
}

static void arrived(weft_tl_completion_t *completion)
{
    staged_t *staged = weft_container_of(completion, staged_t, completion);
    weft_worker_t *worker = staged->request->ep->worker;

    if (worker->borrowed && weft_cursor_is_bound(&staged->to))
        weft_chore_add(worker, &staged->chore, unstage);
    else
        unstage(&staged->chore);
}

static int get_staged(weft_request_t *request, const weft_direct_t *direct, size_t length)
{
    staged_t *staged = malloc(sizeof(*staged) + length);
    int status;

    if (!staged)
        return weft_fail(-ENOMEM, "out of memory for a get");
    *staged = (staged_t){{arrived, 1, 0}, request, request->cursor, .length = length};
    status = post(request, direct, (weft_tl_rma_t){staged->data, length, .lkey = 0},
                  &staged->completion);
    if (status) {
        free(staged);
        return status;
    }
    request->completion.parts++;
    weft_cursor_advance(&request->cursor, length);
    weft_tl_complete(&staged->completion, 0);
    return 0;
}

void weft_direct_prepare(weft_request_t *request, bool put)
{
    if (!request->started)
        weft_keyed_register_pieces(request, &request->ep->lane, put ? 0 : WEFT_TL_LOCAL_WRITE);
    request->started = true;
}

int weft_direct_move(weft_request_t *request, const weft_direct_t *direct)
{
    const weft_lane_t *lane = &request->ep->lane;
    const weft_cursor_t *cursor = &request->cursor;
    int status;

    weft_direct_prepare(request, direct->put);
    status = weft_keyed_post(request, lane, post_keyed, direct);
    while (!status && cursor->left && !request->completion.status) {
        size_t length = smaller(cursor->left, weft_lane_max_copy(lane)), found = length;
        struct iovec bytes;

        weft_cursor_peek(cursor, &bytes, 1, &found);
        if (found && (found == length || found >= LONG_PIECE))
            status = post_bytes(request, direct, bytes);
        else
            status = (direct->put ? put_staged : get_staged)(request, direct,
                                                             smaller(length, WEFT_STAGE));
    }
    return status;
}
