/* rc_verbs: posts and polls through libibverbs, and so runs on any InfiniBand or RoCE card. */
#include <endian.h>
#include <errno.h>

#include "rc/rc.h"

enum { BATCH = WEFT_RC_POLL_BATCH };

typedef struct verbs_iface {
    weft_rc_iface_t rc;
    /* Receives that wait to be posted together. */
    uint32_t refills;
    struct ibv_recv_wr refill[BATCH];
    struct ibv_sge refill_piece[BATCH];
    /* Verbs cannot peek, so what `arm` finds is kept for the next progress. */
    int rx_found, tx_found;
    struct ibv_wc rx[BATCH], tx[BATCH];
} verbs_iface_t;

static verbs_iface_t *iface_of(weft_rc_iface_t *rc)
{
    return weft_container_of(rc, verbs_iface_t, rc);
}

/* ---- Sending ---- */

static __attribute__((noinline, cold)) void refused(weft_rc_link_t *link, int error)
{
    errno = error;
    error = weft_ib_fail(weft_rc_iface(link->tl.iface)->port.card, "post a send");
    weft_rc_break(link, error, weft_last_error());
    link->usable = false;
    link->limit = link->head + 1; /* which is where the caller is about to put `head` */
}

static inline void post_wr(weft_rc_link_t *link, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *bad;
    int error;

    wr->wr_id = link->head + 1;
    wr->next = NULL;
    error = ibv_post_send(link->qp, wr, &bad);
    if (__builtin_expect(error, 0))
        refused(link, error);
}

static int verbs_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                      uint32_t flags)
{
    weft_rc_link_t *link = weft_rc_link(tl);
    struct ibv_sge piece = {(uintptr_t)data, (uint32_t)length, 0};
    struct ibv_send_wr wr; /* a send reads only these few of its 128 bytes */

    if (length > weft_rc_iface(tl->iface)->max_inline || !weft_rc_may_send_plain(link))
        return weft_rc_send(tl, id, data, length, flags);
    wr.sg_list = &piece;
    wr.num_sge = length != 0;
    wr.opcode = IBV_WR_SEND_WITH_IMM;
    wr.send_flags = IBV_SEND_INLINE;
    wr.imm_data = htole32(link->imm | id);
    post_wr(link, &wr);
    weft_rc_count_plain(link);
    return 0;
}

static void set_operation(struct ibv_send_wr *wr, const weft_rc_work_t *work)
{
    const weft_atomic_t *atomic = work->atomic;

    if (work->opcode == WEFT_RC_SEND) {
        wr->opcode = IBV_WR_SEND_WITH_IMM;
        wr->imm_data = htole32(work->imm);
    } else if (work->opcode == WEFT_RC_ATOMIC) {
        bool add = atomic->op == WEFT_ATOMIC_ADD;

        wr->opcode = add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
        wr->wr.atomic.remote_addr = work->address;
        wr->wr.atomic.compare_add = add ? atomic->value : atomic->compare;
        wr->wr.atomic.swap = atomic->value;
        wr->wr.atomic.rkey = work->rkey;
    } else {
        /* Verbs has no NOP. A write of no bytes needs no key, and does as little. */
        wr->opcode = work->opcode == WEFT_RC_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
        wr->wr.rdma.remote_addr = work->address;
        wr->wr.rdma.rkey = work->rkey;
    }
}

static uint32_t post(weft_rc_link_t *link, const weft_rc_work_t *work)
{
    uint8_t gathered[WEFT_RC_MAX_INLINE];
    struct ibv_sge piece = {(uintptr_t)work->local, work->length, work->lkey};
    struct ibv_send_wr wr = {
        .sg_list = &piece,
        .num_sge = work->length != 0,
        .send_flags = (work->signal ? IBV_SEND_SIGNALED : 0) | (work->fence ? IBV_SEND_FENCE : 0) |
                      (work->iov ? IBV_SEND_INLINE : 0),
    };

    if (work->iov && work->count == 1) {
        piece.addr = (uintptr_t)work->iov->iov_base;
    } else if (work->iov) {
        weft_gather(gathered, work->iov, work->count);
        piece.addr = (uintptr_t)gathered;
    }
    set_operation(&wr, work);
    post_wr(link, &wr);
    return 1;
}

/* ---- Polling ---- */

static int post_refills(verbs_iface_t *iface)
{
    struct ibv_recv_wr *bad, *last = &iface->refill[iface->refills - 1], *after = last->next;
    int error;

    last->next = NULL;
    error = ibv_post_srq_recv(iface->rc.srq, iface->refill, &bad);
    last->next = after;
    iface->refills = 0;
    if (error)
        weft_rc_break_iface(&iface->rc, -error, "the card takes no receive buffers");
    return error;
}

/* Small queues are refilled at once, as they cannot spare a batch. */
static inline int refill(verbs_iface_t *iface, uint64_t buffer)
{
    iface->refill[iface->refills].wr_id = iface->refill_piece[iface->refills].addr = buffer;
    return ++iface->refills == BATCH || iface->rc.rx_count < 4 * BATCH ? post_refills(iface) : 0;
}

