/* The commands that move a QP through its states, and read its attributes back. */
#include "base/util.h"
#include "kernel/verbs.h"

#include <string.h>

enum {
    PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
    PEER = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
    RESPONDER = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    REQUESTER = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    RIGHTS = IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY,
    RUNNING = IBV_QP_CUR_STATE | RIGHTS | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE,
    UD_ATTRIBUTES =
        PLACE | IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY,
};

struct transition {
    enum ibv_qp_state from, to;
    uint32_t required, optional;
};

/* For all QP types of verbs together; each takes only the attributes that it has. */
static const struct transition transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, PLACE | RIGHTS, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, PLACE | RIGHTS},
    {IBV_QPS_INIT, IBV_QPS_RTR, PEER | RESPONDER, IBV_QP_PKEY_INDEX | RIGHTS},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTER, RUNNING},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, RUNNING},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, RUNNING},
    {IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | RIGHTS},
    {0},
};

static const struct transition dci_transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, PLACE, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, PLACE},
    {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTER, IBV_QP_MIN_RNR_TIMER},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_MIN_RNR_TIMER},
    {0},
};

/* It cannot be stopped or reset. */
static const struct transition dct_transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, PLACE | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU, 0},
    {0},
};

static const struct transition *transitions_of(enum ibv_qp_type type)
{
    if (type == SM_QPT_DCT)
        return dct_transitions;
    return type == SM_QPT_DCI ? dci_transitions : transitions;
}

/* An XRC QP is half of an RC one. The kernel ignores the other half's attributes. */
static uint32_t ignored_by(enum ibv_qp_type type)
{
    if (type == IBV_QPT_XRC_SEND)
        return RESPONDER;
    return type == IBV_QPT_XRC_RECV ? REQUESTER : 0;
}

static uint32_t attributes_of(enum ibv_qp_type type)
{
    if (type == IBV_QPT_RAW_PACKET)
        return IBV_QP_PORT | IBV_QP_CUR_STATE;
    return type == IBV_QPT_UD ? UD_ATTRIBUTES : ~(IBV_QP_QKEY | ignored_by(type));
}

static int check_transition(const struct sm_qp *qp, enum ibv_qp_state to, uint32_t mask)
{
    static const struct transition to_the_end = {0};
    const struct transition *found = NULL;
    uint32_t own = attributes_of(qp->type), missing, extra;

    if (qp->type != SM_QPT_DCT &&
        (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp->state != IBV_QPS_RESET)))
        found = &to_the_end;
    for (const struct transition *row = transitions_of(qp->type); row->to; row++)
        if (row->from == qp->state && row->to == to)
            found = row;
    if (!found)
        return sm_explain(qp->card, EINVAL, "QP %#x cannot go from state %d to %d", qp->number,
                          qp->state, to);
    missing = found->required & own & ~mask;
    extra = mask & ~((found->required | found->optional) & own) & ~IBV_QP_STATE;
    if (missing || extra)
        return sm_explain(qp->card, EINVAL,
                          "QP %#x, state %d to %d: attributes %#x are missing, %#x not allowed",
                          qp->number, qp->state, to, missing, extra);
    return 0;
}

static struct sm_path path_of(const struct ib_uverbs_qp_dest *dest)
{
    struct sm_path path = {.lid = dest->dlid,
                           .global = dest->is_global,
                           .source_gid_index = dest->sgid_index,
                           .service_level = dest->sl & 0xf,
                           .traffic_class = dest->traffic_class,
                           .hop_limit = dest->hop_limit,
                           .flow_label = dest->flow_label};

    memcpy(path.gid, dest->dgid, sizeof(path.gid));
    return path;
}

