/* Keeps and runs a worker's chores. */
#include "core/ep/chore.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/end.h"

typedef struct kept {
    weft_chore_t chore;
    weft_ep_t *ep; /* only its task frees it, and tasks run after chores */
    size_t length;
    int64_t id_or_status;
    uint64_t data[];
} kept_t;

void weft_chore_add(weft_worker_t *worker, weft_chore_t *chore, void (*run)(weft_chore_t *chore))
{
    chore->run = run;
    weft_list_append(&worker->chores, &chore->node);
    __atomic_or_fetch(&worker->gate.barred, WEFT_GATE_CHORES, __ATOMIC_RELAXED);
}

int weft_chores_run(weft_worker_t *worker)
{
    weft_list_t due, *node;
    int count = 0;

    __atomic_and_fetch(&worker->gate.barred, (uint8_t)~WEFT_GATE_CHORES, __ATOMIC_RELAXED);
    weft_list_take(&due, &worker->chores);
    worker->kept_bytes = 0;
    for (; (node = weft_list_pop(&due)); count++) {
        weft_chore_t *chore = weft_container_of(node, weft_chore_t, node);

        chore->run(chore);
    }
    return count;
}

static bool keep(weft_ep_t *ep, int64_t id_or_status, const void *data, size_t length,
                 void (*run)(weft_chore_t *chore))
{
    kept_t *kept = malloc(sizeof(*kept) + length);

    if (!kept)
        return false;
    *kept = (kept_t){.ep = ep, .length = length, .id_or_status = id_or_status};
    weft_copy((uint8_t *)kept->data, data, length);
    ep->worker->kept_bytes += sizeof(*kept) + length;
    weft_chore_add(ep->worker, &kept->chore, run);
    return true;
}

static void deliver(weft_chore_t *chore)
{
    kept_t *kept = weft_container_of(chore, kept_t, chore);
    weft_ep_t *ep = kept->ep;
    const weft_tl_handler_t *handler =
        &(ep->closing ? ep->worker->table->closing : ep->worker->handlers)[kept->id_or_status];

    ep->lane.kept--;
    if (ep->state == WEFT_EP_OPEN)
        handler->run(handler->arg, ep, kept->data, kept->length);
    free(kept);
}

void weft_chore_keep_segment(void *id, weft_ep_t *ep, const void *data, size_t length)
{
    ep->lane.kept++;
    if (!keep(ep, (intptr_t)id, data, length, deliver))
        weft_ep_end(ep, -ENOMEM, "out of memory for a segment that came in the background", false);
}

static void fail(weft_chore_t *chore)
{
    kept_t *kept = weft_container_of(chore, kept_t, chore);

    weft_ep_end(kept->ep, (int)kept->id_or_status, (const char *)kept->data, false);
    free(kept);
}

void weft_chore_keep_failure(weft_ep_t *ep, int status, const char *why)
{
    if (!keep(ep, status, why, strlen(why) + 1, fail))
        weft_ep_end(ep, status, why, false);
}
