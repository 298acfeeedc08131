/* Finds the QP that a packet reaches, and describes the packet in its completion. */
#include "card/work.h"

enum { CQE_HAS_GRH = 1 << 28 };

static bool share_a_partition(const struct sm_qp *from, const struct sm_qp *to)
{
    uint16_t sent = from->card->profile.pkeys[from->settings.pkey_index];
    uint16_t own = to->card->profile.pkeys[to->settings.pkey_index];

    return !((sent ^ own) & ~SM_FULL_MEMBER) && own & ~SM_FULL_MEMBER &&
           (sent | own) & SM_FULL_MEMBER;
}

static enum ibv_qp_type responder_type(enum ibv_qp_type requester)
{
    if (requester == SM_QPT_DCI)
        return SM_QPT_DCT;
    return requester == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : requester;
}

static const char *obstacle(const struct sm_work *work, const struct sm_qp *qp)
{
    const struct sm_card *from = work->qp->card;

    if (!sm_card_is_up(from))
        return "the port is down";
    if (!qp)
        return "there is no such QP";
    if (qp->rq.memory && qp->rq.memory->gone)
        return "its process has ended";
    if (!sm_card_is_up(qp->card))
        return "its port is down";
    if (qp->card->profile.roce != from->profile.roce)
        return "it is on another link layer";
    if (!from->profile.roce && work->path.lid != qp->card->lid)
        return "it is not at that LID";
    if (work->path.global && !sm_card_has_gid(qp->card, work->path.gid))
        return "it is not at that GID";
    if (qp->type != responder_type(work->qp->type))
        return "it is of another type";
    if (qp->type == SM_QPT_DCT && qp->dc_key != work->dc_key)
        return "it has another DC key";
    if (qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR)
        return "it is not in a state to receive";
    if (!share_a_partition(work->qp, qp))
        return "it is in another partition, or both are limited members";
    return NULL;
}

/* Cards may share an IP address, but never a QP number. So the number leads, and the rest must fit.
 */
struct sm_qp *sm_route(const struct sm_work *work)
{
    struct sm_qp *qp = sm_qp_find(work->target);
    const char *why = obstacle(work, qp);

    if (!why)
        return qp;
    sm_explain(work->qp->card, 0, "QP %#x does not reach QP %#x: %s", work->qp->number,
               work->target, why);
    return NULL;
}

void sm_receive_cqe(const struct sm_work *work, const struct sm_qp *qp, uint16_t counter,
                    struct sm_cqe *cqe)
{
    uint8_t opcode = work->has_immediate ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
    bool has_grh = qp->type == IBV_QPT_UD && work->path.global;

    sm_qp_cqe(qp, work->operation == SM_DO_WRITE ? MLX5_CQE_RESP_WR_IMM : opcode, counter, cqe);
    cqe->entry.op_own |= work->flags & MLX5_WQE_CTRL_SOLICITED;
    cqe->entry.byte_cnt = htobe32(work->local.length);
    cqe->entry.imm_inval_pkey = work->has_immediate ? work->immediate : 0;
    cqe->entry.slid = qp->card->profile.roce ? 0 : htobe16(work->qp->card->lid);
    cqe->entry.flags_rqpn =
        htobe32((has_grh ? CQE_HAS_GRH : 0) | work->path.service_level << 24 | work->qp->number);
    qp->card->counters[SM_RECEIVES]++;
}

void sm_receive_cqe_fail(struct sm_cqe *cqe, int syndrome)
{
    cqe->error.op_own = MLX5_CQE_RESP_ERR << 4;
    cqe->error.syndrome = syndrome;
}
