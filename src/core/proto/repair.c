/*
 * Repeats the flights that a lost link has left, before anything else goes over the new one.
 *
 * They go one at a time and as messages, over a side of their own. So fences keep their meaning,
 * and a key that the peer refuses fails only its own operation.
 */
#include <errno.h>
#include <stdlib.h>

#include "core/ep/chore.h"
#include "core/ep/flight.h"
#include "core/ep/move.h"
#include "core/proto/piece.h"
#include "core/wireup/side.h"

enum {
    MAX_TRIES = 8,
    PAUSE = 1000000000
}; /* to open a side after a move; nanoseconds between them */

typedef struct repair {
    weft_piece_t piece;
    weft_flight_t *flight; /* NULL unless the piece is under way */
    weft_path_t *path;
    uint32_t moves, tries;
    uint64_t tried_at;
} repair_t;

extern weft_protocol_t weft_repair_protocol;

static repair_t **repair_of(weft_ep_t *ep)
{
    return (repair_t **)weft_ep_state(ep, &weft_repair_protocol);
}

static void repeated(weft_piece_t *piece)
{
    repair_t *repair = weft_container_of(piece, repair_t, piece);
    weft_flight_t *flight = repair->flight;

    repair->flight = NULL;
    if (flight->bond->ep->state != WEFT_EP_OPEN)
        return;
    weft_task_post(&flight->bond->task);
    if (!piece->lost)
        weft_flight_end(flight, piece->status);
    else if (piece->atomic)
        flight->repeatable = false;
}

static void repeat(repair_t *repair, weft_flight_t *flight, weft_ep_t *side)
{
    weft_key_t key = {flight->region, flight->address, flight->length,
                      .access = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC};
    weft_piece_t *piece = &repair->piece;
    bool atomic = flight->kind == WEFT_FLIGHT_ATOMIC;

    key.card_widths = atomic ? flight->atomic.width : 0; /* so that the owner answers it */
    piece->put = flight->kind == WEFT_FLIGHT_PUT;
    piece->atomic = atomic ? &flight->atomic : NULL;
    piece->address = flight->address;
    piece->again = true;
    piece->done = repeated;
    weft_cursor_of_bytes(&piece->cursor, flight->local, flight->local ? flight->length : 0);
    if (!atomic && weft_cursor_locate(&piece->cursor, side->worker->context)) {
        weft_chore_keep_failure(flight->bond->ep, -EIO, weft_last_error());
        return;
    }
    repair->flight = flight;
    weft_piece_start(piece, side, &key);
}

/* NULL until it is open. */
static weft_ep_t *side_for(weft_ep_t *ep, repair_t *repair)
{
    weft_lanes_t *lanes = weft_lanes(ep);

    repair->path = lanes->current ? lanes->current : lanes->count ? lanes->paths : NULL;
    if (repair->path && repair->path->sides[WEFT_REPAIR])
        return repair->path->sides[WEFT_REPAIR]->opened ? repair->path->sides[WEFT_REPAIR]->ep
                                                        : NULL;
    if (repair->tries && weft_now() - repair->tried_at < PAUSE)
        return NULL;
    repair->tried_at = weft_now();
    if (repair->path && repair->tries++ < MAX_TRIES)
        weft_side_open(lanes, repair->path, WEFT_REPAIR);
    else
        weft_chore_keep_failure(
            ep, -EIO,
            "its path has failed, and no connection can be made to repeat its puts and gets");
    return NULL;
}

static void advance(weft_ep_t *ep)
{
    repair_t *repair = *repair_of(ep);
    weft_flight_t *flight;
    weft_ep_t *side;

    if (repair && repair->path &&
        (ep->bond->state != WEFT_BOND_REPAIRING || repair->moves != ep->lane.moves))
        weft_side_drop(repair->path->sides[WEFT_REPAIR]);
    if (ep->state != WEFT_EP_OPEN || ep->bond->state != WEFT_BOND_REPAIRING ||
        (repair && repair->flight))
        return;
    flight = weft_flights_next(ep->bond);
    if (ep->state != WEFT_EP_OPEN)
        return;
    if (!flight) {
        if (repair && repair->path)
            weft_side_drop(repair->path->sides[WEFT_REPAIR]);
        free(repair);
        *repair_of(ep) = NULL;
        weft_move_repaired(ep->bond);
        return;
    }
    if (!repair && !(repair = *repair_of(ep) = calloc(1, sizeof(*repair)))) {
        weft_chore_keep_failure(ep, -ENOMEM, "out of memory to repeat its puts and gets");
        return;
    }
    if (repair->moves != ep->lane.moves)
        repair->tries = 0;
    repair->moves = ep->lane.moves;
    side = side_for(ep, repair);
    if (side)
        repeat(repair, flight, side);
}

static void free_ep(weft_ep_t *ep)
{
    free(*repair_of(ep));
}

weft_protocol_t weft_repair_protocol = {
    .ep_size = sizeof(repair_t *),
    .on_ep = {[WEFT_EP_LANES] = advance, [WEFT_EP_TICK] = advance, [WEFT_EP_FREED] = free_ep},
};
