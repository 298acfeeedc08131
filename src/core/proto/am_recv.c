/* Keeps the handlers of active messages, and puts together those that are longer than a segment. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/ep/chore.h"
#include "core/proto/am.h"
#include "core/proto/am_message.h"
#include "core/proto/eager.h"
#include "core/proto/rndv.h"

enum { MAX_UNREAD = 1 << 18 }; /* answers that wait for room while their peer offers yet more */

typedef struct worker_state {
    uint64_t assembling, limit; /* bytes of the messages that are arriving */
    weft_receiver_t receivers[WEFT_AM_IDS];
    bool handled[WEFT_AM_IDS];
} worker_state_t;

/* What the first segment of a message says. */
typedef struct start {
    uint32_t id;
    weft_am_t am;
    const uint8_t *rest; /* its first data, or its RTS */
    size_t size;
} start_t;

/* The long message that is arriving on an endpoint, which has one from its first such message on.
 */
typedef struct assembly {
    weft_recv_t recv;
    weft_scratch_t scratch; /* none for one that is being dropped */
    weft_am_t am;
    uint32_t id;
    bool open;
} assembly_t;

/* One that the background thread has got. */
typedef struct later {
    weft_chore_t chore;
    start_t start;
    weft_scratch_t scratch; /* has its header and its data, or else `segment` does */
    uint64_t segment[];
} later_t;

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

static void to_receiver(void *receiver, weft_ep_t *ep, const void *data, size_t length)
{
    static const uint64_t nothing;

    weft_am_deliver(receiver,
                    &(weft_am_t){sizeof(weft_am_t), ep, NULL, 0, length ? data : &nothing, length},
                    (struct iovec){NULL, 0});
}

int weft_am_handler_set(weft_worker_t *worker, uint32_t id, weft_am_handler_t handler, void *arg)
{
    WEFT_ENTER(worker);

    if (weft_am_check_id(id))
        return -EINVAL;
    state_of(worker)->handled[id] = handler;
    worker->handlers[id] = handler ? (weft_tl_handler_t){handler, arg}
                                   : (weft_tl_handler_t){unhandled, (void *)(uintptr_t)id};
    return 0;
}

int weft_am_receiver_set(weft_worker_t *worker, uint32_t id, weft_am_receiver_t receiver, void *arg)
{
    WEFT_ENTER(worker);
    weft_receiver_t *place;

    if (weft_am_check_id(id))
        return -EINVAL;
    place = &state_of(worker)->receivers[id];
    *place = (weft_receiver_t){receiver, arg};
    return weft_am_handler_set(worker, id, receiver ? to_receiver : NULL, place);
}

/* Says whether anyone takes a message. If nobody does on an open endpoint, that is logged. */
static bool is_wanted(uint32_t id, const weft_am_t *am)
{
    weft_ep_t *ep = am->from;
    const weft_tl_handler_t *handler = &ep->worker->handlers[id];

    if (ep->closing)
        return false;
    if (handler->run == to_receiver || (handler->run != unhandled && !am->header))
        return true;
    if (am->header)
        weft_log(WEFT_LOG_WARN,
                 "%s sent a message with a header to id %u, which has no receiver, so it is "
                 "dropped: call weft_am_receiver_set() before weft_progress()",
                 ep->peer, id);
    else
        unhandled(handler->arg, ep, NULL, am->length);
    return false;
}

/* A message without data has an RTS for its rest. */
static void hand_over(const start_t *start)
{
    const weft_am_t *am = &start->am;
    weft_ep_t *ep = am->from;
    const weft_tl_handler_t *handler = &ep->worker->handlers[start->id];
    size_t rts = am->data ? 0 : weft_rts_size(start->size);

    if (!is_wanted(start->id, am)) {
        if (rts)
            weft_rndv_answer(ep, weft_load64(start->rest, 1),
                             ep->closing ? WEFT_CLOSING : WEFT_REFUSED);
    } else if (am->header) {
        weft_am_deliver(handler->arg, am, (struct iovec){(void *)start->rest, rts});
    } else {
        handler->run(handler->arg, ep, am->data, am->length);
    }
}

static void give_back(weft_worker_t *worker, weft_scratch_t *scratch, size_t length)
{
    state_of(worker)->assembling -= scratch->data ? length : 0;
    weft_scratch_put(&worker->spare, scratch);
}

