/* The firmware commands that move a QP through its states and read it back, whoever made it. */
#include "base/util.h"
#include "devx/devx.h"

enum { ALL_RIGHTS = PRM_SETS_READ | PRM_SETS_WRITE | PRM_SETS_ATOMIC };

static const struct right {
    uint32_t option, field, access;
} rights[] = {
    {PRM_SETS_READ, PRM_QPC_READ, IBV_ACCESS_REMOTE_READ},
    {PRM_SETS_WRITE, PRM_QPC_WRITE, IBV_ACCESS_REMOTE_WRITE},
    {PRM_SETS_ATOMIC, PRM_QPC_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC},
};

static struct sm_qp *named_qp(const struct sm_command *command)
{
    const struct sm_object *object = command->object;
    struct sm_qp *qp = NULL;

    if (object->type == &sm_qp_type || object->type == &sm_devx_qp_type)
        qp = &((const struct sm_qp_object *)object)->shared->qp;
    /* To the firmware, a raw-packet QP is a pair of other objects, and a DCT is no QP. */
    if (qp && qp->type != IBV_QPT_RAW_PACKET && qp->type != SM_QPT_DCT &&
        qp->number == prm_get(command->in, PRM_NUMBER))
        return qp;
    sm_explain(command->card, 0, "the command and the handle name two objects");
    return NULL;
}

/* Each of these changes a copy of the settings, which is kept if it returns 0. */

static int set_rights(struct sm_command *command, struct sm_qp_settings *settings, uint32_t options)
{
    const uint8_t *context = command->in + PRM_QPC_AT;

    for (const struct right *right = rights; right < rights + SM_COUNT(rights); right++)
        if (options & right->option)
            settings->access = (settings->access & ~right->access) |
                               (prm_get(context, right->field) ? right->access : 0);
    if (options & PRM_SETS_ATOMIC)
        settings->plain_atomics_only =
            prm_get(context, PRM_QPC_ATOMIC_MODE) < PRM_ATOMICS_UP_TO_8_BYTES;
    return 0;
}

static int set_place(struct sm_command *command, struct sm_qp_settings *settings)
{
    const uint8_t *context = command->in + PRM_QPC_AT, *path = command->in + PRM_PATH_AT;

    if (prm_get(path, PRM_PATH_PORT) != SM_PORT ||
        prm_get(path, PRM_PATH_PKEY_INDEX) >= SM_MAX_PKEYS)
        return sm_refuse(command, PRM_BAD_PARAMETER, "the card has no such port or P_Key index");
    settings->pkey_index = prm_get(path, PRM_PATH_PKEY_INDEX);
    settings->counter_set = prm_get(context, PRM_QPC_COUNTER_SET);
    settings->affinity = prm_get(context, PRM_QPC_AFFINITY);
    if (settings->affinity > (command->card->profile.bond ? SM_BOND_PORTS : 0))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the card has no such port in a bond");
    return set_rights(command, settings, ALL_RIGHTS);
}

static int set_path(struct sm_command *command, struct sm_path *path)
{
    const uint8_t *given = command->in + PRM_PATH_AT;
    struct sm_card *card = command->card;
    bool roce = card->profile.roce;

    *path =
        (struct sm_path){.lid = prm_get(given, PRM_PATH_LID),
                         .global = roce || prm_get(given, PRM_PATH_GRH),
                         .source_gid_index = prm_get(given, PRM_PATH_GID_INDEX),
                         .service_level = prm_get(given, roce ? PRM_PATH_PRIORITY : PRM_PATH_SL),
                         .traffic_class = prm_get(given, PRM_PATH_TRAFFIC_CLASS),
                         .hop_limit = prm_get(given, PRM_PATH_HOP_LIMIT),
                         .flow_label = prm_get(given, PRM_PATH_FLOW_LABEL)};
    memcpy(path->gid, given + PRM_PATH_GID_AT, sizeof(path->gid));
    if (sm_check_path(card, prm_get(given, PRM_PATH_PORT), path))
        return sm_refuse(command, PRM_BAD_PARAMETER, "no packet can take this path");
    if (roce && (card->gids[path->source_gid_index].type == IBV_GID_TYPE_ROCE_V2) !=
                    (prm_get(given, PRM_PATH_UDP_PORT) >= 0xc000))
        return sm_refuse(command, PRM_BAD_PARAMETER,
                         "RoCE v2, and it alone, takes a UDP source port from 0xc000 up");
    if (card->gids[path->source_gid_index].type == IBV_GID_TYPE_ROCE_V2)
        path->traffic_class = prm_get(given, PRM_PATH_DSCP) << 2;
    return 0;
}

