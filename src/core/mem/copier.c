/* Pins buffers, gathers copies into batches, and polls for their ends. */
#include "core/mem/copier.h"

#include <errno.h>
#include <stdlib.h>

enum {
    SLAB = 2 << 20,   /* is pinned at a time, which takes about a millisecond */
    MAX_OPEN = 1024,  /* batches under way on one GPU; a further one waits for the oldest */
    FEW = 2,          /* so many copies cost less as calls than as a kernel */
    SHARE = 64 << 10, /* the most that one block of the kernel's threads copies */
    LONG = 4 << 20,   /* a copy that dwarfs the cost of its call */
};

static const struct {
    size_t size, slabs; /* past that many, only a buffer that is needed pins more */
} classes[] = {{WEFT_SMALL_PINNED, 1}, {WEFT_LARGE_PINNED, 8}};

typedef struct slab {
    weft_list_t node;
    weft_pinned_t buffers[];
} slab_t;

struct weft_depot {
    weft_list_t node;
    weft_copier_t *copier;
    weft_gpu_t *gpu;
    weft_list_t slabs, spare_buffers[2], spare_batches;
    size_t slab_counts[2];
    weft_list_t running[WEFT_GPU_WAYS];
    size_t running_count;
};

struct weft_batch {
    weft_list_t node;
    weft_depot_t *depot;
    weft_gpu_way_t way;
    bool near;
    void *event;
    weft_list_t held;
    weft_gpu_copy_t *list; /* the copies that have yet to start: `few`, or in a held buffer */
    size_t count, capacity;
    weft_gpu_copy_t few[FEW];
    int status;
    char *why;
    weft_batch_done_t done;
    void *arg;
};

static weft_batch_t *batch_at(weft_list_t *node)
{
    return weft_container_of(node, weft_batch_t, node);
}

static weft_depot_t *depot_at(weft_list_t *node)
{
    return weft_container_of(node, weft_depot_t, node);
}

static weft_depot_t *depot_of(weft_copier_t *copier, weft_gpu_t *gpu)
{
    weft_depot_t *depot;

    for (weft_list_t *node = copier->depots.prev; node != &copier->depots; node = node->prev)
        if (depot_at(node)->gpu == gpu)
            return depot_at(node);
    depot = malloc(sizeof(*depot));
    if (!depot)
        return NULL;
    *depot = (weft_depot_t){.copier = copier, .gpu = gpu};
    weft_list_init(&depot->slabs);
    weft_list_init(&depot->spare_batches);
    for (size_t i = 0; i < 2; i++) {
        weft_list_init(&depot->spare_buffers[i]);
        weft_list_init(&depot->running[i]);
    }
    weft_list_append(&copier->depots, &depot->node);
    return depot;
}

/* ---- Ends ---- */

void weft_batch_fail(weft_batch_t *batch, int status)
{
    if (status && !batch->status) {
        batch->status = status;
        batch->why = strdup(weft_last_error());
    }
}

static void finish(weft_batch_t *batch)
{
    weft_list_t *node;

    while ((node = weft_list_pop(&batch->held)))
        weft_pinned_put(weft_container_of(node, weft_pinned_t, node));
    weft_list_append(&batch->depot->copier->finished, &batch->node);
}

/* Says whether the oldest batch of that way has finished. It runs no callback. */
static bool reap(weft_depot_t *depot, weft_gpu_way_t way, bool wait)
{
    weft_batch_t *batch = batch_at(depot->running[way].next);
    int status;

    if (weft_list_empty(&depot->running[way]))
        return false;
    status = depot->gpu->component->poll(depot->gpu, batch->event, wait);
    if (status == -EAGAIN)
        return false;
    weft_batch_fail(batch, status);
    weft_list_remove(&batch->node);
    depot->running_count--;
    finish(batch);
    return true;
}

static bool wait_for_one(weft_depot_t *depot)
{
    return reap(depot, WEFT_INWARD, true) || reap(depot, WEFT_OUTWARD, true);
}

static void report(weft_batch_t *batch)
{
    weft_batch_done_t done = batch->done;
    int status = batch->status;

    if (status)
        weft_set_error("%s", batch->why ? batch->why : weft_strerror(status));
    free(batch->why);
    batch->depot->copier->open--;
    weft_list_append(batch->depot->spare_batches.next, &batch->node);
    done(batch->arg, status);
}

