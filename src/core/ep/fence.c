/* The fence: the transport's own where that is enough, else a round trip that holds the queue. */
#include <errno.h>
#include <stdlib.h>

#include "core/ep/flush.h"
#include "core/ep/request.h"

/*
 * Messages are applied in order. But a get is read only as its reply goes, the owner's card takes
 * its time over an atomic, and a direct operation or another lane could pass any message.
 */
static bool needs_round_trip(const weft_ep_t *ep)
{
    return ep->queues.waiting_count ||
           (ep->ledger.unapplied && (ep->bonded || ep->lane.device->caps & WEFT_CAP_RMA));
}

static int fence_transport(weft_ep_t *ep)
{
    const weft_tl_ops_t *ops = ep->lane.ops;

    if (weft_ep_has_rma_aside(ep))
        return -EAGAIN;
    /* For copies through a mapping. It pairs with whatever the peer's program uses to read them. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    return ops->fence && ep->ledger.rma_posted != ep->ledger.rma_flushed ? ops->fence(ep->lane.link)
                                                                         : 0;
}

static int step(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;

    if (!request->started && needs_round_trip(ep)) {
        if (ep->queues.on_gpu || weft_ep_sync(ep))
            return -EAGAIN;
        weft_request_await(request);
        request->started = true;
    }
    return request->started && !request->answered ? -EAGAIN : fence_transport(ep);
}

static void fenced(weft_op_t *op, int status)
{
    (void)status;
    free(op);
}

int weft_ep_fence(weft_ep_t *ep)
{
    static const weft_request_kind_t kind = {.step = step};
    WEFT_ENTER(ep->worker);
    int status = ep->state == WEFT_EP_IDLE ? 0 : weft_ep_ready(ep);
    weft_op_t *op;

    if (status != -EAGAIN &&
        (status || !ep->lane.link || (!needs_round_trip(ep) && !fence_transport(ep))))
        return status;
    op = malloc(sizeof(*op));
    if (!op)
        return weft_fail(-ENOMEM, "out of memory for a fence");
    op->done = fenced;
    status = weft_request_submit(weft_request_init(op, ep, &kind, 0));
    if (status != WEFT_PENDING)
        free(op);
    return status < 0 ? status : 0;
}
