/*
 * Receives and multi-receive buffers.
 *
 * A multi-receive buffer is one Weft receive after another, each for what is left of it. Untagged
 * receives that are posted meanwhile wait behind it, so that buffers fill in the order posted.
 *
 * Ranks close at different times, and MPI libraries take a failed receive as fatal. So a source
 * that has closed in good order is just silent: a receive from it is parked until it is cancelled.
 */
#include "ofi/peer.h"

static __attribute__((noinline)) void report_failure(ofi_request_t *request,
                                                     struct fi_cq_tagged_entry entry, int status)
{
    size_t room = 0;

    for (size_t i = 0; i < request->count; i++)
        room += request->iov[i].iov_len;
    entry.len = status == -EMSGSIZE ? room : 0;
    ofi_cq_fail(request->ep->rx.cq, entry, status,
                status == -EMSGSIZE ? request->recv.info.length - room : 0);
}

static __attribute__((noinline)) void report_source(ofi_request_t *request,
                                                    ofi_completion_t *completion)
{
    if (completion)
        completion->source = request->flags & FI_CLAIM
                                 ? request->recv.source
                                 : ofi_peer_address(request->ep, request->recv.info.from);
}

/* `more` is FI_MULTI_RECV for the last message of such a buffer. */
static inline void report(ofi_request_t *request, int status, uint64_t more)
{
    ofi_ep_t *ep = request->ep;
    ofi_counter_t *counter = ep->counters[OFI_RECV];
    struct fi_cq_tagged_entry entry =
        ofi_recv_entry(request->context, request->what | more, &request->recv.info);

    if (__builtin_expect(ep->closing, 0))
        return;
    entry.buf = request->iov[0].iov_base;
    if (counter)
        ++*(status ? &counter->errors : &counter->value);
    if (__builtin_expect(status, 0)) {
        report_failure(request, entry, status);
    } else if (request->flags & FI_COMPLETION || more) {
        ofi_completion_t *completion = ofi_cq_add(ep->rx.cq, entry);

        if (__builtin_expect(ep->sourced, 0))
            report_source(request, completion);
    }
}

static void hold(ofi_queue_t *queue, ofi_request_t *request)
{
    request->recv.queue = queue;
    ofi_enqueue(queue, request);
}

static void withdraw(ofi_request_t *request)
{
    ofi_queue_t *queue = request->recv.queue;
    ofi_request_t *before = queue->first == request ? NULL : request->previous;

    *(before ? &before->next : &queue->first) = request->next;
    *(request->next ? &request->next->previous : &queue->last) = before;
}

static void route(ofi_request_t *request, uint64_t id);

/* Says whether a receive that has failed may wait on. Only a match sets info.from. */
static __attribute__((noinline)) bool goes_on(ofi_request_t *request, int status)
{
    weft_ep_t *source = request->recv.filter.from;

    if (!source || request->recv.info.from || status == -ECANCELED || request->ep->closing ||
        !ofi_peer_left(request->ep, source))
        return false;
    route(request, ((ofi_peer_t *)weft_ep_user_data(source))->by_id.key);
    return true;
}

static void received(weft_op_t *op, int status)
{
    ofi_request_t *request = (ofi_request_t *)op;

    if (__builtin_expect(status, 0) && goes_on(request, status))
        return;
    report(request, status, 0);
    ofi_request_put(request);
}

static inline int post(ofi_request_t *request, void (*done)(weft_op_t *op, int status))
{
    request->op.done = done;
    request->recv.queue = NULL;
    request->recv.info = (weft_tag_info_t){.tag = request->recv.filter.tag};
    if (request->count > 1)
        return weft_tag_recvv(request->ep->worker, &request->recv.filter, request->iov,
                              request->count, &request->recv.info, &request->op);
    return weft_tag_recv(request->ep->worker, &request->recv.filter, request->iov[0].iov_base,
                         request->iov[0].iov_len, &request->recv.info, &request->op);
}

static inline void post_single(ofi_request_t *request)
{
    int status = post(request, received);

    if (status != WEFT_PENDING)
        received(&request->op, status);
}

/* ---- Sources whose connection is not at hand ---- */

static void route(ofi_request_t *request, uint64_t id)
{
    int status = ofi_peer_source(request->ep, id, &request->recv.filter);

    if (status == WEFT_PENDING) {
        request->recv.source_id = id;
        hold(&request->ep->parked, request);
    } else if (status) {
        report(request, status, 0);
        ofi_request_put(request);
    } else {
        post_single(request);
    }
}