static void poll_all(weft_task_t *task)
{
    weft_copier_t *copier = weft_container_of(task, weft_copier_t, task);
    weft_list_t due, *next;

    weft_list_each (node, &copier->depots)
        for (weft_gpu_way_t way = 0; way < WEFT_GPU_WAYS; way++)
            while (reap(depot_at(node), way, false))
                continue;
    weft_list_take(&due, &copier->finished);
    while ((next = weft_list_pop(&due)))
        report(batch_at(next));
    if (copier->open)
        weft_task_post(task);
}

/* ---- Pinned buffers ---- */

static int pin_slab(weft_depot_t *depot, bool large)
{
    size_t size = classes[large].size;
    slab_t *slab = malloc(sizeof(*slab) + SLAB / size * sizeof(weft_pinned_t));
    void *bytes;
    int status = slab ? depot->gpu->component->alloc(depot->gpu, WEFT_MEMORY_HOST, SLAB, &bytes)
                      : weft_fail(-ENOMEM, "out of memory for pinned buffers");

    if (status) {
        free(slab);
        return status;
    }
    for (size_t i = 0; i < SLAB / size; i++) {
        slab->buffers[i] =
            (weft_pinned_t){.depot = depot, .bytes = (uint8_t *)bytes + i * size, .size = size};
        weft_list_append(&depot->spare_buffers[large], &slab->buffers[i].node);
    }
    weft_list_append(&depot->slabs, &slab->node);
    depot->slab_counts[large]++;
    return 0;
}

/* A peer that has stopped may keep buffers from coming back, so it waits only for the GPU. */
static int find_spare(weft_depot_t *depot, bool large, bool needed)
{
    weft_list_t *spares = &depot->spare_buffers[large];

    if (!weft_list_empty(spares))
        return 0;
    if (depot->slab_counts[large] < classes[large].slabs)
        return pin_slab(depot, large);
    while (needed && weft_list_empty(spares) && reap(depot, WEFT_INWARD, true))
        continue;
    if (!weft_list_empty(spares))
        return 0;
    return needed && !large ? pin_slab(depot, false) : -EAGAIN;
}

int weft_pinned_get(weft_copier_t *copier, weft_gpu_t *gpu, size_t size, bool needed,
                    weft_pinned_t **pinned)
{
    weft_depot_t *depot = depot_of(copier, gpu);
    bool large = size > WEFT_SMALL_PINNED;
    int status = depot ? find_spare(depot, large, needed)
                       : weft_fail(-ENOMEM, "out of memory for pinned buffers");

    if (status && depot && large && needed) {
        large = false;
        status = find_spare(depot, large, needed);
    }
    if (!status)
        *pinned =
            weft_container_of(weft_list_pop(&depot->spare_buffers[large]), weft_pinned_t, node);
    return status;
}

/* At the front, so that the next copy takes memory that is in the caches. */
void weft_pinned_put(weft_pinned_t *pinned)
{
    weft_list_append(pinned->depot->spare_buffers[pinned->size > WEFT_SMALL_PINNED].next,
                     &pinned->node);
}

/* ---- Batches ---- */

weft_batch_t *weft_batch_begin(weft_copier_t *copier, weft_gpu_t *gpu, weft_gpu_way_t way,
                               bool near)
{
    weft_depot_t *depot = depot_of(copier, gpu);
    weft_list_t *spare = depot ? weft_list_pop(&depot->spare_batches) : NULL;
    weft_batch_t *batch = spare ? batch_at(spare) : depot ? calloc(1, sizeof(*batch)) : NULL;

    if (!batch) {
        weft_set_error("out of memory for a copy of GPU memory");
        return NULL;
    }
    if (depot->running_count >= MAX_OPEN)
        wait_for_one(depot);
    *batch = (weft_batch_t){.depot = depot, .way = way, .near = near, .event = batch->event};
    batch->list = batch->few;
    batch->capacity = FEW;
    weft_list_init(&batch->held);
    return batch;
}

void weft_batch_hold(weft_batch_t *batch, weft_pinned_t *pinned)
{
    weft_list_append(&batch->held, &pinned->node);
}

