/* A piece: one put, get or atomic that Weft does for an endpoint, on whichever of its lanes. */
#ifndef WEFT_CORE_PIECE_H
#define WEFT_CORE_PIECE_H

#include "core/ep/request.h"
#include "core/mem/key.h"

typedef struct weft_piece weft_piece_t;
struct weft_piece {
    /* The caller sets these. */
    bool put;
    const weft_atomic_t
        *atomic; /* or NULL; its old value goes to the cursor, unless that is empty */
    weft_cursor_t cursor;
    uint64_t address;
    /* It has been tried before. So it goes by messages, whose key may be refused without harm, and
     * only once the peer has ended the lanes that this side has lost. */
    bool again;
    void (*done)(weft_piece_t *piece); /* with the last error set for a failure */

    int status;
    bool lost; /* with its lane, and so may or may not have taken effect */

    weft_ep_t *lane;
    weft_rkey_t *rkey;
    uint32_t open;
    char *why;
    weft_op_t roll, op, flush;
};

/*
 * Starts one on an open side, or on the endpoint itself. On a side it is done when it has taken
 * effect, and else as any operation is. `done` may run inside this call.
 */
void weft_piece_start(weft_piece_t *piece, weft_ep_t *lane, const weft_key_t *key);

#endif