static int set_peer(struct sm_command *command, struct sm_qp_settings *settings)
{
    const uint8_t *context = command->in + PRM_QPC_AT;
    uint32_t reads = 1U << prm_get(context, PRM_QPC_LOG_READS_IN);

    settings->mtu = prm_get(context, PRM_QPC_MTU);
    settings->peer = prm_get(context, PRM_QPC_PEER);
    settings->receive_psn = prm_get(context, PRM_QPC_RECEIVE_PSN);
    settings->min_rnr_timer = prm_get(context, PRM_QPC_RNR_TIMER);
    settings->responder_depth = reads;
    if (settings->mtu < IBV_MTU_256 || settings->mtu > command->card->mtu || reads > SM_MAX_READS ||
        1ULL << prm_get(context, PRM_QPC_LOG_MESSAGE) > command->card->profile.max_message)
        return sm_refuse(command, PRM_BAD_PARAMETER, "the MTU, reads or messages are too large");
    if (command->card->profile.ece)
        settings->ece = prm_get(command->in, PRM_QP_ECE) & SM_ECE_OPTIONS;
    prm_set(command->out, PRM_QP_ECE_GRANTED, settings->ece);
    /* Each entry of a DCI has its own path. */
    return named_qp(command)->type == SM_QPT_DCI ? 0 : set_path(command, &settings->path);
}

static int set_pace(struct sm_command *command, struct sm_qp_settings *settings)
{
    const uint8_t *context = command->in + PRM_QPC_AT;
    uint32_t reads = 1U << prm_get(context, PRM_QPC_LOG_READS_OUT);

    settings->send_psn = prm_get(context, PRM_QPC_SEND_PSN);
    settings->timeout = prm_get(command->in + PRM_PATH_AT, PRM_PATH_ACK_TIMEOUT);
    settings->retry_count = prm_get(context, PRM_QPC_RETRIES);
    settings->rnr_retry = prm_get(context, PRM_QPC_RNR_RETRIES);
    settings->initiator_depth = reads;
    return reads > SM_MAX_READS ? sm_refuse(command, PRM_BAD_PARAMETER, "it has too many reads")
                                : 0;
}

static const struct move {
    enum prm_opcode opcode;
    enum ibv_qp_state from, to; /* from IBV_QPS_UNKNOWN means from any */
    int (*set)(struct sm_command *command, struct sm_qp_settings *settings);
} moves[] = {
    {PRM_RST2INIT_QP, IBV_QPS_RESET, IBV_QPS_INIT, set_place},
    {PRM_INIT2INIT_QP, IBV_QPS_INIT, IBV_QPS_INIT, NULL},
    {PRM_INIT2RTR_QP, IBV_QPS_INIT, IBV_QPS_RTR, set_peer},
    {PRM_RTR2RTS_QP, IBV_QPS_RTR, IBV_QPS_RTS, set_pace},
    {PRM_RTS2RTS_QP, IBV_QPS_RTS, IBV_QPS_RTS, NULL},
    {PRM_2ERR_QP, IBV_QPS_UNKNOWN, IBV_QPS_ERR, NULL},
    {PRM_2RST_QP, IBV_QPS_UNKNOWN, IBV_QPS_RESET, NULL},
};

int sm_fw_modify_qp(struct sm_command *command)
{
    struct sm_qp *qp = named_qp(command);
    const struct move *move = moves;
    struct sm_qp_settings settings;
    int error = 0;

    if (!qp)
        return EINVAL;
    while (move->opcode != prm_get(command->in, PRM_OPCODE))
        move++;
    if (move->from != IBV_QPS_UNKNOWN) {
        if (command->card->faults.dead)
            return EIO;
        if (qp->type != IBV_QPT_RC && qp->type != SM_QPT_DCI)
            return sm_refuse(command, PRM_BAD_PARAMETER, "the model moves no such QP this way");
        if (move->from != qp->state)
            return sm_refuse(command, PRM_BAD_QP_STATE, "the QP is in another state");
        settings = qp->settings;
        error = move->set ? move->set(command, &settings) : 0;
        if (error)
            return error;
        set_rights(command, &settings, prm_get(command->in, PRM_QP_OPTIONS));
        qp->settings = settings;
    }
    sm_qp_set_state(qp, move->to);
    return 0;
}

