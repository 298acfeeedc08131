/* An endpoint, which is a Weft worker: its making, its bindings, its options and its end. */
#include "ofi/deputy.h"
#include "ofi/remote.h"
#include "ofi/wait.h"

enum { MIN_MULTI_RECV = 64 };

/* ---- Bindings and options ---- */

static void bind_side(ofi_side_t *side, ofi_cq_t *cq, uint64_t flags)
{
    side->cq = cq;
    side->forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
    cq->users++;
}

static int bind_cq(ofi_ep_t *ep, ofi_cq_t *cq, uint64_t flags)
{
    if (flags & ~(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION))
        return -FI_EBADFLAGS;
    if (cq->domain != ep->domain || (flags & FI_SEND && ep->tx.cq) ||
        (flags & FI_RECV && ep->rx.cq))
        return -FI_EINVAL;
    if (flags & FI_SEND)
        bind_side(&ep->tx, cq, flags);
    if (flags & FI_RECV)
        bind_side(&ep->rx, cq, flags);
    return 0;
}

static int bind_counter(ofi_ep_t *ep, ofi_counter_t *counter, uint64_t flags)
{
    static const uint64_t kinds[OFI_KINDS] = {FI_SEND, FI_RECV, FI_READ, FI_WRITE};

    if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE))
        return -FI_EBADFLAGS;
    for (size_t i = 0; i < OFI_KINDS; i++)
        if (counter->domain != ep->domain || (flags & kinds[i] && ep->counters[i]))
            return -FI_EINVAL;
    for (size_t i = 0; i < OFI_KINDS; i++) {
        if (flags & kinds[i]) {
            ep->counters[i] = counter;
            counter->users++;
        }
    }
    return 0;
}

static int bind_av(ofi_ep_t *ep, ofi_av_t *av)
{
    if (ep->av || av->domain != ep->domain)
        return -FI_EINVAL;
    ep->av = av;
    av->users++;
    return 0;
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    ofi_ep_t *ep = (ofi_ep_t *)fid;
    int status;

    ofi_lock(ep->domain);
    if (ep->enabled)
        status = -FI_EOPBADSTATE;
    else if (other->fclass == FI_CLASS_AV)
        status = bind_av(ep, (ofi_av_t *)other);
    else if (other->fclass == FI_CLASS_CQ)
        status = bind_cq(ep, (ofi_cq_t *)other, flags);
    else if (other->fclass == FI_CLASS_CNTR)
        status = bind_counter(ep, (ofi_counter_t *)other, flags);
    else
        status = other->fclass == FI_CLASS_EQ ? 0 : -FI_EINVAL;
    ofi_unlock(ep->domain);
    return status;
}

static int enable(ofi_ep_t *ep)
{
    int status;

    if (!ep->av)
        return -FI_ENOAV;
    if (!ep->tx.cq && !ep->rx.cq)
        return -FI_ENOCQ;
    if (ep->enabled)
        return 0;
    status = ofi_wait_watch(ep->domain, ep->worker, true);
    if (status)
        return status;
    ep->next = ep->domain->eps;
    ep->domain->eps = ep;
    ep->enabled = true;
    return 0;
}

static int op_flags(ofi_ep_t *ep, bool set, uint64_t *flags)
{
    uint64_t which = *flags & (FI_SEND | FI_RECV);
    ofi_side_t *side = which == FI_SEND ? &ep->tx : &ep->rx;

    if (which != FI_SEND && which != FI_RECV)
        return -FI_EINVAL;
    if (set && *flags & ~(which | (which == FI_SEND ? OFI_TX_FLAGS : OFI_RX_FLAGS)))
        return -FI_EBADFLAGS;
    if (set)
        side->op_flags = *flags & ~which;
    else
        *flags = side->op_flags;
    return 0;
}

static int control(struct fid *fid, int command, void *arg)
{
    ofi_ep_t *ep = (ofi_ep_t *)fid;
    int status = command == FI_ENABLE ? ofi_deputy_start(ep) : 0;

    if (status)
        return status;
    ofi_lock(ep->domain);
    if (command == FI_ENABLE)
        status = enable(ep);
    else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
        status = op_flags(ep, command == FI_SETOPSFLAG, arg);
    else
        status = -FI_ENOSYS;
    ofi_unlock(ep->domain);
    return status;
}

static int get_option(fid_t fid, int level, int option, void *value, size_t *length)
{
    if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (*length < sizeof(size_t))
        return -FI_ETOOSMALL;
    *length = sizeof(size_t);
    memcpy(value, &((ofi_ep_t *)fid)->min_multi_recv, sizeof(size_t));
    return 0;
}

static int set_option(fid_t fid, int level, int option, const void *value, size_t length)
{
    if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (length != sizeof(size_t))
        return -FI_EINVAL;
    memcpy(&((ofi_ep_t *)fid)->min_multi_recv, value, length);
    return 0;
}

/* ---- What a reliable datagram endpoint with one context does not do ---- */

