/*
 * The background thread, which connects and moves a worker's data while the application computes.
 *
 * Now and then it looks whether the worker has been polled. If not, it borrows the worker (gate.h),
 * polls it until nothing moves, and sleeps on its interfaces. What would run the application's code
 * becomes a chore (chore.h). The application's next call sends it back to looking.
 */
#ifndef WEFT_CORE_BACKGROUND_H
#define WEFT_CORE_BACKGROUND_H

#include "core/ep/worker.h"

int weft_background_init(weft_worker_t *worker);

/* From any thread: a connection is being made. The first call starts the thread. */
void weft_background_call(weft_worker_t *worker);

/* No thread borrows the worker after this. Call it from outside the gate. */
void weft_background_stop(weft_worker_t *worker);

#endif
