/* An initiator's making, its way to ready, its way back there after an error, and its end. */
#include <errno.h>
#include <stdlib.h>

#include "dc_mlx5/dc.h"

static weft_rc_iface_t *rc_of(const weft_dc_initiator_t *initiator)
{
    return &initiator->iface->mlx5.rc;
}

static void failed(weft_waiter_t *waiter, const weft_event_t *event)
{
    weft_dc_initiator_t *initiator = weft_container_of(waiter, weft_dc_initiator_t, on_error);

    if (event->type != WEFT_EVENT_QP_ERROR || initiator->stopped)
        return;
    initiator->stopped = true;
    if (initiator->holder)
        weft_rc_qp_stopped(&initiator->holder->mlx5.rc);
    else
        weft_dc_initiator_reset(initiator);
}

static void watch(weft_dc_initiator_t *initiator)
{
    weft_rc_iface_t *rc = rc_of(initiator);

    weft_rc_qp_forget(rc, initiator->qp->qp_num);
    initiator->on_error = (weft_waiter_t){
        .key = {WEFT_EVENT_QP_ERROR, rc->port.card->name, initiator->qp->qp_num}, .fired = failed};
    weft_waiter_add(weft_rc_env(rc), rc->tl.worker->queue, &initiator->on_error);
}

/* Returns 0 or an errno. A card may allow DC fewer reads at once than it reports for RC. */
static int set_pace(const weft_rc_iface_t *rc, struct ibv_qp *qp)
{
    struct ibv_qp_attr attr = weft_rc_qp_pace(rc, &rc->address, 0);
    int error;

    do
        error = ibv_modify_qp(qp, &attr,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    while (error == EINVAL && (attr.max_rd_atomic /= 2));
    return error;
}

static int start(weft_dc_initiator_t *initiator)
{
    weft_rc_iface_t *rc = rc_of(initiator);
    struct ibv_qp_attr place = weft_rc_qp_place(rc);
    /* Of this path the card keeps the service level. Each entry brings the rest. */
    struct ibv_qp_attr path = weft_rc_qp_target(rc, &rc->address, &(weft_rc_end_t){0});
    int error =
        ibv_modify_qp(initiator->qp, &place, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT);

    if (!error)
        error = ibv_modify_qp(initiator->qp, &path, IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV);
    errno = error ? error : set_pace(rc, initiator->qp);
    if (errno)
        return weft_ib_fail(rc->port.card, "start a DC initiator");
    initiator->head = 0;
    initiator->stopped = false;
    watch(initiator);
    return 0;
}

static struct ibv_qp *create_qp(const weft_rc_iface_t *rc)
{
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = rc->tx_cq,
        .recv_cq = rc->tx_cq,
        /* libmlx5 gives each request four blocks, with no inline data asked for. */
        .cap = {.max_send_wr = rc->tx_depth, .max_send_sge = 1},
        .qp_type = IBV_QPT_DRIVER,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = rc->qp_pd,
    };
    struct mlx5dv_qp_init_attr own = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                      .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI};

    return mlx5dv_create_qp(rc->port.card->verbs, &attr, &own);
}

int weft_dc_initiator_add(weft_dc_iface_t *iface)
{
    weft_rc_iface_t *rc = &iface->mlx5.rc;
    weft_dc_initiator_t *initiator = calloc(1, sizeof(*initiator));
    int status;

    if (!initiator)
        return weft_fail(-ENOMEM, "out of memory for a connection");
    initiator->qp = create_qp(rc);
    if (!initiator->qp) {
        status = weft_ib_fail(rc->port.card, "make a DC initiator");
        free(initiator);
        return status;
    }
    initiator->iface = iface;
    weft_list_append(iface->initiators.next, &initiator->node);
    iface->initiator_count++;
    status = weft_mlx5_take_sq(rc, initiator->qp, &initiator->sq);
    if (!status)
        status = start(initiator);
    if (status)
        weft_dc_initiator_free(initiator);
    else
        iface->depth = initiator->sq.mask + 1;
    return status;
}

void weft_dc_initiator_free(weft_dc_initiator_t *initiator)
{
    weft_waiter_cancel(&initiator->on_error);
    weft_rc_qp_free(rc_of(initiator), initiator->qp);
    weft_list_remove(&initiator->node);
    initiator->iface->initiator_count--;
    free(initiator);
}

/* ---- After an error, or a forced close ---- */

/* If this fails, the reset that follows still takes the entries from the card. */
void weft_dc_initiator_stop(weft_dc_initiator_t *initiator)
{
    initiator->stopped = true;
    ibv_modify_qp(initiator->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

static void give_up(weft_dc_initiator_t *initiator, int status)
{
    weft_dc_iface_t *iface = initiator->iface;

    if (iface->initiator_count == 1)
        weft_rc_break_iface(&iface->mlx5.rc, status, weft_last_error());
    weft_dc_initiator_free(initiator);
}

void weft_dc_initiator_reset(weft_dc_initiator_t *initiator)
{
    weft_waiter_cancel(&initiator->on_error);
    weft_task_post(&initiator->iface->restart);
    errno = ibv_modify_qp(initiator->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET},
                          IBV_QP_STATE);
    if (errno)
        give_up(initiator, weft_ib_fail(rc_of(initiator)->port.card, "reset a DC initiator"));
}

/* A task of its own, so that the last holder's completions have been taken, and dropped. */
void weft_dc_initiators_restart(weft_task_t *task)
{
    weft_dc_iface_t *iface = weft_container_of(task, weft_dc_iface_t, restart);

    weft_list_each (node, &iface->initiators) {
        weft_dc_initiator_t *initiator = weft_dc_initiator_at(node);
        int status = initiator->stopped && !initiator->holder ? start(initiator) : 0;

        if (status)
            give_up(initiator, status);
    }
}
