/* Takes over the rings of queues that libmlx5 has made. */
#include <endian.h>
#include <errno.h>

#include "connectx/rings.h"

int weft_mlx5_check_device(const weft_tl_device_t *device)
{
    if (!WEFT_MLX5_HAS_BARRIERS)
        return weft_fail(-EOPNOTSUPP,
                         "it does not know this processor's barriers; rc_verbs serves");
    if (!mlx5dv_is_supported(((const weft_ib_port_t *)device->data)->card->verbs->device))
        return weft_fail(-EOPNOTSUPP,
                         "the card is not a ConnectX under libmlx5; rc_verbs serves it");
    return 0;
}

static int unexpected(const weft_rc_iface_t *rc, const char *what)
{
    return weft_fail(-EOPNOTSUPP,
                     "%s: libmlx5 made %s in a form that Weft does not know (use rc_verbs)",
                     rc->port.card->name, what);
}

struct ibv_cq *weft_mlx5_create_cq(weft_rc_iface_t *rc, uint32_t entries)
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

int weft_mlx5_start(weft_rc_iface_t *rc)
{
    weft_mlx5_iface_t *iface = weft_mlx5_iface(&rc->tl);
    int status = take_cq(rc, rc->rx_cq, &iface->rx);

    if (!status)
        status = take_cq(rc, rc->tx_cq, &iface->tx);
    return status ? status : take_srq(rc);
}

int weft_mlx5_take_sq(const weft_rc_iface_t *rc, struct ibv_qp *qp, weft_mlx5_sq_t *sq)
{
    struct mlx5dv_qp ring = {0};
    struct mlx5dv_obj object = {.qp = {qp, &ring}};

    if (mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) || ring.sq.stride != WEFT_MLX5_BLOCK)
        return unexpected(rc, "a queue pair");
    *sq = (weft_mlx5_sq_t){
        .blocks = ring.sq.buf,
        .mask = ring.sq.wqe_cnt - 1,
        .qp_field = htobe32(qp->qp_num << 8),
        .record = &ring.dbrec[MLX5_SND_DBR],
        .doorbell = ring.bf.reg,
        /* Without a thread domain other threads write that register too, and copies would mix. */
        .blueflame = rc->td ? ring.bf.size : 0,
        .recorded = true,
    };
    return 0;
}
