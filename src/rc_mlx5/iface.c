/* The rc_mlx5 component: its rings come from the firmware, or else from libmlx5. */
#include <endian.h>
#include <errno.h>
#include <stdio.h>

#include "rc_mlx5/devx.h"

static int unexpected(const weft_rc_iface_t *rc, const char *what)
{
    return weft_fail(-EOPNOTSUPP,
                     "%s: libmlx5 made %s in a form that rc_mlx5 does not know (use "
                     "rc_verbs)",
                     rc->port.card->name, what);
}

static struct ibv_cq *create_cq(weft_rc_iface_t *rc, uint32_t entries)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = entries, .channel = rc->channel};
    struct mlx5dv_cq_init_attr own = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                                      .cqe_size = sizeof(struct mlx5_cqe64)};
    struct ibv_cq_ex *cq = mlx5dv_create_cq(rc->port.card->verbs, &attr, &own);

    return cq ? ibv_cq_ex_to_cq(cq) : NULL;
}

static int take_cq(weft_rc_iface_t *rc, struct ibv_cq *verbs, weft_mlx5_cq_t *cq)
{
    struct mlx5dv_cq ring = {0};
    struct mlx5dv_obj object = {.cq = {verbs, &ring}};

    if (mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) || ring.cqe_size != sizeof(struct mlx5_cqe64))
        return unexpected(rc, "a completion queue");
    *cq = (weft_mlx5_cq_t){ring.buf, 0, ring.cqe_cnt, ring.dbrec, ring.cq_uar, ring.cqn};
    /* As if from the lap before, so that the owner bit alone tells a new completion. */
    for (uint32_t i = 0; i < cq->count; i++)
        cq->entries[i].op_own |= MLX5_CQE_OWNER_MASK;
    return 0;
}

static int take_srq(weft_rc_iface_t *rc)
{
    struct mlx5dv_srq ring = {0};
    struct mlx5dv_obj object = {.srq = {rc->srq, &ring}};

    if (mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ) || ring.head != 0 || ring.tail != rc->rx_count - 1)
        return unexpected(rc, "a shared receive queue");
    weft_mlx5_srq_start(weft_mlx5_iface(&rc->tl), ring.buf, ring.stride, ring.dbrec);
    return 0;
}

static int start(weft_rc_iface_t *rc)
{
    weft_mlx5_iface_t *iface = weft_mlx5_iface(&rc->tl);
    int status = take_cq(rc, rc->rx_cq, &iface->rx);

    if (!status)
        status = take_cq(rc, rc->tx_cq, &iface->tx);
    return status ? status : take_srq(rc);
}

static int adopt(weft_rc_link_t *rc)
{
    weft_rc_iface_t *iface = weft_rc_iface(rc->tl.iface);
    weft_mlx5_link_t *link = weft_mlx5_link(rc);
    struct mlx5dv_qp ring = {0};
    struct mlx5dv_obj object = {.qp = {rc->qp, &ring}};

    if (mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) || ring.sq.stride != WEFT_MLX5_BLOCK)
        return unexpected(iface, "a queue pair");
    rc->depth = ring.sq.wqe_cnt;
    link->blocks = ring.sq.buf;
    link->mask = ring.sq.wqe_cnt - 1;
    link->qp_field = htobe32(rc->tl.qp_num << 8);
    link->record = &ring.dbrec[MLX5_SND_DBR];
    link->recorded = true;
    link->doorbell = ring.bf.reg;
    /* Without a thread domain other threads write that register too, and copies would mix. */
    link->blueflame = iface->td ? ring.bf.size : 0;
    return 0;
}

static const weft_rc_layer_t dv_layer = {
    .qp_ops = &weft_rc_own_qps,
    .iface_size = sizeof(weft_mlx5_iface_t),
    .link_size = sizeof(weft_mlx5_link_t),
    .max_units = WEFT_MLX5_MAX_BLOCKS,
    .send = weft_mlx5_send,
    .progress = weft_mlx5_progress,
    .create_cq = create_cq,
    .start = start,
    .adopt = adopt,
    .post = weft_mlx5_post,
    .arm = weft_mlx5_arm,
};

