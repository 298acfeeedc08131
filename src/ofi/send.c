/* Sends, tagged or not. */
#include "ofi/peer.h"

static int start(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t tag, uint64_t flags)
{
    uint32_t options =
        (flags & FI_MORE ? WEFT_MORE : 0) | (flags & FI_MATCH_COMPLETE ? WEFT_SYNC : 0);
    ofi_request_t *request;
    ofi_peer_t *peer;
    int status = ep->tx.cq ? ofi_peer(ep, msg->addr, &peer) : -FI_ENOCQ;

    if (status)
        return status;
    request = ofi_request_get(ep, FI_SEND | (tag & OFI_TAG_UNTAGGED ? FI_MSG : FI_TAGGED),
                              flags | ep->tx.forced, msg->context);
    if (!request)
        return -FI_ENOMEM;
    status = ofi_request_take_data(request, msg->msg_iov, msg->iov_count);
    if (status) {
        ofi_request_put(request);
        return status;
    }
    if (options & WEFT_SYNC)
        request->flags &= ~OFI_CONFIRMED; /* a match says more */
    ofi_request_aim(request, peer);
    request->op.done = ofi_request_sent;
    if (flags & FI_REMOTE_CQ_DATA)
        tag |= OFI_TAG_HAS_DATA;
    status = weft_tag_sendv(peer->ep, tag, flags & FI_REMOTE_CQ_DATA ? msg->data : 0, request->iov,
                            request->count, options, &request->op);
    if (status != WEFT_PENDING)
        ofi_request_sent(&request->op, status);
    return 0;
}

ssize_t ofi_send(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t tag, uint64_t flags)
{
    int status;

    if (flags & ~(OFI_TX_FLAGS | FI_MORE | FI_REMOTE_CQ_DATA))
        return -FI_EBADFLAGS;
    ofi_lock(ep->domain);
    status = start(ep, msg, tag, flags);
    ofi_unlock(ep->domain);
    return status;
}