static int no_tx_context(struct fid_ep *ep, int index, struct fi_tx_attr *attr, struct fid_ep **tx,
                         void *context)
{
    (void)ep, (void)index, (void)attr, (void)tx, (void)context;
    return -FI_ENOSYS;
}

static int no_rx_context(struct fid_ep *ep, int index, struct fi_rx_attr *attr, struct fid_ep **rx,
                         void *context)
{
    (void)ep, (void)index, (void)attr, (void)rx, (void)context;
    return -FI_ENOSYS;
}

static ssize_t no_size_left(struct fid_ep *ep)
{
    (void)ep;
    return -FI_ENOSYS;
}

/* ---- Opening and closing ---- */

static void disable(ofi_ep_t *ep)
{
    ofi_ep_t **link = &ep->domain->eps;

    while (*link != ep)
        link = &(*link)->next;
    *link = ep->next;
    ofi_wait_watch(ep->domain, ep->worker, false);
}

static void unbind(ofi_ep_t *ep)
{
    for (size_t i = 0; i < OFI_KINDS; i++)
        if (ep->counters[i])
            ep->counters[i]->users--;
    if (ep->tx.cq)
        ep->tx.cq->users--;
    if (ep->rx.cq)
        ep->rx.cq->users--;
    if (ep->av)
        ep->av->users--;
}

static int ep_close(struct fid *fid)
{
    ofi_ep_t *ep = (ofi_ep_t *)fid;
    ofi_domain_t *domain = ep->domain;

    ofi_lock(domain);
    if (ep->listener)
        weft_listener_destroy(ep->listener);
    ofi_injects_await(ep);
    if (ep->enabled)
        disable(ep);
    unbind(ep);
    /* From here on, callbacks touch nothing of the domain's: open operations are discarded. */
    ep->closing = true;
    ofi_unlock(domain);
    weft_worker_destroy(ep->worker);
    for (ofi_request_t *request = ep->requests, *next; request; request = next) {
        next = request->next_made;
        free(request->copy);
        free(request);
    }
    weft_hash_free(&ep->by_context);
    ofi_peers_free(ep);
    free(ep);
    return ofi_domain_release(domain, NULL);
}

/* An endpoint that Weft made is taken over, as its messages would otherwise lose their source. */
static void on_error(void *arg, weft_ep_t *from, int status, const char *why)
{
    ofi_ep_t *ep = arg;
    ofi_peer_t *peer = ep->closing ? NULL : ofi_peer_of(ep, from);

    (void)why;
    if (!peer || !ofi_peer_check(ep, peer))
        return;
    peer->quiescent = true;
    ofi_keys_fail(peer, status);
}

static int start_worker(ofi_ep_t *ep, const struct fi_info *info)
{
    weft_worker_params_t params = {sizeof(params), .on_error = on_error, .error_arg = ep};
    int status = weft_worker_create(ep->domain->context, &params, &ep->worker);

    if (status)
        return ofi_complain(status, weft_last_error());
    weft_am_handler_set(ep->worker, OFI_AM_KEY_ASK, ofi_on_key_ask, ep);
    weft_am_handler_set(ep->worker, OFI_AM_KEY, ofi_on_key, ep);
    weft_am_handler_set(ep->worker, OFI_AM_WRITTEN, ofi_on_written, ep);
    status = ofi_service_open(ep, info->src_addr, info->src_addrlen);
    if (status)
        weft_worker_destroy(ep->worker);
    return status;
}

int ofi_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
                void *context)
{
    static struct fi_ops base = {sizeof(base),    ep_close, ep_bind, control,
                                 ofi_no_ops_open, NULL,     NULL};
    static struct fi_ops_ep ops = {sizeof(ops),   ofi_cancel,    get_option,   set_option,
                                   no_tx_context, no_rx_context, no_size_left, no_size_left};
    ofi_ep_t *ep;
    int status;

    if (!info || !info->ep_attr || info->ep_attr->type != FI_EP_RDM)
        return -FI_EINVAL;
    ep = calloc(1, sizeof(*ep));
    if (!ep)
        return -FI_ENOMEM;
    ep->fid = (struct fid_ep){{FI_CLASS_EP, context, &base},
                              &ops,
                              &ofi_cm_ops,
                              &ofi_msg_ops,
                              &ofi_rma_ops,
                              &ofi_tagged_ops,
                              &ofi_atomic_ops,
                              NULL};
    ep->domain = (ofi_domain_t *)domain;
    ep->peer_added = ofi_recv_resume;
    ep->caps = info->caps;
    ep->directed = info->caps & FI_DIRECTED_RECV;
    ep->sourced = info->caps & FI_SOURCE;
    ep->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags & OFI_TX_FLAGS : 0;
    ep->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags & OFI_RX_FLAGS : 0;
    ep->min_multi_recv = MIN_MULTI_RECV;
    weft_hash_init(&ep->by_context);
    weft_hash_init(&ep->by_id);
    weft_list_init(&ep->peers);
    weft_list_init(&ep->retired);
    status = start_worker(ep, info);
    if (status) {
        free(ep);
        return status;
    }
    ofi_domain_hold(ep->domain);
    *result = &ep->fid;
    return 0;
}