static const weft_rc_layer_t devx_layer = {
    .qp_ops = &weft_mlx5_devx_qps,
    .iface_size = sizeof(weft_mlx5_devx_iface_t),
    .link_size = sizeof(weft_mlx5_devx_link_t),
    .max_units = WEFT_MLX5_MAX_BLOCKS,
    .send = weft_mlx5_send,
    .progress = weft_mlx5_progress,
    .post = weft_mlx5_post,
    .arm = weft_mlx5_devx_arm,
};

/* What the ports of one probe came to. A probe runs on the thread that opens the context. */
static _Thread_local struct {
    bool usable;
    const char *disobedient; /* the refusal of a card that lacks a feature which is `on` */
} found;

static int adopt_device(weft_tl_device_t *device)
{
    weft_ib_card_t *ib = ((weft_ib_port_t *)device->data)->card;
    weft_mlx5_card_t *card;
    int status;

    if (!WEFT_MLX5_HAS_BARRIERS)
        return weft_fail(-EOPNOTSUPP,
                         "it does not know this processor's barriers; rc_verbs serves");
    if (!mlx5dv_is_supported(ib->verbs->device))
        return weft_fail(-EOPNOTSUPP,
                         "the card is not a ConnectX under libmlx5; rc_verbs serves it");
    status = weft_mlx5_card_get(ib, &card);
    if (status)
        return status;
    device->features = card->report;
    if (card->disobeys)
        found.disobedient = card->refusal;
    if (card->refusal[0])
        return weft_fail(-EOPNOTSUPP, "%s", card->refusal);
    status = weft_rc_adopt_device(device, true);
    found.usable |= !status;
    return status;
}

/* A feature that is `on` rules out the cards that lack it. If none is left, the context fails. */
static int mlx5_probe(weft_tl_probe_t *probe)
{
    const char *insistent = weft_mlx5_insistent_setting(probe->env);
    int status;

    found.usable = false;
    found.disobedient = NULL;
    status = weft_ib_probe(probe, adopt_device);
    if (!insistent || found.usable)
        return status;
    if (found.disobedient)
        snprintf(probe->refusal, sizeof(probe->refusal), "%s", found.disobedient);
    else if (status || !probe->wanted_count)
        snprintf(probe->refusal, sizeof(probe->refusal),
                 "%s=on cannot be met: no ConnectX card has an active port (try auto)", insistent);
    return status;
}

static int open_devx(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                     weft_tl_iface_t **result)
{
    weft_tl_iface_t *iface;
    int status = weft_rc_open(&devx_layer, worker, device, &iface);

    if (status)
        return status;
    status = weft_mlx5_devx_prepare(weft_mlx5_devx_iface(iface));
    if (status)
        iface->ops->destroy(iface);
    else
        *result = iface;
    return status;
}

/* No capability tells that a virtual function or a kernel will refuse a queue or its events. */
static int mlx5_open(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                     weft_tl_iface_t **iface)
{
    const weft_mlx5_card_t *card = weft_mlx5_card_of(device);
    bool needs_devx = card->insisted & (WEFT_MLX5_DEVX | WEFT_MLX5_NO_DBR | WEFT_MLX5_ASYNC) ||
                      card->features & WEFT_MLX5_CONFIDENTIAL;

    if (card->features & WEFT_MLX5_DEVX) {
        int status = open_devx(worker, device, iface);

        if (!status || status == -ENOMEM || needs_devx)
            return status;
        weft_log(WEFT_LOG_INFO, "%s; this worker takes the queues of verbs", weft_last_error());
    }
    return weft_rc_open(&dv_layer, worker, device, iface);
}

__attribute__((visibility("default"))) const weft_tl_component_t weft_tl_component = {
    .abi = WEFT_TL_ABI,
    .rank = 30,
    .name = "rc_mlx5",
    .wire = "rc",
    .purpose = "chosen for a peer on the same RDMA network",
    .probe = mlx5_probe,
    .release = weft_ib_release,
    .open = mlx5_open,
    .extension = &weft_mlx5_calls,
    .settings = {weft_ib_settings, weft_rc_settings, weft_mlx5_settings},
};
