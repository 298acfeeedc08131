/* Receives the active messages that are longer than a segment: from fragments, or by reading. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/protocol.h"
#include "core/pull.h"
#include "core/reply.h"

void weft_assembly_end(weft_ep_t *ep)
{
    weft_assembly_t *assembly = &ep->assembly;

    if (assembly->buffer.data)
        ep->worker->assembling -= assembly->length;
    assembly->open = false;
    weft_buffer_put(&ep->worker->spare, &assembly->buffer);
}

static void deliver(weft_ep_t *ep)
{
    weft_assembly_t *assembly = &ep->assembly;
    const weft_tl_handler_t *handler = &ep->worker->handlers[assembly->id];

    if (!ep->closing && assembly->buffer.data)
        handler->run(handler->arg, ep, assembly->buffer.data, assembly->length);
    weft_assembly_end(ep);
}

/* Says whether the endpoint goes on. A message that nobody would get takes no memory. */
static bool find_room(weft_ep_t *ep)
{
    weft_assembly_t *assembly = &ep->assembly;
    weft_worker_t *worker = ep->worker;
    const weft_tl_handler_t *handler = &worker->handlers[assembly->id];

    if (ep->closing)
        return true;
    if (!weft_am_is_handled(worker, assembly->id)) {
        handler->run(handler->arg, ep, NULL, assembly->length); /* which logs it */
        return true;
    }
    if (assembly->length > worker->assembly_limit - worker->assembling) {
        weft_ep_refuse(ep,
                       "an active message of %" PRIu64 " bytes does not fit the %" PRIu64
                       " that its receiver has left for those that are arriving: send shorter or "
                       "tagged ones, or raise its WEFT_AM_MEMORY",
                       assembly->length, worker->assembly_limit - worker->assembling);
        return false;
    }
    if (weft_buffer_get(&worker->spare, assembly->length, &assembly->buffer)) {
        weft_ep_refuse(ep, "%s", weft_last_error());
        return false;
    }
    worker->assembling += assembly->length;
    return true;
}

/* Takes the id and length that start FIRST and OFFER. Says whether the endpoint goes on. */
static bool begin(weft_ep_t *ep, const uint8_t **cursor, size_t length, size_t needed)
{
    weft_assembly_t *assembly = &ep->assembly;
    uint64_t id = length < needed ? WEFT_AM_IDS : weft_unpack(cursor, 8);

    if (id >= WEFT_AM_IDS || assembly->open) {
        weft_ep_violation(ep, "the start of a long message that is malformed or out of turn");
        return false;
    }
    *assembly =
        (weft_assembly_t){.id = (uint32_t)id, .length = weft_unpack(cursor, 8), .open = true};
    return find_room(ep);
}

void weft_on_next(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_assembly_t *assembly = &ep->assembly;

    (void)arg;
    if (!assembly->open || assembly->pulling || length > assembly->length - assembly->filled) {
        weft_ep_violation(ep, "a fragment outside any message");
        return;
    }
    if (assembly->buffer.data && data != assembly->buffer.data + assembly->filled)
        memcpy(assembly->buffer.data + assembly->filled, data, length);
    assembly->filled += length;
    if (assembly->filled == assembly->length)
        deliver(ep);
}

void weft_on_first(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const uint8_t *cursor = data;

    if (begin(ep, &cursor, length, WEFT_FIRST_HEAD))
        weft_on_next(arg, ep, cursor, length - WEFT_FIRST_HEAD);
}

/* The sender sends nothing more until it has the reply, so the message keeps its place. */
static void pulled(weft_op_t *op, int status)
{
    weft_ep_t *ep = op->arg;
    uint8_t declined = status != 0;

    free(op);
    ep->assembly.pulling = false;
    if (status && status != -EOPNOTSUPP) {
        weft_ep_end(ep, status == -ENOKEY ? -ECONNRESET : status,
                    status == -ENOKEY ? "the peer has withdrawn a message" : weft_last_error(),
                    false);
        return;
    }
    weft_reply(ep, WEFT_ID_REPLY, &declined, sizeof(declined));
    if (!declined && ep->state == WEFT_EP_OPEN)
        deliver(ep);
}

void weft_on_offer(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_assembly_t *assembly = &ep->assembly;
    const uint8_t *cursor = data;
    weft_op_t *op;
    int status;

    (void)arg;
    if (!begin(ep, &cursor, length, WEFT_FIRST_HEAD + WEFT_OFFER))
        return;
    op = malloc(sizeof(*op));
    if (!op) {
        weft_ep_end(ep, -ENOMEM, "out of memory for a long message", false);
        return;
    }
    op->done = pulled;
    op->arg = ep;
    assembly->pulling = true;
    ep->offers_received++;
    status = assembly->buffer.data
                 ? weft_pull(ep, cursor, assembly->buffer.data, assembly->length, op)
                 : 0;
    if (status != WEFT_PENDING)
        pulled(op, status);
}