static void describe_queues(uint8_t *context, const struct sm_qp *qp)
{
    prm_set(context, PRM_QPC_PD, qp->pd);
    prm_set(context, PRM_QPC_USER_INDEX, qp->user_index);
    prm_set(context, PRM_QPC_NO_SQ, !qp->sq.size);
    prm_set(context, PRM_QPC_LOG_SQ_SIZE, sm_log2(qp->sq.size));
    prm_set(context, PRM_QPC_NO_RECORD, qp->sq.no_record);
    prm_set(context, PRM_QPC_SQ_EXECUTED, qp->sq.executed);
    prm_set(context, PRM_QPC_SQ_POSTED, qp->sq.fetched);
    prm_set(context, PRM_QPC_LOG_RQ_SIZE, sm_log2(qp->rq.size));
    prm_set(context, PRM_QPC_LOG_RQ_STRIDE, sm_log2(qp->rq.stride / 16));
    prm_set(context, PRM_QPC_RQ_TYPE,
            qp->srq ? PRM_RQ_SHARED : (qp->rq.size ? PRM_RQ_OWN : PRM_RQ_NONE));
    prm_set(context, PRM_QPC_SRQ, qp->srq ? qp->srq->number : 0);
    prm_set(context, PRM_QPC_SEND_CQ, qp->send_cq ? qp->send_cq->number : 0);
    prm_set(context, PRM_QPC_RECEIVE_CQ, qp->receive_cq ? qp->receive_cq->number : 0);
}

static void describe_settings(uint8_t *context, uint8_t *path, const struct sm_qp_settings *set)
{
    for (const struct right *right = rights; right < rights + SM_COUNT(rights); right++)
        prm_set(context, right->field, !!(set->access & right->access));
    prm_set(context, PRM_QPC_MTU, set->mtu);
    prm_set(context, PRM_QPC_PEER, set->peer);
    prm_set(context, PRM_QPC_SEND_PSN, set->send_psn);
    prm_set(context, PRM_QPC_RECEIVE_PSN, set->receive_psn);
    prm_set(context, PRM_QPC_RETRIES, set->retry_count);
    prm_set(context, PRM_QPC_RNR_RETRIES, set->rnr_retry);
    prm_set(context, PRM_QPC_RNR_TIMER, set->min_rnr_timer);
    prm_set(context, PRM_QPC_LOG_READS_OUT, sm_log2(set->initiator_depth));
    prm_set(context, PRM_QPC_LOG_READS_IN, sm_log2(set->responder_depth));
    prm_set(context, PRM_QPC_COUNTER_SET, set->counter_set);
    prm_set(context, PRM_QPC_AFFINITY, set->affinity);
    prm_set(path, PRM_PATH_PORT, SM_PORT);
    prm_set(path, PRM_PATH_PKEY_INDEX, set->pkey_index);
    prm_set(path, PRM_PATH_ACK_TIMEOUT, set->timeout);
    prm_set(path, PRM_PATH_LID, set->path.lid);
    prm_set(path, PRM_PATH_GRH, set->path.global);
    prm_set(path, PRM_PATH_GID_INDEX, set->path.source_gid_index);
    prm_set(path, PRM_PATH_HOP_LIMIT, set->path.hop_limit);
    prm_set(path, PRM_PATH_SL, set->path.service_level);
    memcpy(path + PRM_PATH_GID_AT, set->path.gid, sizeof(set->path.gid));
}

int sm_fw_query_qp(struct sm_command *command)
{
    /* The firmware has the two states after RTS the other way round. */
    static const uint8_t states[] = {0, 1, 2, 3, [IBV_QPS_SQD] = 5, [IBV_QPS_SQE] = 4, 6};
    const struct sm_qp *qp = named_qp(command);
    uint8_t *context = command->out + PRM_QPC_AT;

    if (!qp)
        return EINVAL;
    prm_set(context, PRM_QPC_STATE, states[qp->state]);
    if (qp->type == SM_QPT_DCI)
        prm_set(context, PRM_QPC_SERVICE, PRM_SERVICE_DCI);
    else if (qp->type != IBV_QPT_RC)
        prm_set(context, PRM_QPC_SERVICE,
                qp->type == IBV_QPT_UD ? PRM_SERVICE_UD : PRM_SERVICE_XRC);
    prm_set(context, PRM_QPC_MIGRATION, PRM_MIGRATED);
    describe_queues(context, qp);
    describe_settings(context, command->out + PRM_PATH_AT, &qp->settings);
    return 0;
}
