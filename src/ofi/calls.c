/* The many forms of fi_msg(3) and fi_tagged(3), each turned into the general one. */
#include "ofi/ofi.h"

static ofi_ep_t *ep_of(struct fid_ep *fid)
{
    return (ofi_ep_t *)fid;
}

static bool too_wide(uint64_t tag)
{
    return __builtin_expect(tag > OFI_TAG_BITS, 0);
}

/* ---- Tagged ---- */

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    return ofi_recv(ep_of(ep), msg, FI_TAGGED, flags);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    struct fi_msg_tagged msg = {iov, desc, count, from, tag, ignore, context, 0};

    return tagged_recvmsg(ep, &msg, ep_of(ep)->rx.op_flags & FI_COMPLETION);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *data, size_t length, void *desc, fi_addr_t from,
                           uint64_t tag, uint64_t ignore, void *context)
{
    (void)desc;
    return tagged_recvv(ep, &(struct iovec){data, length}, NULL, 1, from, tag, ignore, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    return too_wide(msg->tag) ? -FI_EINVAL : ofi_send(ep_of(ep), msg, msg->tag, flags);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t to, uint64_t tag, void *context)
{
    struct fi_msg_tagged msg = {iov, desc, count, to, tag, 0, context, 0};

    return tagged_sendmsg(ep, &msg, ep_of(ep)->tx.op_flags);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *data, size_t length, void *desc,
                           fi_addr_t to, uint64_t tag, void *context)
{
    return tagged_sendv(ep, &(struct iovec){(void *)data, length}, &desc, 1, to, tag, context);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *data, size_t length, void *desc,
                               uint64_t user, fi_addr_t to, uint64_t tag, void *context)
{
    struct iovec iov = {(void *)data, length};
    struct fi_msg_tagged msg = {&iov, &desc, 1, to, tag, 0, context, user};

    return tagged_sendmsg(ep, &msg, ep_of(ep)->tx.op_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *data, size_t length, fi_addr_t to,
                             uint64_t tag)
{
    return too_wide(tag) ? -FI_EINVAL : ofi_inject(ep_of(ep), data, length, to, tag, 0);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *data, size_t length, uint64_t user,
                                 fi_addr_t to, uint64_t tag)
{
    return too_wide(tag) ? -FI_EINVAL
                         : ofi_inject(ep_of(ep), data, length, to, tag | OFI_TAG_HAS_DATA, user);
}

struct fi_ops_tagged ofi_tagged_ops = {
    .size = sizeof(ofi_tagged_ops),
    .recv = tagged_recv,
    .recvv = tagged_recvv,
    .recvmsg = tagged_recvmsg,
    .send = tagged_send,
    .sendv = tagged_sendv,
    .sendmsg = tagged_sendmsg,
    .inject = tagged_inject,
    .senddata = tagged_senddata,
    .injectdata = tagged_injectdata,
};

/* ---- Untagged ---- */

static struct fi_msg_tagged widen(const struct fi_msg *msg)
{
    return (struct fi_msg_tagged){.msg_iov = msg->msg_iov,
                                  .iov_count = msg->iov_count,
                                  .addr = msg->addr,
                                  .context = msg->context,
                                  .data = msg->data};
}

static ssize_t plain_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    struct fi_msg_tagged wide = widen(msg);

    return ofi_recv(ep_of(ep), &wide, FI_MSG, flags);
}

static ssize_t plain_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                           fi_addr_t from, void *context)
{
    return plain_recvmsg(ep, &(struct fi_msg){iov, desc, count, from, context, 0},
                         ep_of(ep)->rx.op_flags);
}

static ssize_t plain_recv(struct fid_ep *ep, void *data, size_t length, void *desc, fi_addr_t from,
                          void *context)
{
    return plain_recvv(ep, &(struct iovec){data, length}, &desc, 1, from, context);
}

static ssize_t plain_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    struct fi_msg_tagged wide = widen(msg);

    return ofi_send(ep_of(ep), &wide, OFI_TAG_UNTAGGED, flags);
}

static ssize_t plain_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                           fi_addr_t to, void *context)
{
    return plain_sendmsg(ep, &(struct fi_msg){iov, desc, count, to, context, 0},
                         ep_of(ep)->tx.op_flags);
}

static ssize_t plain_send(struct fid_ep *ep, const void *data, size_t length, void *desc,
                          fi_addr_t to, void *context)
{
    return plain_sendv(ep, &(struct iovec){(void *)data, length}, &desc, 1, to, context);
}

static ssize_t plain_senddata(struct fid_ep *ep, const void *data, size_t length, void *desc,
                              uint64_t user, fi_addr_t to, void *context)
{
    struct iovec iov = {(void *)data, length};

    return plain_sendmsg(ep, &(struct fi_msg){&iov, &desc, 1, to, context, user},
                         ep_of(ep)->tx.op_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t plain_inject(struct fid_ep *ep, const void *data, size_t length, fi_addr_t to)
{
    return ofi_inject(ep_of(ep), data, length, to, OFI_TAG_UNTAGGED, 0);
}

static ssize_t plain_injectdata(struct fid_ep *ep, const void *data, size_t length, uint64_t user,
                                fi_addr_t to)
{
    return ofi_inject(ep_of(ep), data, length, to, OFI_TAG_UNTAGGED | OFI_TAG_HAS_DATA, user);
}

struct fi_ops_msg ofi_msg_ops = {
    .size = sizeof(ofi_msg_ops),
    .recv = plain_recv,
    .recvv = plain_recvv,
    .recvmsg = plain_recvmsg,
    .send = plain_send,
    .sendv = plain_sendv,
    .sendmsg = plain_sendmsg,
    .inject = plain_inject,
    .senddata = plain_senddata,
    .injectdata = plain_injectdata,
};