static int check_values(const struct sm_qp *qp, const struct ib_uverbs_modify_qp *command)
{
    struct sm_card *card = qp->card;
    uint32_t mask = command->attr_mask;
    struct sm_path path = path_of(&command->dest);

    if (((mask & IBV_QP_PORT) && command->port_num != SM_PORT) ||
        ((mask & IBV_QP_PKEY_INDEX) && command->pkey_index >= SM_MAX_PKEYS))
        return sm_explain(card, EINVAL, "the card has port 1, with %d P_Keys", SM_MAX_PKEYS);
    if ((mask & IBV_QP_PATH_MTU) &&
        (command->path_mtu < IBV_MTU_256 || command->path_mtu > card->mtu))
        return sm_explain(card, EINVAL, "the path MTU is not one that the port can carry");
    if (((mask & IBV_QP_MAX_QP_RD_ATOMIC) && command->max_rd_atomic > SM_MAX_READS) ||
        ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && command->max_dest_rd_atomic > SM_MAX_READS))
        return sm_explain(card, EINVAL, "a QP has at most %d reads in flight", SM_MAX_READS);
    if ((mask & IBV_QP_DEST_QPN) && command->dest_qp_num > SM_24_BITS)
        return sm_explain(card, EINVAL, "a QP number has 24 bits");
    /* Q_Keys with the top bit set are for privileged users. */
    if ((mask & IBV_QP_QKEY) && command->qkey >> 31)
        return EPERM;
    if (!(mask & IBV_QP_AV))
        return 0;
    if (qp->type != SM_QPT_DCI && qp->type != SM_QPT_DCT)
        return sm_check_path(card, command->dest.port_num, &path);
    /* The path of either leads nowhere, and gives only this end. */
    if (command->dest.port_num != SM_PORT || (card->profile.roce && !path.global) ||
        (path.global && path.source_gid_index >= card->gid_count))
        return sm_explain(card, EINVAL, "the path needs port 1, and on RoCE one of its GIDs");
    return 0;
}

static void set(struct sm_qp_settings *settings, const struct ib_uverbs_modify_qp *command)
{
    uint32_t mask = command->attr_mask;

    if (mask & IBV_QP_AV)
        settings->path = path_of(&command->dest);
    if (mask & IBV_QP_PKEY_INDEX)
        settings->pkey_index = command->pkey_index;
    if (mask & IBV_QP_DEST_QPN)
        settings->peer = command->dest_qp_num;
    if (mask & IBV_QP_QKEY)
        settings->qkey = command->qkey;
    if (mask & IBV_QP_ACCESS_FLAGS)
        settings->access = command->qp_access_flags;
    if (mask & IBV_QP_SQ_PSN)
        settings->send_psn = command->sq_psn & SM_24_BITS;
    if (mask & IBV_QP_RQ_PSN)
        settings->receive_psn = command->rq_psn & SM_24_BITS;
    if (mask & IBV_QP_PATH_MTU)
        settings->mtu = command->path_mtu;
    if (mask & IBV_QP_TIMEOUT)
        settings->timeout = command->timeout & 31;
    if (mask & IBV_QP_RETRY_CNT)
        settings->retry_count = command->retry_cnt & 7;
    if (mask & IBV_QP_RNR_RETRY)
        settings->rnr_retry = command->rnr_retry & 7;
    if (mask & IBV_QP_MIN_RNR_TIMER)
        settings->min_rnr_timer = command->min_rnr_timer & 31;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
        settings->initiator_depth = command->max_rd_atomic;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
        settings->responder_depth = command->max_dest_rd_atomic;
}

/* What the kernel gives to each QP that it moves to INIT, unasked. */
static void enlist(struct sm_qp *qp)
{
    qp->settings.counter_set = SM_COUNTER_SET;
    if (qp->card->profile.bond)
        qp->settings.affinity = qp->card->affinities++ % SM_BOND_PORTS + 1;
}

