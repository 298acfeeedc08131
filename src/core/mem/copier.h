/*
 * A worker's copies of GPU memory: its pinned buffers, and the batches that are under way.
 *
 * While there are any, a task polls them in each progress, and so the worker does not sleep.
 */
#ifndef WEFT_CORE_COPIER_H
#define WEFT_CORE_COPIER_H

#include "base/gpu.h"

enum { WEFT_SMALL_PINNED = 16 << 10, WEFT_LARGE_PINNED = 512 << 10 };

typedef struct weft_copier {
    weft_list_t depots;   /* one for each GPU */
    weft_list_t finished; /* batches whose `done` is due */
    size_t open;          /* those, and the ones under way */
    weft_task_t task;
} weft_copier_t;

typedef struct weft_depot weft_depot_t;

typedef struct weft_pinned {
    weft_list_t node;
    weft_depot_t *depot;
    uint8_t *bytes;
    size_t size;
} weft_pinned_t;

typedef struct weft_batch weft_batch_t;

/* It runs as a transport's completion does, with the last error set for a failure. */
typedef void (*weft_batch_done_t)(void *arg, int status);

void weft_copier_init(weft_copier_t *copier, weft_queue_t *queue);

/* No batch is open, and every buffer has been put back. */
void weft_copier_destroy(weft_copier_t *copier);

/*
 * Gets a buffer, which may be a small one whatever the `size`. If all are in use it gives -EAGAIN;
 * or, if it is `needed`, waits for a batch that has one, or else pins more.
 */
int weft_pinned_get(weft_copier_t *copier, weft_gpu_t *gpu, size_t size, bool needed,
                    weft_pinned_t **pinned);
void weft_pinned_put(weft_pinned_t *pinned);

/* Starts a batch; NULL if out of memory. `near` says that the GPU's kernels reach all its ranges.
 */
weft_batch_t *weft_batch_begin(weft_copier_t *copier, weft_gpu_t *gpu, weft_gpu_way_t way,
                               bool near);
void weft_batch_add(weft_batch_t *batch, uint64_t to, uint64_t from, size_t length);

/* Gives it a buffer, to put back when it is done. */
void weft_batch_hold(weft_batch_t *batch, weft_pinned_t *pinned);

/* Keeps those of its copies that have not started from doing so. It fails with that status. */
void weft_batch_fail(weft_batch_t *batch, int status);

/* `done` always follows, in a later task, and has any failure. Those of one way come in order. */
void weft_batch_submit(weft_batch_t *batch, weft_batch_done_t done, void *arg);

#endif
