/*
 * Serves send queues that have no doorbell record. Their doorbell names their last entry.
 *
 * Memory keeps only the last store, so one queue's doorbell can hide another's, and no record tells
 * of it. We then look into the rings of the page's other queues, and take each entry that bears the
 * next number. That is sound if the application writes an entry's first eight bytes last.
 */
#include "card/uar.h"
#include "card/work.h"
#include "rc_mlx5/prm.h"

static uint16_t index_of(const struct mlx5_wqe_ctrl_seg *control)
{
    return be32toh(control->opmod_idx_opcode) >> 8;
}

static bool read_start(const struct sm_sq *sq, uint16_t index, struct mlx5_wqe_ctrl_seg *control)
{
    return !sm_dma_fetch(sq->memory,
                         sq->ring + (uint64_t)(index & (sq->size - 1)) * MLX5_SEND_WQE_BB, control,
                         sizeof(uint64_t));
}

static void search(struct sm_qp *qp)
{
    struct mlx5_wqe_ctrl_seg control = {0};
    uint16_t end = qp->sq.fetched;

    while ((uint16_t)(end - qp->sq.fetched) < qp->sq.size && read_start(&qp->sq, end, &control) &&
           index_of(&control) == end && be32toh(control.qpn_ds) >> 8 == qp->number)
        end += sm_wqe_blocks(&control);
    sm_sq_fetch(qp, end);
}

void sm_uar_search(struct sm_uar *uar, const struct sm_qp *except)
{
    sm_list_each (node, &uar->qps) {
        struct sm_qp *qp = sm_container(node, struct sm_qp, uar_link);

        if (qp != except && qp->sq.no_record && sm_qp_takes_doorbells(qp))
            search(qp);
    }
}

static void ring(struct sm_qp *qp, const struct mlx5_wqe_ctrl_seg *doorbell)
{
    uint16_t index = index_of(doorbell);
    uint8_t block[MLX5_SEND_WQE_BB];

    if (qp->state < IBV_QPS_RTS)
        sm_misuse(qp->card, "QP %#x was rung before it was ready to send", qp->number);
    /* A search may have found the entry already. */
    if (!sm_qp_takes_doorbells(qp) || (uint16_t)(qp->sq.fetched - index - 1) < qp->sq.size)
        return;
    sm_sq_fetch(qp, index + sm_wqe_blocks(doorbell));
    sm_sq_read(&qp->sq, index, block, 1);
    if (!qp->sq.broken && memcmp(block, doorbell, sizeof(uint64_t)) != 0)
        sm_misuse(qp->card, "a doorbell of QP %#x is not the start of entry %u in its ring",
                  qp->number, index);
}

bool sm_uar_serve_recordless(struct sm_uar *uar)
{
    uint64_t word = sm_uar_take((void *)(uar->page + PRM_NO_RECORD_REGISTER));
    struct mlx5_wqe_ctrl_seg doorbell = {0};
    struct sm_qp *qp;

    if (!word)
        return false;
    memcpy(&doorbell, &word, sizeof(word));
    qp = sm_qp_find(be32toh(doorbell.qpn_ds) >> 8);
    uar->card->counters[SM_NO_DBR_DOORBELLS]++;
    uar->memory->bus->doorbells++;
    if (qp && qp->uar == uar && qp->sq.no_record && qp->sq.size)
        ring(qp, &doorbell);
    else
        sm_misuse(uar->card, "QP %#x was rung at the register for queues without a record",
                  be32toh(doorbell.qpn_ds) >> 8);
    sm_uar_search(uar, qp);
    return true;
}
