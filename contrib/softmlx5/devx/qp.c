/* The firmware commands that make an RC queue pair, a DCI or a DCT. */
#include "devx/devx.h"

struct devx_qp {
    struct sm_qp_object handle;
    struct sm_shared_qp shared;
};

static void destroy_qp(struct sm_object *object)
{
    struct sm_qp *qp = &((struct devx_qp *)object)->shared.qp;

    sm_devx_unsubscribe(&qp->listeners);
    sm_qp_remove(qp);
    qp->card->counters[SM_NO_DBR_QPS] -= qp->sq.no_record;
    qp->card->counters[SM_DEVX_OBJECTS]--;
}

const struct sm_object_type sm_devx_qp_type = {"QP", sizeof(struct devx_qp), destroy_qp};

static struct sm_cq *use_cq(struct sm_command *command, uint32_t number)
{
    struct sm_cq *cq = sm_cq_find(number);

    return cq && sm_command_uses(command, &sm_container(cq, struct sm_cq_object, cq)->object)
               ? cq
               : NULL;
}

static struct sm_srq *use_srq(struct sm_command *command, uint32_t number)
{
    struct sm_srq *srq = sm_srq_find(number);

    return srq && !srq->xrcd &&
                   sm_command_uses(command, &sm_container(srq, struct sm_srq_object, srq)->object)
               ? srq
               : NULL;
}

static int find_parts(struct sm_command *command, struct sm_qp *qp)
{
    const uint8_t *context = command->in + PRM_QPC_AT;
    struct sm_pd_object *pd = sm_command_pd(command, prm_get(context, PRM_QPC_PD));
    bool shared = prm_get(context, PRM_QPC_RQ_TYPE) == PRM_RQ_SHARED;

    qp->uar = sm_command_uar(command, prm_get(context, PRM_QPC_UAR));
    qp->send_cq = use_cq(command, prm_get(context, PRM_QPC_SEND_CQ));
    qp->receive_cq = use_cq(command, prm_get(context, PRM_QPC_RECEIVE_CQ));
    qp->srq = shared ? use_srq(command, prm_get(context, PRM_QPC_SRQ)) : NULL;
    if (!pd || !qp->uar || !qp->send_cq || !qp->receive_cq || (shared && !qp->srq))
        return sm_refuse(command, PRM_BAD_RESOURCE, "there is no such PD, UAR, CQ or RMP");
    qp->pd = pd->number;
    return 0;
}

/* One buffer holds the receive queue and then the send queue; one record, their two counters. */
static int lay_out(struct sm_command *command, struct sm_qp *qp)
{
    const uint8_t *in = command->in, *context = in + PRM_QPC_AT;
    struct sm_place ring, record = {&command->call->file->memory, 0};
    struct sm_rq *rq = &qp->rq;
    struct sm_sq *sq = &qp->sq;
    uint64_t receive_bytes;

    *rq = (struct sm_rq){.card = qp->card, .pd = qp->pd, .devx = true};
    if (prm_get(context, PRM_QPC_RQ_TYPE) == PRM_RQ_OWN)
        rq->size = 1U << prm_get(context, PRM_QPC_LOG_RQ_SIZE);
    rq->stride = sizeof(struct mlx5_wqe_data_seg) << prm_get(context, PRM_QPC_LOG_RQ_STRIDE);
    sq->size = prm_get(context, PRM_QPC_NO_SQ) ? 0 : 1U << prm_get(context, PRM_QPC_LOG_SQ_SIZE);
    sq->no_record = prm_get(context, PRM_QPC_NO_RECORD);
    receive_bytes = (uint64_t)rq->size * rq->stride;
    if (rq->stride > SM_MAX_RECEIVE_WQE)
        return sm_refuse(command, PRM_BAD_PARAMETER, "its receive entries are too long");
    if (!sm_command_place(command, prm_get(in, PRM_QP_UMEM), prm_get(in, PRM_QP_UMEM_OFFSET),
                          receive_bytes + (uint64_t)sq->size * MLX5_SEND_WQE_BB, SM_RING_ALIGNMENT,
                          false, &ring))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the rings are not aligned in a UMEM");
    if ((rq->size || !sq->no_record) &&
        !sm_command_place(command, prm_get(context, PRM_QPC_RECORD_UMEM),
                          prm_get(context, PRM_QPC_RECORD_OFFSET), SM_RECORD_SIZE, SM_RECORD_SIZE,
                          false, &record))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the record is not aligned in a UMEM");
    rq->memory = sq->memory = ring.memory;
    rq->record_memory = sq->record_memory = record.memory;
    rq->ring = ring.address;
    sq->ring = ring.address + receive_bytes;
    rq->record = record.address + MLX5_RCV_DBR * sizeof(__be32);
    sq->record = record.address + MLX5_SND_DBR * sizeof(__be32);
    return 0;
}

