/* Offers a buffer to a peer, and reads one that a peer has offered. */
#include "core/pull.h"

#include "core/rma.h"

size_t weft_offer_min(const weft_ep_t *ep)
{
    size_t min = ep->worker->rndv_min == WEFT_AUTO ? ep->device->rndv_min : ep->worker->rndv_min;

    return ep->device->caps & WEFT_CAP_RMA && ep->device->rndv_min && min ? min : SIZE_MAX;
}

weft_pin_t *weft_offer(weft_ep_t *ep, const void *data, size_t length, uint8_t offer[WEFT_OFFER])
{
    weft_pin_t *pin = NULL;

    if (ep->device->caps & WEFT_CAP_RMA && !ep->offers_declined && length)
        pin = weft_pin(ep->worker->context, ep->device, data, length, WEFT_ACCESS_READ);
    if (!pin || pin->count > 1) {
        weft_unpin(pin);
        return NULL;
    }
    weft_pack(&offer, (uintptr_t)data, 8);
    weft_pack_bytes(&offer, pin->pieces[0].key, WEFT_TL_KEY);
    return pin;
}

static int step(weft_request_t *request)
{
    weft_tl_link_t *link = request->ep->link;
    const weft_tl_ops_t *ops = link->iface->ops;
    const uint8_t *cursor = request->rma.offer;
    weft_tl_remote_t remote = {.address = weft_unpack(&cursor, 8), .access = WEFT_ACCESS_READ};
    int status;

    if (!(request->ep->device->caps & WEFT_CAP_RMA))
        return -EOPNOTSUPP;
    remote.length = request->rma.address + request->cursor.left - remote.address;
    memcpy(remote.key, cursor, WEFT_TL_KEY);
    status = ops->attach(link, &remote);
    if (status)
        return status;
    request->rma.remote = &remote;
    status = weft_rma_direct(request, false);
    request->rma.remote = NULL;
    if (ops->detach)
        ops->detach(&remote);
    return status;
}

int weft_pull(weft_ep_t *ep, const uint8_t offer[WEFT_OFFER], void *data, size_t length,
              weft_op_t *op)
{
    static const weft_request_kind_t kind = {.step = step};
    const uint8_t *cursor = offer;
    weft_request_t *request;

    if (ep->state == WEFT_EP_ENDED)
        return weft_ep_error(ep);
    request = weft_rma_request(op, ep, &kind, data, length, weft_unpack(&cursor, 8), NULL, 0);
    memcpy(request->rma.offer, offer, WEFT_OFFER);
    return weft_request_submit_reply(request);
}
