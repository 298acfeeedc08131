/* Requests, which are recycled, and the end that all outgoing operations share. */
#include "ofi/peer.h"

bool ofi_request_make(ofi_ep_t *ep)
{
    ofi_request_t *request = calloc(1, sizeof(*request));

    if (!request)
        return false;
    request->ep = ep;
    request->next_made = ep->requests;
    ep->requests = ep->spare = request;
    return true;
}

static int copy_data(ofi_request_t *request, const struct iovec *iov, size_t count, size_t length)
{
    request->copy = malloc(length + 1);
    if (!request->copy)
        return -FI_ENOMEM;
    for (size_t i = 0, at = 0; i < count; at += iov[i++].iov_len) {
        int status = weft_memory_copy(request->ep->domain->context, (char *)request->copy + at,
                                      iov[i].iov_base, iov[i].iov_len);

        if (status)
            return ofi_complain(status, weft_last_error());
    }
    request->iov[0] = (struct iovec){request->copy, length};
    request->count = 1;
    return 0;
}

int ofi_request_take_data(ofi_request_t *request, const struct iovec *iov, size_t count)
{
    size_t length = 0;

    if (count > OFI_IOV_LIMIT)
        return -FI_EINVAL;
    request->count = count;
    for (size_t i = 0; i < count; i++) {
        request->iov[i] = iov[i];
        length += iov[i].iov_len;
    }
    if (!(request->flags & FI_INJECT))
        return 0;
    return length > WEFT_MAX_INJECT ? -FI_EMSGSIZE : copy_data(request, iov, count, length);
}

void ofi_request_end(ofi_request_t *request, int status)
{
    ofi_ep_t *ep = request->ep;
    uint64_t what = request->what;
    ofi_counter_t *counter = ep->counters[what & FI_SEND   ? OFI_SEND
                                          : what & FI_READ ? OFI_READ
                                                           : OFI_WRITE];
    struct fi_cq_tagged_entry entry = {.op_context = request->context, .flags = what};

    if (!ep->closing) {
        if (counter)
            ++*(status ? &counter->errors : &counter->value);
        if (__builtin_expect(status, 0)) {
            ofi_cq_fail(ep->tx.cq, entry, status, 0);
            ofi_peer_failed(ep, request->peer);
        } else if (request->flags & FI_COMPLETION) {
            ofi_cq_add(ep->tx.cq, entry);
        }
    }
    request->peer->users--;
    ofi_request_put(request);
}

void ofi_request_sent(weft_op_t *op, int status)
{
    ofi_request_t *request = (ofi_request_t *)op;

    if (!status && request->flags & OFI_CONFIRMED && !request->ep->closing) {
        request->flags &= ~OFI_CONFIRMED;
        op->done = ofi_request_sent;
        status = weft_ep_flush(request->peer->ep, op);
    }
    if (status != WEFT_PENDING)
        ofi_request_end(request, status);
}

static void told(weft_op_t *op, int status)
{
    ofi_request_t *request = (ofi_request_t *)op;

    (void)status;
    request->peer->users--;
    request->peer->quiet--;
    ofi_request_put(request);
}

int ofi_tell(ofi_ep_t *ep, ofi_peer_t *peer, uint32_t id, const void *data, size_t length)
{
    ofi_request_t *request = ofi_request_get(ep, FI_SEND, FI_INJECT, NULL);
    int status;

    if (!request)
        return -FI_ENOMEM;
    ofi_request_aim(request, peer);
    peer->quiet++;
    request->op.done = told;
    status = copy_data(request, &(struct iovec){(void *)data, length}, 1, length);
    if (!status)
        status = weft_am_send(peer->ep, id, request->copy, length, 0, &request->op);
    if (status != WEFT_PENDING)
        told(&request->op, status);
    return status < 0 ? status : 0;
}
