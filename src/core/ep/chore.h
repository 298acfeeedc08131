/*
 * Chores: what a worker's next progress does first, in order.
 *
 * The background thread must run none of the application's code, so whatever could lead there
 * becomes a chore: a message, a completion, a failure. So does the callback after a cancel.
 */
#ifndef WEFT_CORE_CHORE_H
#define WEFT_CORE_CHORE_H

#include "core/ep/ep.h"

/* From inside the gate. */
void weft_chore_add(weft_worker_t *worker, weft_chore_t *chore, void (*run)(weft_chore_t *chore));

/* Returns how many there were. */
int weft_chores_run(weft_worker_t *worker);

/*
 * The background thread's handler, whose `arg` is the segment's id. It handles what it may, and
 * keeps a copy of the rest. Only an active message lets its endpoint's later segments pass.
 */
void weft_chore_sort_segment(void *id, weft_ep_t *ep, const void *data, size_t length);

/* Ends an endpoint at once; or, on the background thread, after the segments that are kept for it.
 */
void weft_chore_keep_failure(weft_ep_t *ep, int status, const char *why);

#endif
