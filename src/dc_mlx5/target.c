/* Makes the target on which an interface receives from all its peers. */
#include <errno.h>

#include "dc_mlx5/dc.h"

/* Returns 0 or an errno. The path leads nowhere, and gives the target's own end of any path. */
static int start(struct ibv_qp *qp, const weft_ib_port_t *port)
{
    bool atomics = port->card->attr.atomic_cap != IBV_ATOMIC_NONE;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .path_mtu = port->place.mtu,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                           (atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
        .ah_attr = weft_ib_path(port, &port->place),
        .pkey_index = port->pkey_index,
        .min_rnr_timer = WEFT_RC_RNR_DELAY,
        .port_num = port->number,
    };
    int error = ibv_modify_qp(qp, &attr,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

    if (error)
        return error;
    attr.qp_state = IBV_QPS_RTR;
    return ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
}

struct ibv_qp *weft_dc_target_make(const weft_ib_port_t *port, struct ibv_cq *cq,
                                   struct ibv_srq *srq, uint64_t key)
{
    struct ibv_qp_init_attr_ex attr = {.send_cq = cq,
                                       .recv_cq = cq,
                                       .srq = srq,
                                       .qp_type = IBV_QPT_DRIVER,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = port->card->pd};
    struct mlx5dv_qp_init_attr own = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
        .dc_init_attr = {.dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = key}};
    struct ibv_qp *qp = mlx5dv_create_qp(port->card->verbs, &attr, &own);
    int error = qp ? start(qp, port) : 0;

    if (!error)
        return qp;
    ibv_destroy_qp(qp);
    errno = error;
    return NULL;
}

/* Verbs report no such capability, and a bond or a virtual function may take it away. */
bool weft_dc_is_offered(const weft_ib_port_t *port)
{
    struct ibv_srq_init_attr attr = {.attr = {.max_wr = 1, .max_sge = 1}};
    struct ibv_cq *cq = ibv_create_cq(port->card->verbs, 1, NULL, NULL, 0);
    struct ibv_srq *srq = cq ? ibv_create_srq(port->card->pd, &attr) : NULL;
    struct ibv_qp *qp = srq ? weft_dc_target_make(port, cq, srq, 0) : NULL;
    /* A shortage says nothing of DC, and is for the worker that meets it to report. */
    bool offered = qp || !srq || errno == ENOMEM;

    if (qp)
        ibv_destroy_qp(qp);
    if (srq)
        ibv_destroy_srq(srq);
    if (cq)
        ibv_destroy_cq(cq);
    return offered;
}