static void hand_over_kept(weft_chore_t *chore)
{
    later_t *later = weft_container_of(chore, later_t, chore);

    hand_over(&later->start);
    give_back(later->start.am.from->worker, &later->scratch, later->start.am.length);
    free(later);
}

/* It takes the scratch. Without one, it copies the header and the rest, which follow each other. */
static void hand_over_later(const start_t *start, weft_scratch_t *scratch)
{
    weft_ep_t *ep = start->am.from;
    size_t padded = weft_am_padded(start->am.header_length),
           size = scratch ? 0 : padded + start->size;
    later_t *later = malloc(sizeof(*later) + size);

    if (!later) {
        weft_ep_end(ep, -ENOMEM, "out of memory for a message that came in the background", false);
        return;
    }
    *later = (later_t){.start = *start};
    if (scratch) {
        later->scratch = *scratch;
        *scratch = (weft_scratch_t){NULL, 0};
    } else {
        memcpy(later->segment, start->rest - padded, size);
        later->start.rest = (uint8_t *)later->segment + padded;
        later->start.am.header = start->am.header ? later->segment : NULL;
        later->start.am.data = start->am.data ? later->start.rest : NULL;
    }
    ep->worker->kept_bytes += sizeof(*later) + size + later->scratch.size;
    weft_chore_add(ep->worker, &later->chore, hand_over_kept);
}

static void arrived(const start_t *start, weft_scratch_t *scratch)
{
    if (start->am.from->worker->borrowed)
        hand_over_later(start, scratch);
    else
        hand_over(start);
}

/* ---- Long messages ---- */

static assembly_t **assembly_of(weft_ep_t *ep)
{
    return weft_ep_state(ep, &weft_am_protocol);
}

static void deliver(weft_recv_t *recv, int status)
{
    assembly_t *assembly = weft_container_of(recv, assembly_t, recv);

    assembly->open = false;
    if (!status && assembly->am.data && assembly->am.from->state == WEFT_EP_OPEN)
        arrived(&(start_t){assembly->id, assembly->am}, &assembly->scratch);
    give_back(recv->worker, &assembly->scratch, assembly->am.length);
}

/* Says whether the endpoint goes on. */
static bool find_room(assembly_t *assembly)
{
    weft_am_t *am = &assembly->am;
    weft_ep_t *ep = am->from;
    worker_state_t *all = state_of(ep->worker);
    size_t padded = weft_am_padded(am->header_length);

    if (am->length > all->limit - all->assembling) {
        weft_ep_refuse(ep,
                       "an active message of %zu bytes does not fit the %" PRIu64
                       " that its receiver has left for those that are arriving: send shorter or "
                       "tagged ones, or raise its WEFT_AM_MEMORY",
                       am->length, all->limit - all->assembling);
        return false;
    }
    if (weft_scratch_get(&ep->worker->spare, padded + am->length, &assembly->scratch)) {
        weft_ep_refuse(ep, "%s", weft_last_error());
        return false;
    }
    all->assembling += am->length;
    if (am->header)
        am->header = memcpy(assembly->scratch.data, am->header, am->header_length);
    am->data = assembly->scratch.data + padded;
    return true;
}

/* NULL if the endpoint has ended. A message that nobody would get takes no memory. */
static weft_recv_t *assemble(weft_ep_t *ep, const start_t *start)
{
    assembly_t *assembly = *assembly_of(ep);

    if (!assembly)
        assembly = *assembly_of(ep) = malloc(sizeof(*assembly));
    if (!assembly) {
        weft_ep_refuse(ep, "out of memory for an active message");
        return NULL;
    }
    *assembly = (assembly_t){.am = start->am, .id = start->id};
    if ((ep->worker->borrowed || is_wanted(start->id, &start->am)) && !find_room(assembly))
        return NULL;
    assembly->open = true;
    weft_recv_init(&assembly->recv, ep->worker, deliver, false);
    weft_cursor_of_bytes(&assembly->recv.cursor, assembly->am.data,
                         assembly->am.data ? assembly->am.length : 0);
    return &assembly->recv;
}

/* ---- First segments ---- */