static void start_dct(struct sm_call *call, struct sm_qp *qp)
{
    struct mlx5_ib_modify_qp_resp driver = {
        .response_length = sm_min(sizeof(driver), sm_out_room(call, UVERBS_ATTR_UHW_OUT)),
        .dctn = qp->number};

    qp->settings.responder_depth = SM_MAX_READS;
    sm_out(call, UVERBS_ATTR_UHW_OUT, &driver, sizeof(driver));
}

/* Also its extended form, whose first fields are the same. */
int sm_modify_qp(struct sm_call *call)
{
    struct ib_uverbs_modify_qp command;
    struct sm_qp_object *handle;
    enum ibv_qp_state to;
    struct sm_qp *qp;
    int error;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    handle = sm_object_find(call->file, &sm_qp_type, command.qp_handle);
    if (!handle)
        return EINVAL;
    qp = &handle->shared->qp;
    command.attr_mask &= ~ignored_by(qp->type);
    to = command.attr_mask & IBV_QP_STATE ? command.qp_state : qp->state;
    if (call->card->faults.dead && to != IBV_QPS_ERR && to != IBV_QPS_RESET)
        return EIO;
    error = check_transition(qp, to, command.attr_mask);
    if (!error)
        error = check_values(qp, &command);
    if (error)
        return error;
    set(&qp->settings, &command);
    if (qp->state == IBV_QPS_RESET && to == IBV_QPS_INIT)
        enlist(qp);
    if (qp->type == SM_QPT_DCT && to == IBV_QPS_RTR)
        start_dct(call, qp);
    sm_qp_set_state(qp, to);
    if ((command.attr_mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) && command.en_sqd_async_notify)
        sm_raise(&qp->listeners, IBV_EVENT_SQ_DRAINED);
    return 0;
}

static struct ib_uverbs_qp_dest dest_of(const struct sm_path *path)
{
    struct ib_uverbs_qp_dest dest = {.flow_label = path->flow_label,
                                     .dlid = path->lid,
                                     .sgid_index = path->source_gid_index,
                                     .hop_limit = path->hop_limit,
                                     .traffic_class = path->traffic_class,
                                     .sl = path->service_level,
                                     .is_global = path->global,
                                     .port_num = SM_PORT};

    memcpy(dest.dgid, path->gid, sizeof(dest.dgid));
    return dest;
}

static struct ib_uverbs_query_qp_resp attributes(const struct sm_shared_qp *shared)
{
    const struct sm_qp *qp = &shared->qp;

    return (struct ib_uverbs_query_qp_resp){
        .dest = dest_of(&qp->settings.path),
        .max_recv_wr = qp->rq.size,
        .max_recv_sge = qp->rq.size ? qp->rq.stride / sizeof(struct mlx5_wqe_data_seg) : 0,
        .qkey = qp->settings.qkey,
        .rq_psn = qp->settings.receive_psn,
        .sq_psn = qp->settings.send_psn,
        .dest_qp_num = qp->settings.peer,
        .qp_access_flags = qp->settings.access,
        .pkey_index = qp->settings.pkey_index,
        .qp_state = qp->state,
        .cur_qp_state = qp->state,
        .path_mtu = qp->type == IBV_QPT_UD ? qp->card->mtu : qp->settings.mtu,
        .max_rd_atomic = qp->settings.initiator_depth,
        .max_dest_rd_atomic = qp->settings.responder_depth,
        .min_rnr_timer = qp->settings.min_rnr_timer,
        .port_num = SM_PORT,
        .timeout = qp->settings.timeout,
        .retry_cnt = qp->settings.retry_count,
        .rnr_retry = qp->settings.rnr_retry,
        .sq_sig_all = shared->signal_all,
    };
}

int sm_query_qp(struct sm_call *call)
{
    struct ib_uverbs_query_qp_resp response;
    struct ib_uverbs_query_qp command;
    struct sm_qp_object *handle;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    handle = sm_object_find(call->file, &sm_qp_type, command.qp_handle);
    if (!handle)
        return EINVAL;
    response = attributes(handle->shared);
    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    return 0;
}
