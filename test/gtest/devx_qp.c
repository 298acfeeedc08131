/* Reaches a link's queue pair through structs that C++ cannot read. */
#include "devx_qp.h"

#include "rc_mlx5/devx.h"
#include "xrc_recv_qp.h"

static int modify(weft_tl_link_t *link, uint32_t opcode, uint8_t command[PRM_QUEUE_BYTES])
{
    uint8_t answer[PRM_HEAD_BYTES];

    prm_set(command, PRM_OPCODE, opcode);
    prm_set(command, PRM_NUMBER, link->qp_num);
    return mlx5dv_devx_obj_modify(weft_mlx5_devx_link(weft_rc_link(link))->qp, command,
                                  PRM_QUEUE_BYTES, answer, sizeof(answer));
}

int move_to_error(weft_tl_link_t *link)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
    uint8_t command[PRM_QUEUE_BYTES] = {0};

    return link->verbs_qp ? ibv_modify_qp(link->verbs_qp, &attr, IBV_QP_STATE)
                          : modify(link, PRM_2ERR_QP, command);
}

int forbid_atomics(weft_tl_link_t *link)
{
    struct ibv_qp_attr attr = {.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
    uint8_t command[PRM_QUEUE_BYTES] = {0};

    if (link->verbs_qp)
        return ibv_modify_qp(receiving_qp(link), &attr, IBV_QP_ACCESS_FLAGS);
    prm_set(command, PRM_QP_OPTIONS, PRM_SETS_ATOMIC);
    return modify(link, PRM_RTS2RTS_QP, command);
}
