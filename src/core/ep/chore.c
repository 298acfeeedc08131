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

    if (ep->state == WEFT_EP_OPEN || kept->id_or_status < WEFT_AM_IDS)
        handler->run(handler->arg, ep, kept->data, kept->length);
    free(kept);
}

static void deliver_in_turn(weft_chore_t *chore)
{
    weft_container_of(chore, kept_t, chore)->ep->lane.kept--;
    deliver(chore);
}

static bool may_handle(const weft_message_t *message, weft_ep_t *ep, const void *data,
                       size_t length)
{
    uint32_t now = WEFT_IN_BACKGROUND | (ep->closing ? WEFT_WHILE_CLOSING : WEFT_WHILE_OPEN);

    return message && (message->when & now) == now && !ep->lane.kept &&
           !(message->waits && message->waits(ep, data, length));
}

void weft_chore_sort_segment(void *id, weft_ep_t *ep, const void *data, size_t length)
{
    const weft_message_t *message = ep->worker->table->messages[(uintptr_t)id];
    weft_background_t *background = &ep->worker->background;
    bool in_turn = ep->lane.kept || (uintptr_t)id >= WEFT_AM_IDS;

    if (message && (message->when & WEFT_UNNUMBERED) == WEFT_UNNUMBERED) {
        message->handle(id, ep, data, length);
        return;
    }
    if (may_handle(message, ep, data, length)) {
        *(message->when & WEFT_CASUAL ? &background->casual : &background->helped) = true;
        (message->handle_in_background ? message->handle_in_background
                                       : message->handle)(id, ep, data, length);
        return;
    }
    background->casual = true;
    ep->lane.kept += in_turn;
    if (!keep(ep, (intptr_t)id, data, length, in_turn ? deliver_in_turn : deliver))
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
    if (!ep->worker->borrowed || ep->parent || !keep(ep, status, why, strlen(why) + 1, fail))
        weft_ep_end(ep, status, why, false);
}
