/* rc_verbs: posts and polls through libibverbs, and so runs on any InfiniBand or RoCE card. */
#include "rc/verbs.h"

#include <errno.h>

typedef struct verbs_link {
    weft_rc_link_t rc;
    struct ibv_qp_ex *steps; /* NULL if the driver has only ibv_post_send() */
} verbs_link_t;

static __attribute__((noinline, cold)) void refused(weft_rc_link_t *link, int error)
{
    bool misaligned = !weft_list_empty(&link->records) &&
                      weft_container_of(link->records.prev, weft_rc_record_t, node)->misaligned;

    errno = error;
    error = weft_ib_fail(weft_rc_iface(link->tl.iface)->port.card,
                         misaligned ? "post an atomic at a misaligned address" : "post a send");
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

static __attribute__((noinline)) void post_short(weft_rc_link_t *link, uint32_t imm,
                                                 const void *data, size_t length)
{
    struct ibv_sge piece = {(uintptr_t)data, (uint32_t)length, 0};
    struct ibv_send_wr wr; /* a send reads only these few of its 128 bytes */

    wr.sg_list = &piece;
    wr.num_sge = 1;
    wr.opcode = IBV_WR_SEND_WITH_IMM;
    wr.send_flags = IBV_SEND_INLINE;
    wr.imm_data = imm;
    post_wr(link, &wr);
}

static int verbs_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                      uint32_t flags)
{
    weft_rc_link_t *link = weft_rc_link(tl);
    struct ibv_qp_ex *qp = weft_container_of(link, verbs_link_t, rc)->steps;
    uint32_t imm = htole32(link->imm | id);
    int error;

    if (length - 1 >= weft_rc_iface(tl->iface)->max_inline || !weft_rc_may_send_plain(link, 1))
        return weft_rc_send(tl, id, data, length, flags);
    if (__builtin_expect(qp != NULL, 1)) {
        ibv_wr_start(qp);
        qp->wr_id = link->head + 1;
        qp->wr_flags = IBV_SEND_INLINE; /* rxe does not infer it */
        ibv_wr_send_imm(qp, imm);
        ibv_wr_set_inline_data(qp, (void *)data, length);
        error = ibv_wr_complete(qp);
        if (__builtin_expect(error, 0))
            refused(link, error);
    } else {
        post_short(link, imm, data, length);
    }
    weft_rc_count_plain(link, 1);
    return 0;
}

static int adopt(weft_rc_link_t *link)
{
    if (weft_rc_iface(link->tl.iface)->last_qp_extended)
        weft_container_of(link, verbs_link_t, rc)->steps = ibv_qp_to_qp_ex(link->qp);
    return 0;
}

static uint32_t post(weft_rc_link_t *link, const weft_rc_work_t *work)
{
    uint8_t gathered[WEFT_RC_MAX_INLINE];
    struct ibv_sge piece;
    struct ibv_send_wr wr;

    weft_verbs_describe(work, &wr, &piece, gathered);
    post_wr(link, &wr);
    return 1;
}

static inline int receive(weft_verbs_iface_t *iface)
{
    weft_rc_iface_t *rc = &iface->rc;
    int received = weft_verbs_poll(iface, rc->rx_cq, iface->rx, &iface->rx_found);
    weft_rc_link_t *link;

    for (const struct ibv_wc *wc = iface->rx; wc < iface->rx + received; wc++) {
        if (__builtin_expect(weft_verbs_is_segment(wc), 1))
            weft_rc_received(rc, wc->qp_num, le32toh(wc->imm_data), (void *)(uintptr_t)wc->wr_id,
                             wc->byte_len);
        else if ((link = weft_rc_find(rc, wc->qp_num)))
            weft_rc_completed_badly(link, false, 0, wc->status ? wc->status : IBV_WC_BAD_RESP_ERR);
        weft_verbs_refill(iface, wc->wr_id);
    }
    if (!received && iface->refills)
        weft_verbs_post_refills(iface);
    return received;
}

static int verbs_progress(weft_tl_iface_t *tl)
{
    weft_rc_iface_t *rc = weft_rc_iface(tl);
    weft_verbs_iface_t *iface = weft_verbs_iface(rc);
    int received = receive(iface);
    int sent = weft_verbs_poll_sends(iface);

    for (const struct ibv_wc *wc = iface->tx; wc < iface->tx + sent; wc++) {
        weft_rc_link_t *link = weft_rc_find(rc, wc->qp_num);

        if (link && wc->status == IBV_WC_SUCCESS)
            weft_rc_completed(link, (uint32_t)wc->wr_id);
        else if (link)
            weft_rc_completed_badly(link, true, (uint32_t)wc->wr_id, wc->status);
    }
    return received + sent + (weft_list_empty(&rc->waking) ? 0 : weft_rc_wake(rc));
}

static const weft_rc_layer_t layer = {
    .qp_ops = &weft_rc_own_qps,
    .iface_size = sizeof(weft_verbs_iface_t),
    .link_size = sizeof(verbs_link_t),
    .max_units = 1,
    .wants_qp_ex = true,
    .send = verbs_send,
    .progress = verbs_progress,
    .create_cq = weft_verbs_create_cq,
    .start = weft_verbs_start,
    .adopt = adopt,
    .post = post,
    .arm = weft_verbs_arm,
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
    .settings = {weft_ib_settings, weft_rc_settings},
};