void ofi_recv_resume(ofi_ep_t *ep, uint64_t id)
{
    ofi_queue_t due = {NULL, NULL};

    for (ofi_request_t *request = ep->parked.first, *next; request; request = next) {
        next = request->next;
        if (request->recv.source_id == id) {
            withdraw(request);
            ofi_enqueue(&due, request);
        }
    }
    for (ofi_request_t *request = due.first, *next; request; request = next) {
        next = request->next;
        route(request, id);
    }
}

/* ---- Multi-receive buffers ---- */

/* Reports one message of the first buffer, and lets go of the buffer if it is used up. */
static void consume(ofi_request_t *request, int status)
{
    struct iovec *rest = &request->iov[0];
    size_t length = request->recv.info.length;
    bool last = status || request->flags & FI_DISCARD || rest->iov_len == length ||
                rest->iov_len - length < request->ep->min_multi_recv;

    report(request, status, last ? FI_MULTI_RECV : 0);
    if (last) {
        request->ep->untagged.first = request->next;
        ofi_request_put(request);
    } else {
        *rest = (struct iovec){(char *)rest->iov_base + length, rest->iov_len - length};
    }
}

static void multi_received(weft_op_t *op, int status);

static void post_untagged(ofi_ep_t *ep)
{
    ofi_request_t *request;

    while ((request = ep->untagged.first) && !ep->closing) {
        int status;

        if (!(request->flags & FI_MULTI_RECV)) {
            ep->untagged.first = request->next;
            if (request->recv.filter.from) /* that connection may have gone meanwhile */
                route(request, request->recv.source_id);
            else
                post_single(request);
            continue;
        }
        status = post(request, multi_received);
        if (status == WEFT_PENDING)
            return;
        consume(request, status);
    }
}

static void multi_received(weft_op_t *op, int status)
{
    ofi_ep_t *ep = ((ofi_request_t *)op)->ep;

    consume((ofi_request_t *)op, status);
    post_untagged(ep);
}

static void queue_untagged(ofi_request_t *request, fi_addr_t source)
{
    ofi_ep_t *ep = request->ep;

    if (!ep->untagged.first && !(request->flags & FI_MULTI_RECV)) {
        post_single(request);
        return;
    }
    if (request->recv.filter.from)
        request->recv.source_id = ep->av->entries[source]->by_id.key;
    hold(&ep->untagged, request);
    if (ep->untagged.first == request)
        post_untagged(ep);
}

/* ---- The calls ---- */

static inline void describe(ofi_request_t *request, const struct fi_msg_tagged *msg)
{
    ofi_ep_t *ep = request->ep;

    if (__builtin_expect(!request->unindexed, 0)) {
        request->unindexed = true;
        request->next_unindexed = ep->unindexed;
        ep->unindexed = request;
    }
    request->count = msg->iov_count;
    request->iov[0] = msg->iov_count ? msg->msg_iov[0] : (struct iovec){NULL, 0};
    for (size_t i = 1; i < msg->iov_count; i++)
        request->iov[i] = msg->msg_iov[i];
}

static __attribute__((noinline)) int start_claimed(const struct fi_msg_tagged *msg, uint64_t flags)
{
    ofi_request_t *request = msg->iov_count > OFI_IOV_LIMIT ? NULL : ofi_peek_claimed(msg->context);
    int status = 0;

    if (!request)
        return -FI_EINVAL;
    request->what = FI_RECV | FI_TAGGED;
    request->flags = flags | request->ep->rx.forced;
    request->op.done = received;
    request->recv.queue = NULL;
    request->recv.filter.from = NULL;
    describe(request, msg);
    if (flags & FI_DISCARD)
        weft_msg_release(request->recv.msg);
    else
        status = weft_msg_recv(request->recv.msg, request->iov, request->count, &request->op);
    if (status != WEFT_PENDING)
        received(&request->op, status);
    return 0;
}