static int check_kind(struct sm_command *command)
{
    const uint8_t *context = command->in + PRM_QPC_AT;
    uint64_t service = prm_get(context, PRM_QPC_SERVICE);
    uint64_t rq_type = prm_get(context, PRM_QPC_RQ_TYPE);
    uint64_t no_record = prm_get(context, PRM_QPC_NO_RECORD);
    const struct sm_card *card = command->card;

    if ((service != PRM_SERVICE_RC && (service != PRM_SERVICE_DCI || card->profile.no_dc)) ||
        (rq_type != PRM_RQ_OWN && rq_type != PRM_RQ_SHARED && rq_type != PRM_RQ_NONE))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the model makes no such QP this way");
    if (no_record > 1 || (no_record && !card->profile.no_dbr_qps))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the card lacks this send_dbr_mode");
    if (no_record && card->counters[SM_NO_DBR_QPS] == card->profile.no_dbr_qps)
        return sm_refuse(command, PRM_OVER_LIMIT, "no more QPs can do without a record");
    return 0;
}

int sm_fw_create_qp(struct sm_command *command)
{
    struct devx_qp *object = sm_object_new(command->call->file, &sm_devx_qp_type);
    const uint8_t *context = command->in + PRM_QPC_AT;
    struct sm_qp *qp = &object->shared.qp;
    int error = check_kind(command);

    command->object = &object->handle.object;
    object->handle.shared = &object->shared;
    *qp = (struct sm_qp){.card = command->card,
                         .type = prm_get(context, PRM_QPC_SERVICE) == PRM_SERVICE_RC ? IBV_QPT_RC
                                                                                     : SM_QPT_DCI,
                         .user_index = prm_get(context, PRM_QPC_USER_INDEX),
                         .scatter_requests = prm_get(context, PRM_QPC_SCATTER_REQUESTS),
                         .scatter_replies = prm_get(context, PRM_QPC_SCATTER_REPLIES),
                         .devx = true};
    if (!error)
        error = find_parts(command, qp);
    if (!error)
        error = lay_out(command, qp);
    if (error)
        return error;
    if (sm_may_create(command->call) || !sm_qp_add(qp))
        return ENOMEM;
    qp->card->counters[SM_NO_DBR_QPS] += qp->sq.no_record;
    prm_set(command->out, PRM_NUMBER, qp->number);
    if (qp->card->profile.ece && prm_get(command->in, PRM_QP_ECE))
        prm_set(command->out, PRM_QP_ECE_GRANTED, SM_ECE_OPTIONS);
    return 0;
}

static struct sm_qp_settings dct_settings(const uint8_t *context)
{
    return (struct sm_qp_settings){
        .access = (prm_get(context, PRM_DCTC_READ) ? IBV_ACCESS_REMOTE_READ : 0) |
                  (prm_get(context, PRM_DCTC_WRITE) ? IBV_ACCESS_REMOTE_WRITE : 0) |
                  (prm_get(context, PRM_DCTC_ATOMIC) ? IBV_ACCESS_REMOTE_ATOMIC : 0),
        .mtu = prm_get(context, PRM_DCTC_MTU),
        .min_rnr_timer = prm_get(context, PRM_DCTC_RNR_TIMER),
        .responder_depth = SM_MAX_READS,
        .pkey_index = prm_get(context, PRM_DCTC_PKEY_INDEX),
        .counter_set = prm_get(context, PRM_DCTC_COUNTER_SET),
        .plain_atomics_only = prm_get(context, PRM_DCTC_ATOMIC_MODE) < PRM_ATOMICS_UP_TO_8_BYTES,
    };
}

/* It is ready at once. The kernel drains it when it is destroyed, which here takes no time. */
int sm_fw_create_dct(struct sm_command *command)
{
    struct devx_qp *object = sm_object_new(command->call->file, &sm_devx_qp_type);
    const uint8_t *context = command->in + PRM_DCTC_AT;
    struct sm_qp *qp = &object->shared.qp;
    struct sm_card *card = command->card;
    struct sm_pd_object *pd;

    command->object = &object->handle.object;
    object->handle.shared = &object->shared;
    if (card->profile.no_dc)
        return sm_refuse(command, PRM_BAD_OPCODE, "the card has no DC");
    pd = sm_command_pd(command, prm_get(context, PRM_DCTC_PD));
    *qp = (struct sm_qp){.card = card,
                         .type = SM_QPT_DCT,
                         .user_index = prm_get(context, PRM_DCTC_USER_INDEX),
                         .scatter_requests = prm_get(context, PRM_DCTC_SCATTER_REQUESTS),
                         .devx = true,
                         .dc_key = prm_get(context, PRM_DCTC_KEY),
                         .receive_cq = use_cq(command, prm_get(context, PRM_DCTC_CQ)),
                         .srq = use_srq(command, prm_get(context, PRM_DCTC_SRQ)),
                         .state = IBV_QPS_RTR,
                         .settings = dct_settings(context)};
    if (!pd || !qp->receive_cq || !qp->srq)
        return sm_refuse(command, PRM_BAD_RESOURCE, "there is no such PD, CQ or RMP");
    if (prm_get(context, PRM_DCTC_PORT) > (card->profile.bond ? SM_BOND_PORTS : SM_PORT) ||
        prm_get(context, PRM_DCTC_PKEY_INDEX) >= SM_MAX_PKEYS || qp->settings.mtu < IBV_MTU_256 ||
        qp->settings.mtu > card->mtu)
        return sm_refuse(command, PRM_BAD_PARAMETER, "the card has no such port, P_Key or MTU");
    qp->pd = pd->number;
    qp->rq.memory = qp->srq->rq.memory;
    if (sm_may_create(command->call) || !sm_qp_add(qp))
        return ENOMEM;
    prm_set(command->out, PRM_NUMBER, qp->number);
    return 0;
}