static int poll_cq(verbs_iface_t *iface, struct ibv_cq *cq, struct ibv_wc *wcs, int *found)
{
    int count = *found ? *found : ibv_poll_cq(cq, BATCH, wcs);

    *found = 0;
    if (__builtin_expect(count >= 0, 1))
        return count;
    weft_rc_break_iface(&iface->rc, -EIO, "a completion queue cannot be read");
    return 0;
}

static void take_other(verbs_iface_t *iface, const struct ibv_wc *wc, bool send)
{
    weft_rc_link_t *link = weft_rc_find(&iface->rc, wc->qp_num);

    if (link && send && wc->status == IBV_WC_SUCCESS)
        weft_rc_completed(link, (uint32_t)wc->wr_id);
    else if (link)
        weft_rc_completed_badly(link, send, (uint32_t)wc->wr_id,
                                wc->status ? wc->status : IBV_WC_BAD_RESP_ERR);
}

static int verbs_progress(weft_tl_iface_t *tl)
{
    weft_rc_iface_t *rc = weft_rc_iface(tl);
    verbs_iface_t *iface = iface_of(rc);
    int received = poll_cq(iface, rc->rx_cq, iface->rx, &iface->rx_found), sent = 0;

    for (const struct ibv_wc *wc = iface->rx; wc < iface->rx + received; wc++) {
        if (__builtin_expect(wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV &&
                                 wc->wc_flags & IBV_WC_WITH_IMM,
                             1))
            weft_rc_received(rc, wc->qp_num, le32toh(wc->imm_data), (void *)(uintptr_t)wc->wr_id,
                             wc->byte_len);
        else
            take_other(iface, wc, false);
        refill(iface, wc->wr_id);
    }
    if (!received && iface->refills)
        post_refills(iface);
    if (rc->spare_room != WEFT_RC_CQ_ROOM / 2 || iface->tx_found)
        sent = poll_cq(iface, rc->tx_cq, iface->tx, &iface->tx_found);
    for (int i = 0; i < sent; i++)
        take_other(iface, &iface->tx[i], true);
    return received + sent + (weft_list_empty(&rc->waking) ? 0 : weft_rc_wake(rc));
}

static int arm(weft_rc_iface_t *rc)
{
    verbs_iface_t *iface = iface_of(rc);

    if (iface->refills)
        post_refills(iface);
    if (ibv_req_notify_cq(rc->rx_cq, 0) || ibv_req_notify_cq(rc->tx_cq, 0))
        weft_rc_break_iface(rc, -EIO, "a completion queue cannot be armed");
    iface->rx_found = poll_cq(iface, rc->rx_cq, iface->rx, &iface->rx_found);
    iface->tx_found = poll_cq(iface, rc->tx_cq, iface->tx, &iface->tx_found);
    return iface->rx_found || iface->tx_found ? -EBUSY : 0;
}

/* ---- Setting up ---- */

static struct ibv_cq *create_cq(weft_rc_iface_t *rc, uint32_t entries)
{
    return ibv_create_cq(rc->port.card->verbs, (int)entries, NULL, rc->channel, 0);
}

static int start(weft_rc_iface_t *rc)
{
    verbs_iface_t *iface = iface_of(rc);
    int error = 0;

    for (size_t i = 0; i < BATCH; i++) {
        iface->refill_piece[i] = (struct ibv_sge){0, WEFT_RC_SEGMENT, rc->lkey};
        iface->refill[i] =
            (struct ibv_recv_wr){0, &iface->refill[i + 1], &iface->refill_piece[i], 1};
    }
    for (size_t i = 0; i < rc->rx_count - 1 && !error; i++)
        error = refill(iface, (uintptr_t)(rc->rx_buffers + i * WEFT_RC_SEGMENT));
    errno = error || !iface->refills ? error : post_refills(iface);
    return errno ? weft_ib_fail(rc->port.card, "post receive buffers") : 0;
}

static const weft_rc_layer_t layer = {
    .iface_size = sizeof(verbs_iface_t),
    .link_size = sizeof(weft_rc_link_t),
    .max_units = 1,
    .send = verbs_send,
    .progress = verbs_progress,
    .create_cq = create_cq,
    .start = start,
    .post = post,
    .arm = arm,
};

static int adopt_device(weft_tl_device_t *device)
{
    return weft_rc_adopt_device(device, false);
}

static int verbs_probe(weft_tl_probe_t *probe)
{
    return weft_ib_probe(probe, adopt_device);
}

static int verbs_open(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                      weft_tl_iface_t **iface)
{
    return weft_rc_open(&layer, worker, device, iface);
}

__attribute__((visibility("default"))) const weft_tl_component_t weft_tl_component = {
    .abi = WEFT_TL_ABI,
    .rank = 40,
    .name = "rc_verbs",
    .wire = "rc",
    .purpose = "chosen for a peer on the same RDMA network, where rc_mlx5 is not used",
    .probe = verbs_probe,
    .release = weft_ib_release,
    .open = verbs_open,
};
