/*
 * Injects, and the copies from which they go if they cannot go at once.
 *
 * MPI libraries inject their nonblocking sends, and retry for as long as it takes. So a receiver
 * that is full must not stop an inject for good: it may be waiting for a message that comes later.
 */
#include <poll.h>
#include <stdio.h>

#include "ofi/progress.h"

/* Times are in nanoseconds. */
enum {
    /* A copy needs the sender's progress, so a receiver that keeps taking messages is waited for.
     */
    PATIENCE = 200000,
    /* So many copies may wait for a receiver that is slow. More may only if it has stalled. */
    MAX_COPIES = 256,
    STALL = 10000000,
    COPY_MEMORY = 1 << 30, /* then injects wait again, unless FI_WEFT_COPY_MEMORY allows more */
    LINGER = 5,            /* in seconds, unless FI_WEFT_LINGER says otherwise */
};

static void copy_sent(weft_op_t *op, int status)
{
    ofi_request_t *request = (ofi_request_t *)op;
    ofi_peer_t *peer = request->peer;
    ofi_ep_t *ep = request->ep;

    /* An error completion would have no context, which MPI libraries do not survive. */
    if (status && !ep->closing && ep->counters[OFI_SEND])
        ep->counters[OFI_SEND]->errors++;
    if (status && !ep->closing && !peer->lost_copy) {
        char why[2 * OFI_WHY];

        snprintf(why, sizeof(why), "injected messages were lost: %s", weft_last_error());
        ofi_complain(status, why);
        peer->lost_copy = true;
    }
    peer->refused_since = 0;
    peer->users--;
    ep->copies--;
    ep->copy_memory -= sizeof(*request) + request->iov[0].iov_len;
    ep->copy_time = ofi_now();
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

/* A peer that has ended once is not taken on trust again. */
static bool is_doubtful(ofi_peer_t *peer)
{
    weft_ep_info_t info = {.size = sizeof(info)};

    if (peer->renewed && weft_ep_query(peer->ep, &info) == 0)
        peer->renewed = !info.segments_received;
    return peer->renewed;
}

static bool may_copy(ofi_ep_t *ep, ofi_peer_t *peer)
{
    uint64_t now = ofi_now();

    if (!peer->refused_since)
        peer->refused_since = now;
    if (!ep->copies)
        ep->copy_time = now;
    if (now - peer->refused_since < PATIENCE || is_doubtful(peer))
        return false;
    return ep->copies < MAX_COPIES || (now - ep->copy_time >= STALL && !copies_full(ep));
}

static int send_copy(ofi_ep_t *ep, ofi_peer_t *peer, struct iovec data, uint64_t tag, uint64_t user)
{
    ofi_request_t *request = ofi_request_get(ep, FI_SEND, FI_INJECT, NULL);
    int status;

    if (!request)
        return -FI_ENOMEM;
    request->op.done = copy_sent;
    status = ofi_request_take_data(request, &data, 1);
    if (!status)
        status = weft_tag_sendv(peer->ep, tag, user, request->iov, 1, 0, &request->op);
    if (status != WEFT_PENDING) {
        ofi_request_put(request);
        return status;
    }
    ofi_request_aim(request, peer);
    ep->copies++;
    ep->copy_memory += sizeof(*request) + data.iov_len;
    return 0;
}

static __attribute__((noinline)) int inject_again(ofi_ep_t *ep, ofi_peer_t *peer, struct iovec data,
                                                  uint64_t tag, uint64_t user)
{
    int status;

    weft_progress(ep->worker);
    status = weft_tag_inject(peer->ep, tag, user, data.iov_base, data.iov_len, 0);
    if (!status)
        peer->refused_since = 0;
    if (status == -EAGAIN && may_copy(ep, peer))
        status = send_copy(ep, peer, data, tag, user);
    if (status && status != -EAGAIN && status != -ENOMEM)
        ofi_complain(status, weft_last_error());
    if (status && status != -EAGAIN)
        ofi_peer_failed(ep, peer);
    return status;
}

ssize_t ofi_inject(ofi_ep_t *ep, const void *data, size_t length, fi_addr_t address, uint64_t tag,
                   uint64_t user)
{
    ofi_peer_t *peer;
    int status;

    ofi_lock(ep->domain);
    status = ofi_peer(ep, address, &peer);
    if (__builtin_expect(!status, 1)) {
        if (__builtin_expect(weft_tag_inject(peer->ep, tag, user, data, length, 0) == 0, 1))
            peer->refused_since = 0;
        else
            status = inject_again(ep, peer, (struct iovec){(void *)data, length}, tag, user);
    }
    if (ep->counters[OFI_SEND] && !status)
        ep->counters[OFI_SEND]->value++;
    ofi_unlock(ep->domain);
    return status;
}

/* ---- Closing ---- */

/* MPI lets a rank finalize before its sends are received. Their receiver's own end ends the wait.
 */
static uint64_t linger_of(const ofi_ep_t *ep)
{
    int seconds =
        getenv("PMI_RANK") || getenv("PMIX_RANK") || getenv("MPI_LOCALNRANKS") ? -1 : LINGER;

    fi_param_get_int(ep->domain->fabric->provider, "linger", &seconds);
    return seconds < 0 ? UINT64_MAX : (uint64_t)seconds * 1000000000;
}

/* The receiver may be closing too, and waiting for this endpoint: so what has arrived is dropped.
 */
void ofi_injects_await(ofi_ep_t *ep)
{
    const weft_tag_filter_t any = {NULL, 0, 0};
    uint64_t linger = ep->copies ? linger_of(ep) : 0, waited = 0;
    char why[OFI_WHY];
    weft_msg_t *msg;

    for (ep->copy_time = ofi_now(); ep->copies && waited <= linger;) {
        bool idle = ofi_progress(ep->domain);

        while (weft_tag_probe(ep->worker, &any, NULL, &msg) == 0)
            weft_msg_release(msg);
        waited = ofi_now() - ep->copy_time;
        ofi_unlock(ep->domain); /* the receiver may be another thread of this domain */
        if (idle && waited > STALL)
            poll(NULL, 0, 1);
        else if (idle)
            ofi_yield(ep->domain);
        ofi_lock(ep->domain);
    }
    if (!ep->copies)
        return;
    snprintf(why, sizeof(why),
             "fi_close drops %zu injected messages that nobody has received: receive them first, "
             "or raise FI_WEFT_LINGER",
             ep->copies);
    ofi_complain(0, why);
}
