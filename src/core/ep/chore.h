/*
 * Chores: what a worker's next progress does first, in order.
 *
 * The background thread must run none of the application's code, so whatever could lead there
 * becomes a chore: a segment, a completion, a failure. So does the callback after a cancel.
 */
#ifndef WEFT_CORE_CHORE_H
#define WEFT_CORE_CHORE_H

#include "core/ep/ep.h"

/* From inside the gate. */
void weft_chore_add(weft_worker_t *worker, weft_chore_t *chore, void (*run)(weft_chore_t *chore));

/* Returns how many there were. */
int weft_chores_run(weft_worker_t *worker);

/* A handler that keeps a copy of its segment, whose id is its `arg`, as a chore. */
void weft_chore_keep_segment(void *id, weft_ep_t *ep, const void *data, size_t length);

/* Ends an endpoint after the segments that are kept for it. */
void weft_chore_keep_failure(weft_ep_t *ep, int status, const char *why);

#endif