/* The header follows `head` bytes, and `tail` or more follow it. If not, it ends the endpoint. */
static bool parse(weft_ep_t *ep, struct iovec segment, size_t head, size_t tail, start_t *start)
{
    const assembly_t *assembly = *assembly_of(ep);
    const uint8_t *data = segment.iov_base;
    uint64_t word = segment.iov_len < head ? UINT64_MAX : weft_load64(data, 0);
    size_t header_length = word >> 8 ? (word >> 8) - 1 : 0,
           end = head + weft_am_padded(header_length);

    if ((uint8_t)word >= WEFT_AM_IDS || header_length > WEFT_MAX_HEADER ||
        segment.iov_len < end + tail || (assembly && assembly->open)) {
        weft_ep_violation(ep, "the start of a long message that is malformed or out of turn");
        return false;
    }
    *start = (start_t){
        (uint8_t)word,
        {sizeof(weft_am_t), ep, word >> 8 ? data + head : NULL, .header_length = header_length},
        data + end,
        segment.iov_len - end};
    return true;
}

static void on_first(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    weft_recv_t *recv;
    start_t start;

    (void)arg;
    if (!parse(ep, (struct iovec){(void *)data, size}, 16, 0, &start))
        return;
    start.am.length = weft_load64(data, 1);
    if (!weft_eager_may_start(ep, start.am.length, start.size))
        return;
    if (start.size == start.am.length) {
        start.am.data = start.rest;
        arrived(&start, NULL);
    } else if ((recv = assemble(ep, &start))) {
        weft_eager_receive(ep, recv, start.am.length, start.rest, start.size);
    }
}

static void offer(weft_ep_t *ep, const start_t *start)
{
    if (ep->queues.free_reply_count >= MAX_UNREAD)
        weft_ep_refuse(ep,
                       "%d answers to active messages wait for their sender, who sends yet more: "
                       "call weft_progress() there",
                       MAX_UNREAD);
    else
        arrived(start, NULL);
}

static void on_rts(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    weft_recv_t *recv;
    start_t start;

    (void)arg;
    if (!parse(ep, (struct iovec){(void *)data, size}, 8, WEFT_RTS, &start))
        return;
    start.am.length = weft_load64(start.rest, 0);
    ep->counters.rts_received++;
    if (start.am.header) {
        offer(ep, &start);
    } else if ((recv = assemble(ep, &start))) {
        int status = weft_rndv_receive(ep, recv, start.rest, start.size);

        if (status != WEFT_PENDING)
            deliver(recv, status);
    }
}

/* ---- The row ---- */

/* The application may yet set a handler, or take some of the messages that fill the memory. */
static bool waits(weft_ep_t *ep, const void *data, size_t size)
{
    const worker_state_t *all = state_of(ep->worker);
    uint64_t word = size < 16 ? 0 : weft_load64(data, 0);

    return size < 16 || ep->closing || (uint8_t)word >= WEFT_AM_IDS ||
           !all->handled[(uint8_t)word] || weft_load64(data, 1) > all->limit - all->assembling;
}

static bool rts_waits(weft_ep_t *ep, const void *data, size_t size)
{
    return size < 16 || (weft_load64(data, 0) <= UINT8_MAX && waits(ep, data, size));
}

static void make_worker(weft_worker_t *worker)
{
    uint64_t limit = weft_setting_number(worker->tl.env, "WEFT_AM_MEMORY");

    state_of(worker)->limit = limit == WEFT_AUTO
                                  ? (uint64_t)(sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE))
                                  : limit;
    for (uint32_t id = 0; id < WEFT_AM_IDS; id++)
        weft_am_handler_set(worker, id, NULL, NULL);
}

static void free_ep(weft_ep_t *ep)
{
    free(*assembly_of(ep));
}

static const weft_message_t messages[] = {
    {WEFT_ID_AM_FIRST, WEFT_ALWAYS | WEFT_CASUAL, on_first, NULL, waits},
    {WEFT_ID_AM_RTS, WEFT_ALWAYS, on_rts, NULL, rts_waits},
    {0},
};

weft_protocol_t weft_am_protocol = {
    .messages = messages,
    .worker_size = sizeof(worker_state_t),
    .ep_size = sizeof(assembly_t *),
    .on_ep = {[WEFT_EP_FREED] = free_ep},
    .on_worker = {[WEFT_WORKER_MADE] = make_worker},
};
