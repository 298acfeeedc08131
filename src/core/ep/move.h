/* Takes a bond's lane from one link to the next, through the states of bond.h. */
#ifndef WEFT_CORE_MOVE_H
#define WEFT_CORE_MOVE_H

#include "core/ep/bond.h"

/* Gives an endpoint that has just opened a bond, which is folded. */
void weft_move_start(weft_ep_t *ep);

/* `bond` is all zeros, but for its task. */
void weft_move_unfold(weft_ep_t *ep, weft_bond_t *bond);

/* After either, the caller frees the bond. The first is for one that rests, and has never moved. */
void weft_move_fold(weft_bond_t *bond);
void weft_move_free(weft_bond_t *bond);

/* Keeps a steady lane's new segments back, or lets a paused one go on. */
void weft_move_pause(weft_bond_t *bond, bool paused);

/* Gives up the link, if it has one. The bond's task runs when that has gone. */
void weft_move_halt(weft_bond_t *bond);

/* The upcalls `failed` and `closed`, for that link. */
void weft_move_lose(weft_ep_t *ep, int status, const char *why);
void weft_move_halted(weft_ep_t *ep);

/*
 * Takes the link of a side endpoint, given how many segments the peer has. It says no if some
 * of the others were not kept.
 */
bool weft_move_onto(weft_bond_t *bond, weft_ep_t *side, uint64_t peer_received);

/* The flights of the old link have been repeated. */
void weft_move_repaired(weft_bond_t *bond);

/* Sends what the bond owes: 0 if the endpoint's queues may go on, else -EAGAIN. */
int weft_move_pump(weft_ep_t *ep);

void weft_on_ask(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_ack(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