/* WEFT_PENDING if the source has closed, and has left no such message. */
static inline int make_filter(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t what,
                              weft_tag_filter_t *filter)
{
    const ofi_av_entry_t *entry;
    const ofi_peer_t *peer;

    filter->from = NULL;
    filter->tag = what & FI_MSG ? OFI_TAG_UNTAGGED : msg->tag & OFI_TAG_BITS;
    filter->mask = OFI_TAG_UNTAGGED | (~msg->ignore & OFI_TAG_BITS);
    if (msg->addr == FI_ADDR_UNSPEC || !ep->directed)
        return 0;
    peer = ofi_peer_at_hand(ep, msg->addr);
    if (__builtin_expect(peer != NULL, 1)) {
        filter->from = peer->ep;
        return 0;
    }
    entry = ofi_av_at(ep->av, msg->addr);
    return entry ? ofi_peer_source(ep, entry->by_id.key, filter) : -FI_EINVAL;
}

static inline int start(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t what,
                        uint64_t flags)
{
    weft_tag_filter_t filter;
    ofi_request_t *request;
    int status;

    if (__builtin_expect((flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM, 0))
        return start_claimed(msg, flags);
    if (flags & FI_MULTI_RECV && ep->directed && msg->addr != FI_ADDR_UNSPEC)
        return ofi_complain(-FI_EINVAL, "a multi-receive buffer with a source would block later "
                                        "receives: use FI_ADDR_UNSPEC");
    if (__builtin_expect(flags & FI_PEEK, 0))
        weft_progress(ep->worker);
    status = make_filter(ep, msg, what, &filter);
    if (status < 0)
        return status;
    if (__builtin_expect(flags & FI_PEEK, 0))
        return ofi_peek(ep, &filter, status == WEFT_PENDING, msg->context, flags);
    if (msg->iov_count > (flags & FI_MULTI_RECV ? 1 : OFI_IOV_LIMIT) || flags & FI_DISCARD)
        return -FI_EINVAL;
    request = ofi_request_get(ep, FI_RECV | what, flags | ep->rx.forced, msg->context);
    if (!request)
        return -FI_ENOMEM;
    describe(request, msg);
    request->recv.filter = filter;
    if (__builtin_expect(status == WEFT_PENDING, 0)) {
        request->recv.source_id = ep->av->entries[msg->addr]->by_id.key;
        hold(&ep->parked, request);
    } else if (what & FI_MSG) {
        queue_untagged(request, msg->addr);
    } else {
        post_single(request);
    }
    return 0;
}

ssize_t ofi_recv(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t what, uint64_t flags)
{
    uint64_t known = what & FI_MSG ? FI_MULTI_RECV : FI_PEEK | FI_CLAIM | FI_DISCARD;
    int status;

    if (flags & ~(known | FI_COMPLETION | FI_MORE))
        return -FI_EBADFLAGS;
    ofi_lock(ep->domain);
    status = !ep->enabled ? -FI_EOPBADSTATE : !ep->rx.cq ? -FI_ENOCQ : start(ep, msg, what, flags);
    ofi_unlock(ep->domain);
    return status;
}

/* False if it is already matched or cancelled. */
static bool cancel(ofi_request_t *request)
{
    if (!request->recv.queue) {
        bool filling = (request->flags & (FI_MULTI_RECV | FI_DISCARD)) == FI_MULTI_RECV;

        if (filling)
            request->flags |= FI_DISCARD; /* a message that is arriving is its last */
        return weft_op_cancel(&request->op) == 0 || filling;
    }
    withdraw(request);
    request->recv.info = (weft_tag_info_t){.tag = 0};
    report(request, -ECANCELED, request->flags & FI_MULTI_RECV);
    ofi_request_put(request);
    return true;
}

/* Only a program that cancels pays for the index, and once for each receive. */
static void index_receives(ofi_ep_t *ep)
{
    for (ofi_request_t *request; (request = ep->unindexed); request->unindexed = false) {
        ep->unindexed = request->next_unindexed;
        weft_hash_remove(&ep->by_context, &request->by_context);
        if (request->what & FI_RECV && request->context)
            weft_hash_add(&ep->by_context, &request->by_context, (uintptr_t)request->context);
    }
}

ssize_t ofi_cancel(fid_t fid, void *context)
{
    ofi_ep_t *ep = (ofi_ep_t *)fid;
    weft_hash_node_t *node;

    ofi_lock(ep->domain);
    index_receives(ep);
    while ((node = weft_hash_find(&ep->by_context, (uintptr_t)context, NULL))) {
        ofi_request_t *request = weft_container_of(node, ofi_request_t, by_context);

        weft_hash_remove(&ep->by_context, node);
        if (request->what & FI_RECV && cancel(request))
            break;
    }
    ofi_unlock(ep->domain);
    return 0;
}
