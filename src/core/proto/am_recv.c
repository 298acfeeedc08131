/* Keeps the handlers of active messages, and puts together those that are longer than a segment. */
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "core/proto/am.h"
#include "core/proto/eager.h"
#include "core/proto/rndv.h"

typedef struct worker_state {
    uint64_t assembling, limit; /* bytes of the messages that are arriving */
} worker_state_t;

/* The long message that is arriving on an endpoint. */
typedef struct assembly {
    weft_recv_t recv;
    weft_ep_t *ep;
    weft_scratch_t scratch; /* none for one that is being dropped */
    uint64_t length;
    uint32_t id;
    bool open;
} assembly_t;

extern weft_protocol_t weft_am_protocol;

static worker_state_t *state_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_am_protocol);
}

/* ---- Handlers ---- */

static void unhandled(void *id, weft_ep_t *ep, const void *data, size_t length)
{
    (void)data;
    weft_log(WEFT_LOG_WARN,
             "%s sent %zu bytes to id %u, which has no handler, so they are dropped: call "
             "weft_am_handler_set() before weft_progress()",
             ep->peer, length, (unsigned)(uintptr_t)id);
}

int weft_am_handler_set(weft_worker_t *worker, uint32_t id, weft_am_handler_t handler, void *arg)
{
    if (weft_am_check_id(id))
        return -EINVAL;
    worker->handlers[id] = handler ? (weft_tl_handler_t){handler, arg}
                                   : (weft_tl_handler_t){unhandled, (void *)(uintptr_t)id};
    return 0;
}

/* ---- Long messages ---- */

static void deliver(weft_recv_t *recv, int status)
{
    assembly_t *assembly = weft_container_of(recv, assembly_t, recv);
    weft_ep_t *ep = assembly->ep;
    const weft_tl_handler_t *handler = &ep->worker->handlers[assembly->id];

    assembly->open = false;
    if (!assembly->scratch.data)
        return;
    if (!status && !ep->closing && ep->state == WEFT_EP_OPEN)
        handler->run(handler->arg, ep, assembly->scratch.data, assembly->length);
    state_of(ep->worker)->assembling -= assembly->length;
    weft_scratch_put(&ep->worker->spare, &assembly->scratch);
}

/* Says whether the endpoint goes on. A message that nobody would get takes no memory. */
static bool find_room(assembly_t *assembly)
{
    weft_ep_t *ep = assembly->ep;
    worker_state_t *all = state_of(ep->worker);
    const weft_tl_handler_t *handler = &ep->worker->handlers[assembly->id];

    if (ep->closing)
        return true;
    if (handler->run == unhandled) {
        unhandled(handler->arg, ep, NULL, assembly->length);
        return true;
    }
    if (assembly->length > all->limit - all->assembling) {
        weft_ep_refuse(ep,
                       "an active message of %" PRIu64 " bytes does not fit the %" PRIu64
                       " that its receiver has left for those that are arriving: send shorter or "
                       "tagged ones, or raise its WEFT_AM_MEMORY",
                       assembly->length, all->limit - all->assembling);
        return false;
    }
    if (weft_scratch_get(&ep->worker->spare, assembly->length, &assembly->scratch)) {
        weft_ep_refuse(ep, "%s", weft_last_error());
        return false;
    }
    all->assembling += assembly->length;
    return true;
}

/* Both segments start with the id and the length. NULL if the endpoint has ended. */
static weft_recv_t *begin(weft_ep_t *ep, const void *data, size_t size, size_t head)
{
    assembly_t *assembly = weft_ep_state(ep, &weft_am_protocol);

    if (size < head || weft_load64(data, 0) >= WEFT_AM_IDS || assembly->open) {
        weft_ep_violation(ep, "the start of a long message that is malformed or out of turn");
        return NULL;
    }
    *assembly = (assembly_t){
        .ep = ep, .id = (uint32_t)weft_load64(data, 0), .length = weft_load64(data, 1)};
    if (!find_room(assembly))
        return NULL;
    assembly->open = true;
    weft_recv_init(&assembly->recv, ep->worker, deliver, false);
    weft_cursor_of_bytes(&assembly->recv.cursor, assembly->scratch.data,
                         assembly->scratch.data ? assembly->length : 0);
    return &assembly->recv;
}

static void on_first(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    weft_recv_t *recv;
    int status;

    (void)arg;
    if (size >= 16 && !weft_eager_may_start(ep, weft_load64(data, 1), size - 16))
        return;
    recv = begin(ep, data, size, 16);
    if (!recv)
        return;
    status =
        weft_eager_receive(ep, recv, weft_load64(data, 1), (const uint8_t *)data + 16, size - 16);
    if (status != WEFT_PENDING)
        deliver(recv, status);
}

static void on_rts(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    weft_recv_t *recv = begin(ep, data, size, 8 + WEFT_RTS);
    int status;

    (void)arg;
    if (!recv)
        return;
    ep->counters.rts_received++;
    status = weft_rndv_receive(ep, recv, (const uint8_t *)data + 8, size - 8);
    if (status != WEFT_PENDING)
        deliver(recv, status);
}

/* ---- The row ---- */

static void make_worker(weft_worker_t *worker)
{
    uint64_t limit = weft_setting_number(worker->tl.env, "WEFT_AM_MEMORY");

    state_of(worker)->limit = limit == WEFT_AUTO
                                  ? (uint64_t)(sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE))
                                  : limit;
    for (uint32_t id = 0; id < WEFT_AM_IDS; id++)
        weft_am_handler_set(worker, id, NULL, NULL);
}

static const weft_message_t messages[] = {
    {WEFT_ID_AM_FIRST, WEFT_CONNECTED, on_first, NULL},
    {WEFT_ID_AM_RTS, WEFT_CONNECTED, on_rts, NULL},
    {0},
};

weft_protocol_t weft_am_protocol = {
    .messages = messages,
    .worker_size = sizeof(worker_state_t),
    .ep_size = sizeof(assembly_t),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker},
};
