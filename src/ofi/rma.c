/* Reads and writes, and the steps that atomics share with them. */
#include "ofi/remote.h"

enum { ACCESS, NOTICE, DONE }; /* the steps */

static int step_atomic(ofi_request_t *request)
{
    weft_ep_t *ep = request->peer->ep;
    weft_rkey_t *rkey = request->rma.key->rkey;
    int status = weft_ep_fence(ep); /* atomics are offered in order */

    if (status)
        return status;
    if (request->what & FI_READ)
        return weft_atomic_fetch(ep, &request->rma.atomic, request->iov[0].iov_base,
                                 request->rma.address, rkey, 0, &request->op);
    return weft_atomic(ep, &request->rma.atomic, request->rma.address, rkey, 0, &request->op);
}

static int step_data(ofi_request_t *request)
{
    weft_transfer_t transfer = {.size = sizeof(transfer)};
    weft_rkey_t *rkey = request->rma.key->rkey;
    const struct iovec *iov = request->iov;
    uint64_t address = request->rma.address;
    weft_ep_t *ep = request->peer->ep;

    if (request->count == 1)
        return request->what & FI_READ
                   ? weft_get(ep, iov->iov_base, iov->iov_len, address, rkey, 0, &request->op)
                   : weft_put(ep, iov->iov_base, iov->iov_len, address, rkey, 0, &request->op);
    transfer.buffer = (weft_buffer_t){WEFT_BUFFER_IOV, .iov = {iov, request->count}};
    return request->what & FI_READ ? weft_get_ex(ep, address, rkey, &transfer, &request->op)
                                   : weft_put_ex(ep, address, rkey, &transfer, &request->op);
}

static int step_notice(ofi_request_t *request)
{
    int status = weft_ep_fence(request->peer->ep);

    return status ? status
                  : weft_am_send(request->peer->ep, OFI_AM_WRITTEN, request->rma.notice,
                                 sizeof(request->rma.notice), 0, &request->op);
}

void ofi_rma_advance(weft_op_t *op, int status)
{
    ofi_request_t *request = (ofi_request_t *)op;

    while (!status && request->rma.step < DONE && !request->ep->closing) {
        if (request->rma.step++ == NOTICE)
            status = request->flags & FI_REMOTE_CQ_DATA ? step_notice(request) : 0;
        else if (request->rma.key)
            status = request->what & FI_ATOMIC ? step_atomic(request) : step_data(request);
    }
    if (status == WEFT_PENDING)
        return;
    if (request->rma.key)
        ofi_key_put(&request->peer->keys, request->rma.key);
    request->peer->quiet -= !!(request->flags & OFI_SILENT);
    ofi_request_sent(op, status);
}

void ofi_on_written(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    ofi_ep_t *ep = arg;
    ofi_cq_t *cq = ep->rx.cq;

    if (length != 16 || !cq || ep->closing)
        return;
    if (cq->tail - cq->head < OFI_QUEUE_SIZE) {
        fi_addr_t source = ep->sourced ? ofi_peer_address(ep, from) : FI_ADDR_NOTAVAIL;
        ofi_completion_t *completion = ofi_cq_add(
            cq, (struct fi_cq_tagged_entry){.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                            .data = ofi_word(data, 0),
                                            .len = ofi_word(data, 1)});

        if (completion)
            completion->source = source;
    } else if (!cq->overrun) {
        cq->overrun = true;
        ofi_complain(-FI_EOVERRUN, "a completion queue has 1048576 unread entries, and peers' "
                                   "writes add more: read it with fi_cq_read");
    }
}

static int describe(ofi_request_t *request, const struct fi_msg_rma *msg)
{
    int status = ofi_request_take_data(request, msg->msg_iov, msg->iov_count);

    request->rma.length = 0;
    for (size_t i = 0; !status && i < request->count; i++)
        request->rma.length += request->iov[i].iov_len;
    if (status || msg->rma_iov_count != 1 || msg->rma_iov->len < request->rma.length)
        return status ? status : -FI_EINVAL;
    request->rma.address = msg->rma_iov->addr;
    request->rma.notice[0] = htole64(msg->data);
    request->rma.notice[1] = htole64(request->rma.length);
    request->rma.step = ACCESS;
    request->op.done = ofi_rma_advance;
    return 0;
}

/*
 * The sender of an inject may not call again soon. So it is refused until its key is known, and a
 * write then leaves within the call or not at all.
 */
static int try_inject(ofi_request_t *request, ofi_peer_t *peer)
{
    const ofi_key_t *key = request->rma.key;
    int status;

    if (peer->unkeyed.first || (key && key->status == WEFT_PENDING) || peer->quiet >= OFI_MAX_QUIET)
        return -FI_EAGAIN;
    if (!key || key->status || request->what & FI_ATOMIC)
        return 0;
    status = weft_put_inject(peer->ep, request->copy, request->rma.length, request->rma.address,
                             key->rkey, 0);
    if (!status)
        request->rma.step = NOTICE;
    return status == -EAGAIN ? status : 0; /* any other failure comes again, and is reported */
}

static int prepare(ofi_request_t *request, ofi_peer_t *peer, const struct fi_msg_rma *msg)
{
    int status = describe(request, msg);

    request->rma.key = NULL;
    if (!status && request->rma.length) {
        request->rma.key = ofi_key_get(&peer->keys, msg->rma_iov->key);
        if (!request->rma.key)
            return -FI_ENOMEM;
        if (peer->keys.unasked)
            ofi_keys_ask(request->ep, peer);
    }
    if (!status && request->flags & OFI_SILENT)
        status = try_inject(request, peer);
    if (status && request->rma.key)
        ofi_key_put(&peer->keys, request->rma.key);
    return status;
}

