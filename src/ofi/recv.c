/*
 * Receives, probes and multi-receive buffers.
 *
 * A multi-receive buffer is one Weft receive after another, each for what is left of it. Untagged
 * receives that are posted meanwhile wait behind it, so that buffers fill in the order posted.
 *
 * Ranks close at different times, and MPI libraries take a failed receive as fatal. So a source
 * that has closed in good order is just silent: a receive from it is parked until it is cancelled.
 */
#include "ofi/ofi.h"

static struct fi_cq_tagged_entry entry_of(void *context, uint64_t what, const weft_tag_info_t *info)
{
    return (struct fi_cq_tagged_entry){
        .op_context = context,
        .flags = what | (info->tag & OFI_TAG_HAS_DATA ? FI_REMOTE_CQ_DATA : 0),
        .len = info->length,
        .data = info->user,
        .tag = info->tag & OFI_TAG_BITS,
    };
}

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

/* `more` is FI_MULTI_RECV for the last message of such a buffer. */
static inline void report(ofi_request_t *request, int status, uint64_t more)
{
    ofi_ep_t *ep = request->ep;
    ofi_counter_t *counter = ep->counters[OFI_RECV];
    struct fi_cq_tagged_entry entry =
        entry_of(request->context, request->what | more, &request->recv.info);

    if (__builtin_expect(ep->closing, 0))
        return;
    entry.buf = request->iov[0].iov_base;
    if (counter)
        ++*(status ? &counter->errors : &counter->value);
    if (__builtin_expect(status, 0))
        report_failure(request, entry, status);
    else if (request->flags & FI_COMPLETION || more)
        ofi_cq_add(ep->rx.cq, entry);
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

static bool source_left(const weft_tag_filter_t *filter, int status)
{
    return filter->from && status != -ECANCELED && status != -ENOMSG &&
           ofi_peer_left(weft_ep_user_data(filter->from));
}

static void received(weft_op_t *op, int status)
{
    ofi_request_t *request = (ofi_request_t *)op;

    /* Only a match sets info.from. */
    if (__builtin_expect(status, 0) && !request->recv.info.from && !request->ep->closing &&
        source_left(&request->recv.filter, status)) {
        hold(&request->ep->parked, request);
        return;
    }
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

/* ---- Sources that closed before they were met, whose messages may still be on the way ---- */

static int park_for_name(ofi_request_t *request, const ofi_name_t *name)
{
    request->copy = malloc(sizeof(*name));
    if (!request->copy) {
        ofi_request_put(request);
        return -FI_ENOMEM;
    }
    memcpy(request->copy, name, sizeof(*name));
    hold(&request->ep->parked, request);
    return 0;
}

void ofi_recv_resume(ofi_ep_t *ep, const ofi_peer_t *peer)
{
    for (ofi_request_t *request = ep->parked.first, *next; request; request = next) {
        next = request->next;
        if (request->recv.filter.from ||
            memcmp(request->copy, &peer->name, sizeof(peer->name)) != 0)
            continue;
        withdraw(request);
        request->recv.filter.from = peer->ep;
        post_single(request);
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

/* ---- Probes ---- */

/* What FI_CLAIM keeps in the application's struct fi_context. */
typedef struct __attribute__((may_alias)) claim {
    weft_msg_t *msg;
    uint64_t tag, user, length;
} claim_t;

_Static_assert(sizeof(claim_t) <= sizeof(struct fi_context), "it fits");

static int peek(ofi_ep_t *ep, const weft_tag_filter_t *filter, bool gone, void *context,
                uint64_t flags)
{
    weft_tag_info_t info = {.tag = filter->tag};
    weft_msg_t *msg = NULL;
    int status;

    if (flags & FI_CLAIM && (!context || flags & FI_DISCARD))
        return -FI_EINVAL;
    weft_progress(ep->worker);
    status = gone ? -ENOMSG
                  : weft_tag_probe(ep->worker, filter, &info,
                                   flags & (FI_CLAIM | FI_DISCARD) ? &msg : NULL);
    if (status) {
        status = source_left(filter, status) ? -ENOMSG : status;
        ofi_cq_fail(ep->rx.cq, entry_of(context, FI_RECV | FI_TAGGED, &info), status, 0);
        return 0;
    }
    if (flags & FI_CLAIM)
        *(claim_t *)context = (claim_t){msg, info.tag, info.user, info.length};
    else
        weft_msg_release(msg);
    ofi_cq_add(ep->rx.cq, entry_of(context, FI_RECV | FI_TAGGED, &info));
    return 0;
}

static void receive_claimed(ofi_request_t *request)
{
    const claim_t *claim = request->context;
    int status = 0;

    request->op.done = received;
    request->recv.queue = NULL;
    request->recv.info = (weft_tag_info_t){NULL, claim->tag, claim->user, claim->length};
    if (request->flags & FI_DISCARD)
        weft_msg_release(claim->msg);
    else
        status = weft_msg_recv(claim->msg, request->iov, request->count, &request->op);
    if (status != WEFT_PENDING)
        received(&request->op, status);
}

/* ---- The calls ---- */

/* Sets `gone` if the source has closed, and has never been met. */
static inline int make_filter(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t what,
                              weft_tag_filter_t *filter, bool *gone)
{
    ofi_peer_t *peer;
    int status;

    filter->from = NULL;
    filter->tag = what & FI_MSG ? OFI_TAG_UNTAGGED : msg->tag & OFI_TAG_BITS;
    filter->mask = OFI_TAG_UNTAGGED | (~msg->ignore & OFI_TAG_BITS);
    if (msg->addr == FI_ADDR_UNSPEC || !ep->directed)
        return 0;
    peer = msg->addr < ep->address_count ? ep->by_address[msg->addr] : NULL;
    status = peer ? 0 : ofi_peer_meet(ep, msg->addr, true, &peer);
    filter->from = peer ? peer->ep : NULL;
    *gone = !peer;
    return status;
}

static inline int start(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t what,
                        uint64_t flags)
{
    bool claimed = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM, gone = false;
    weft_tag_filter_t filter = {NULL, 0, 0};
    ofi_request_t *request;
    int status;

    if (flags & FI_MULTI_RECV && ep->directed && msg->addr != FI_ADDR_UNSPEC)
        return ofi_complain(-FI_EINVAL, "a multi-receive buffer with a source would block later "
                                        "receives: use FI_ADDR_UNSPEC");
    status = claimed ? 0 : make_filter(ep, msg, what, &filter, &gone);
    if (status)
        return status;
    if (__builtin_expect(flags & FI_PEEK, 0))
        return peek(ep, &filter, gone, msg->context, flags);
    if (msg->iov_count > (flags & FI_MULTI_RECV ? 1 : OFI_IOV_LIMIT) ||
        (claimed ? !msg->context : flags & FI_DISCARD))
        return -FI_EINVAL;
    request = ofi_request_get(ep, FI_RECV | what, flags | ep->rx.forced, msg->context);
    if (!request)
        return -FI_ENOMEM;
    if (__builtin_expect(!request->unindexed, 0)) {
        request->unindexed = true;
        request->next_unindexed = ep->unindexed;
        ep->unindexed = request;
    }
    request->recv.filter = filter;
    request->count = msg->iov_count;
    request->iov[0] = msg->iov_count ? msg->msg_iov[0] : (struct iovec){NULL, 0};
    for (size_t i = 1; i < msg->iov_count; i++)
        request->iov[i] = msg->msg_iov[i];
    if (__builtin_expect(gone, 0))
        return park_for_name(request, &ep->av->names[msg->addr]);
    if (__builtin_expect(claimed, 0)) {
        receive_claimed(request);
    } else if (what & FI_MSG) {
        hold(&ep->untagged, request);
        if (ep->untagged.first == request)
            post_untagged(ep);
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