static void start_one(weft_batch_t *batch, const weft_gpu_copy_t *copy)
{
    weft_gpu_t *gpu = batch->depot->gpu;

    if (!batch->status)
        weft_batch_fail(batch, gpu->component->copy(gpu, batch->way, copy));
}

static void start_list(weft_batch_t *batch)
{
    weft_gpu_t *gpu = batch->depot->gpu;

    if (batch->list == batch->few)
        for (size_t i = 0; i < batch->count; i++)
            start_one(batch, &batch->few[i]);
    else if (!batch->status)
        weft_batch_fail(batch,
                        gpu->component->copy_all(gpu, batch->way, batch->list, batch->count));
    batch->list = batch->few;
    batch->count = 0;
    batch->capacity = FEW;
}

/* Adds a copy to a pinned list, cut to the shares of the kernel's blocks. */
static void add_shares(weft_batch_t *batch, weft_gpu_copy_t rest)
{
    while (rest.length && !batch->status) {
        weft_gpu_copy_t share = {rest.to, rest.from, rest.length < SHARE ? rest.length : SHARE, 0};
        weft_pinned_t *pinned;

        if (batch->count == batch->capacity)
            start_list(batch);
        if (batch->list == batch->few) {
            weft_batch_fail(batch, weft_pinned_get(batch->depot->copier, batch->depot->gpu,
                                                   WEFT_LARGE_PINNED, true, &pinned));
            if (batch->status)
                return;
            weft_batch_hold(batch, pinned);
            batch->list = (weft_gpu_copy_t *)(void *)pinned->bytes;
            batch->capacity = pinned->size / sizeof(share);
        }
        batch->list[batch->count++] = share;
        rest.to += share.length;
        rest.from += share.length;
        rest.length -= share.length;
    }
}

/* Neighbours are not joined: they may be two allocations, across which the driver will not copy. */
void weft_batch_add(weft_batch_t *batch, uint64_t to, uint64_t from, size_t length)
{
    weft_gpu_copy_t copy = {to, from, length, 0};
    bool in_few = batch->list == batch->few;

    if (!batch->near || length >= LONG) {
        start_one(batch, &copy);
    } else if (in_few && batch->count < FEW) {
        batch->few[batch->count++] = copy;
    } else {
        if (in_few)
            batch->count = 0;
        for (size_t i = 0; in_few && i < FEW; i++)
            add_shares(batch, batch->few[i]);
        add_shares(batch, copy);
    }
}

void weft_batch_submit(weft_batch_t *batch, weft_batch_done_t done, void *arg)
{
    weft_depot_t *depot = batch->depot;
    weft_gpu_t *gpu = depot->gpu;
    int status;

    start_list(batch);
    batch->done = done;
    batch->arg = arg;
    status = gpu->component->mark(gpu, batch->way, &batch->event);
    if (status) {
        weft_batch_fail(batch, status);
        gpu->component->drain(gpu, batch->way);
        while (reap(depot, batch->way, true))
            continue;
        finish(batch);
    } else {
        weft_list_append(&depot->running[batch->way], &batch->node);
        depot->running_count++;
    }
    if (!depot->copier->open++)
        weft_task_post(&depot->copier->task);
}

/* ---- Its life ---- */

void weft_copier_init(weft_copier_t *copier, weft_queue_t *queue)
{
    weft_list_init(&copier->depots);
    weft_list_init(&copier->finished);
    weft_task_init(&copier->task, queue, poll_all);
}

static void free_depot(weft_depot_t *depot)
{
    const weft_gpu_component_t *component = depot->gpu->component;

    weft_list_each (node, &depot->spare_batches) {
        if (batch_at(node)->event)
            component->forget(depot->gpu, batch_at(node)->event);
        free(batch_at(node));
    }
    weft_list_each (node, &depot->slabs) {
        slab_t *slab = weft_container_of(node, slab_t, node);

        component->free(depot->gpu, true, slab->buffers->bytes);
        free(slab);
    }
    free(depot);
}

void weft_copier_destroy(weft_copier_t *copier)
{
    weft_list_each (node, &copier->depots)
        free_depot(depot_at(node));
}