static int start(ofi_ep_t *ep, const struct fi_msg_rma *msg, const weft_atomic_t *atomic,
                 uint64_t what, uint64_t flags)
{
    ofi_request_t *request;
    ofi_peer_t *peer;
    int status = ep->tx.cq ? ofi_peer(ep, msg->addr, &peer) : -FI_ENOCQ;

    if (status)
        return status;
    request = ofi_request_get(ep, what, flags, msg->context);
    if (!request)
        return -FI_ENOMEM;
    status = prepare(request, peer, msg);
    if (status) {
        ofi_request_put(request);
        if (status == -FI_EAGAIN)
            weft_progress(ep->worker);
        return status;
    }
    if (atomic)
        request->rma.atomic = *atomic;
    ofi_request_aim(request, peer);
    peer->quiet += !!(flags & OFI_SILENT);
    ofi_key_await(request);
    return 0;
}

ssize_t ofi_rma(struct fid_ep *fid, const struct fi_msg_rma *msg, const weft_atomic_t *atomic,
                uint64_t what, uint64_t flags)
{
    ofi_ep_t *ep = (ofi_ep_t *)fid;
    int status;

    if (flags & ~(OFI_TX_FLAGS | OFI_SILENT | FI_MORE | (atomic ? 0 : FI_REMOTE_CQ_DATA)))
        return -FI_EBADFLAGS;
    flags = flags & OFI_SILENT ? flags & ~FI_COMPLETION : flags | ep->tx.forced;
    if (flags & FI_MATCH_COMPLETE)
        flags |= FI_DELIVERY_COMPLETE;
    if (what & FI_READ) /* its result is the proof of delivery */
        flags &= ~(OFI_CONFIRMED | FI_INJECT | FI_REMOTE_CQ_DATA);
    if (atomic) /* its operands are copied anyway */
        flags &= ~FI_INJECT;
    ofi_lock(ep->domain);
    status = start(ep, msg, atomic, what, flags);
    ofi_unlock(ep->domain);
    return status;
}

/* ---- The forms of fi_rma(3) ---- */

static uint64_t defaults(struct fid_ep *ep)
{
    return ((ofi_ep_t *)ep)->tx.op_flags;
}

static ssize_t readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return ofi_rma(ep, msg, NULL, FI_RMA | FI_READ, flags);
}

static ssize_t writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return ofi_rma(ep, msg, NULL, FI_RMA | FI_WRITE, flags);
}

static ssize_t read_pieces(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                           fi_addr_t from, uint64_t address, uint64_t key, void *context)
{
    struct fi_rma_iov remote = {address, SIZE_MAX, key};

    return readmsg(ep, &(struct fi_msg_rma){iov, desc, count, from, &remote, 1, context, 0},
                   defaults(ep));
}

static ssize_t read_one(struct fid_ep *ep, void *data, size_t length, void *desc, fi_addr_t from,
                        uint64_t address, uint64_t key, void *context)
{
    return read_pieces(ep, &(struct iovec){data, length}, &desc, 1, from, address, key, context);
}

static ssize_t write_pieces(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t to, uint64_t address, uint64_t key, void *context)
{
    struct fi_rma_iov remote = {address, SIZE_MAX, key};

    return writemsg(ep, &(struct fi_msg_rma){iov, desc, count, to, &remote, 1, context, 0},
                    defaults(ep));
}

static ssize_t write_one(struct fid_ep *ep, const void *data, size_t length, void *desc,
                         fi_addr_t to, uint64_t address, uint64_t key, void *context)
{
    return write_pieces(ep, &(struct iovec){(void *)data, length}, &desc, 1, to, address, key,
                        context);
}

static ssize_t write_with(struct fid_ep *ep, const void *data, struct fi_rma_iov remote,
                          fi_addr_t to, uint64_t user, void *context, uint64_t flags)
{
    struct iovec iov = {(void *)data, remote.len};

    return writemsg(ep, &(struct fi_msg_rma){&iov, NULL, 1, to, &remote, 1, context, user},
                    defaults(ep) | flags);
}

static ssize_t write_data(struct fid_ep *ep, const void *data, size_t length, void *desc,
                          uint64_t user, fi_addr_t to, uint64_t address, uint64_t key,
                          void *context)
{
    (void)desc;
    return write_with(ep, data, (struct fi_rma_iov){address, length, key}, to, user, context,
                      FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *ep, const void *data, size_t length, fi_addr_t to,
                      uint64_t address, uint64_t key)
{
    return write_with(ep, data, (struct fi_rma_iov){address, length, key}, to, 0, NULL,
                      FI_INJECT | OFI_SILENT);
}

static ssize_t inject_data(struct fid_ep *ep, const void *data, size_t length, uint64_t user,
                           fi_addr_t to, uint64_t address, uint64_t key)
{
    return write_with(ep, data, (struct fi_rma_iov){address, length, key}, to, user, NULL,
                      FI_INJECT | OFI_SILENT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma ofi_rma_ops = {
    .size = sizeof(ofi_rma_ops),
    .read = read_one,
    .readv = read_pieces,
    .readmsg = readmsg,
    .write = write_one,
    .writev = write_pieces,
    .writemsg = writemsg,
    .inject = inject,
    .writedata = write_data,
    .injectdata = inject_data,
};
