/*
 * The background thread, which finishes a worker's connections while the application computes.
 *
 * While a connection is being made, a timer checks that the worker is polled. If it is not, a
 * thread borrows the worker (gate.h) and polls it, leaving chores (chore.h) for the application's
 * next progress. That thread ends when the connections are made, or the application is back.
 */
#ifndef WEFT_CORE_BACKGROUND_H
#define WEFT_CORE_BACKGROUND_H

#include "core/ep/worker.h"

void weft_background_init(weft_worker_t *worker);

/* No thread borrows the worker after this. Call it from outside the gate. */
void weft_background_stop(weft_worker_t *worker);

/* From any thread: a task has been posted that leads to a connection. */
void weft_background_call(weft_worker_t *worker);

/* Counts an endpoint whose handshake begins (1) or is over (-1). */
void weft_background_count(weft_worker_t *worker, int change);

#endif
