/* Does a piece as up to three operations: a ROLL, the piece itself, and a flush. */
#include "core/proto/piece.h"

#include <stdlib.h>

#include "core/ep/flush.h"
#include "core/proto/atomic.h"
#include "core/proto/rkey.h"
#include "core/proto/rma.h"
#include "core/wireup/side.h"

static void end_part(weft_piece_t *piece, int status)
{
    if (status && !piece->status) {
        piece->status = status;
        piece->lost = piece->lane->state == WEFT_EP_ENDED;
        piece->why = strdup(weft_last_error());
    }
    if (--piece->open)
        return;
    weft_rkey_release(piece->rkey);
    if (piece->why)
        weft_set_error("%s", piece->why);
    free(piece->why);
    piece->done(piece);
}

static void part_done(weft_op_t *op, int status)
{
    end_part(op->arg, status);
}

static weft_op_t *add_part(weft_piece_t *piece, weft_op_t *op)
{
    op->done = part_done;
    op->arg = piece;
    piece->open++;
    return op;
}

static void started(weft_op_t *op, int status)
{
    if (status == WEFT_PENDING)
        ((weft_request_t *)op->internal)->internal = true;
    else
        end_part(op->arg, status);
}

static int step_roll(weft_request_t *request)
{
    return weft_side_call_roll(request->ep);
}

static int call_roll(weft_ep_t *lane, weft_op_t *op)
{
    static const weft_request_kind_t kind = {.step = step_roll};

    return (lane->parent ? weft_request_submit
                         : weft_request_submit_bulk)(weft_request_init(op, lane, &kind, 0));
}

static int move(weft_piece_t *piece, weft_op_t *op)
{
    if (piece->atomic)
        return weft_atomic_start(piece->lane, piece->atomic,
                                 piece->cursor.left ? piece->cursor.bytes : NULL, piece->address,
                                 piece->rkey, 0, op);
    return weft_rma_start(
        piece->lane, piece->put, &piece->cursor,
        &(weft_target_t){piece->rkey, piece->address, .as_bulk = !piece->lane->parent}, op);
}

void weft_piece_start(weft_piece_t *piece, weft_ep_t *lane, const weft_key_t *key)
{
    int status;

    piece->lane = lane;
    piece->rkey = NULL;
    piece->why = NULL;
    piece->lost = false;
    piece->status = 0;
    piece->open = 1;
    status = weft_rkey_make(lane, key, piece->again ? 0 : key->count, &piece->rkey);
    if (!status && piece->again)
        started(&piece->roll, call_roll(lane, add_part(piece, &piece->roll)));
    if (!status)
        started(&piece->op, move(piece, add_part(piece, &piece->op)));
    if (!status && lane->parent && (piece->put || piece->atomic))
        started(&piece->flush, weft_flush_start(lane, add_part(piece, &piece->flush)));
    end_part(piece, status);
}
