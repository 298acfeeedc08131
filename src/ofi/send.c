/* Sends and injects, tagged or not. */
#include <stdio.h>

#include "ofi/ofi.h"

enum {
    /* So many injected messages may wait as copies for a receiver that is slow. More may only if
     * it has taken none for STALL ns: it may be waiting for one that comes later. */
    MAX_COPIES = 256,
    STALL = 10000000,
    COPY_MEMORY = 1 << 30, /* then injects wait again, unless FI_WEFT_COPY_MEMORY allows more */
};

static uint64_t kind_of(uint64_t tag)
{
    return FI_SEND | (tag & OFI_TAG_UNTAGGED ? FI_MSG : FI_TAGGED);
}

static int start(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t tag, uint64_t flags)
{
    uint32_t options =
        (flags & FI_MORE ? WEFT_MORE : 0) | (flags & FI_MATCH_COMPLETE ? WEFT_SYNC : 0);
    ofi_request_t *request;
    ofi_peer_t *peer;
    int status = ep->tx.cq ? ofi_peer(ep, msg->addr, &peer) : -FI_ENOCQ;

    if (status)
        return status;
    request = ofi_request_get(ep, kind_of(tag), flags | ep->tx.forced, msg->context);
    if (!request)
        return -FI_ENOMEM;
    status = ofi_request_take_data(request, msg->msg_iov, msg->iov_count);
    if (status) {
        ofi_request_put(request);
        return status;
    }
    if (options & WEFT_SYNC)
        request->flags &= ~OFI_CONFIRMED; /* a match says more */
    request->peer = peer;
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

/* ---- Injects ---- */

static void copy_sent(weft_op_t *op, int status)
{
    ofi_request_t *request = (ofi_request_t *)op;
    ofi_counter_t *counter = request->ep->counters[OFI_SEND];

    /* An error completion would have no context, which MPI libraries do not survive. */
    if (status && counter)
        counter->errors++;
    if (status && !request->peer->lost_copy) {
        char why[OFI_WHY];

        snprintf(why, sizeof(why), "injected messages were lost: %s", weft_last_error());
        ofi_complain(status, why);
        request->peer->lost_copy = true;
    }
    request->ep->copies--;
    request->ep->copy_memory -= sizeof(*request) + request->iov[0].iov_len;
    request->ep->copy_time = ofi_now();
    ofi_request_put(request);
}

/* A receiver that computes looks like one that waits for a later message, so this is no error. */
static bool copies_full(ofi_ep_t *ep)
{
    size_t limit = COPY_MEMORY;

    fi_param_get_size_t(ep->domain->fabric->provider, "copy_memory", &limit);
    if (ep->copy_memory < limit)
        return false;
    if (!ep->copies_full)
        ofi_complain(-FI_EAGAIN, "injected messages fill FI_WEFT_COPY_MEMORY, so later ones wait "
                                 "until these are received: receive sooner, or raise it");
    ep->copies_full = true;
    return true;
}

static int send_copy(ofi_ep_t *ep, ofi_peer_t *peer, struct iovec data, uint64_t tag, uint64_t user)
{
    ofi_request_t *request;
    int status;

    if (!ep->copies)
        ep->copy_time = ofi_now();
    if (ep->copies >= MAX_COPIES && (ofi_now() - ep->copy_time < STALL || copies_full(ep)))
        return -FI_EAGAIN;
    request = ofi_request_get(ep, kind_of(tag), FI_INJECT, NULL);
    if (!request)
        return -FI_ENOMEM;
    request->peer = peer;
    request->op.done = copy_sent;
    status = ofi_request_take_data(request, &data, 1);
    if (!status)
        status = weft_tag_sendv(peer->ep, tag, user, request->iov, 1, 0, &request->op);
    if (status != WEFT_PENDING) {
        ofi_request_put(request);
        return status;
    }
    ep->copies++;
    ep->copy_memory += sizeof(*request) + data.iov_len;
    return 0;
}

/*
 * MPI libraries inject their nonblocking sends, and retry for as long as it takes. So a receiver
 * that is full must not stop an inject for good: the message is then sent from a copy.
 */
static __attribute__((noinline)) int inject_again(ofi_ep_t *ep, ofi_peer_t *peer, struct iovec data,
                                                  uint64_t tag, uint64_t user)
{
    bool room;
    int status;

    weft_progress(ep->worker);
    room = ofi_peer_has_room(peer); /* after a refusal, the answer would wait for more progress */
    status = weft_tag_inject(peer->ep, tag, user, data.iov_base, data.iov_len, 0);
    return status == -EAGAIN && room ? send_copy(ep, peer, data, tag, user) : status;
}

ssize_t ofi_inject(ofi_ep_t *ep, const void *data, size_t length, fi_addr_t address, uint64_t tag,
                   uint64_t user)
{
    ofi_peer_t *peer;
    int status;

    ofi_lock(ep->domain);
    status = ofi_peer(ep, address, &peer);
    if (__builtin_expect(!status, 1)) {
        status = weft_tag_inject(peer->ep, tag, user, data, length, 0);
        if (__builtin_expect(status == -EAGAIN, 0))
            status = inject_again(ep, peer, (struct iovec){(void *)data, length}, tag, user);
        if (__builtin_expect(status && status != -EAGAIN && status != -ENOMEM, 0))
            ofi_complain(status, weft_last_error());
    }
    if (ep->counters[OFI_SEND] && !status)
        ep->counters[OFI_SEND]->value++;
    ofi_unlock(ep->domain);
    return status;
}
