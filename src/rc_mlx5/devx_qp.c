/* Makes each link's queue pair, and moves it, by firmware commands. */
#include <errno.h>

#include "rc/private.h"
#include "rc_mlx5/devx.h"

enum {
    LOG_ACK_INTERVAL = 8, /* in packets; what the kernel sets */
    SCATTER_32 = 1,
};

static weft_mlx5_devx_iface_t *iface_of(const weft_mlx5_devx_link_t *link)
{
    return weft_mlx5_devx_iface(link->mlx5.rc.tl.iface);
}

static uint32_t floor_log(uint32_t value)
{
    return value ? 31U - (uint32_t)__builtin_clz(value) : 0;
}

static int move(weft_mlx5_devx_link_t *link, uint32_t opcode, uint8_t *command, const char *what)
{
    uint8_t answer[PRM_HEAD_BYTES] = {0};

    prm_set(command, PRM_OPCODE, opcode);
    prm_set(command, PRM_NUMBER, link->mlx5.rc.tl.qp_num);
    errno = mlx5dv_devx_obj_modify(link->qp, command,
                                   opcode == PRM_2ERR_QP ? PRM_HEAD_BYTES : PRM_QUEUE_BYTES, answer,
                                   sizeof(answer));
    if (errno)
        return weft_mlx5_fail(iface_of(link)->card->ib, what, answer);
    if (opcode == PRM_INIT2RTR_QP)
        link->ece =
            prm_get(command, PRM_QP_ECE) ? (uint32_t)prm_get(answer, PRM_QP_ECE_GRANTED) : 0;
    return 0;
}

/* ---- Making ---- */

static int make_qp(weft_mlx5_devx_link_t *link, bool recorded)
{
    uint8_t command[PRM_QUEUE_BYTES] = {0}, answer[PRM_HEAD_BYTES] = {0};
    const weft_mlx5_devx_iface_t *iface = iface_of(link);
    const weft_ib_card_t *ib = iface->card->ib;
    uint32_t umem = link->chunk.slab->umem.devx->umem_id;
    uint8_t *context = command + PRM_QPC_AT;

    prm_set(command, PRM_OPCODE, PRM_CREATE_QP);
    prm_set(command, PRM_QP_ECE, iface->card->ece ? PRM_ECE_VERSION_1 : 0);
    prm_set(command, PRM_QP_UMEM, umem);
    prm_set(command, PRM_QP_UMEM_OFFSET, link->chunk.ring);
    prm_set(context, PRM_QPC_SERVICE, PRM_SERVICE_RC);
    prm_set(context, PRM_QPC_MIGRATION, PRM_MIGRATED);
    prm_set(context, PRM_QPC_PD, iface->card->pd_number);
    prm_set(context, PRM_QPC_UAR, iface->uar->page_id);
    prm_set(context, PRM_QPC_TIMESTAMPS, PRM_TIMESTAMPS_DEFAULT);
    prm_set(context, PRM_QPC_LOG_SQ_SIZE, floor_log(weft_mlx5_send_blocks(iface)));
    prm_set(context, PRM_QPC_NO_RECORD, !recorded);
    prm_set(context, PRM_QPC_RECORD_UMEM, umem);
    prm_set(context, PRM_QPC_RECORD_OFFSET, link->chunk.record);
    prm_set(context, PRM_QPC_SEND_CQ, iface->mlx5.tx.number);
    prm_set(context, PRM_QPC_RECEIVE_CQ, iface->mlx5.rx.number);
    prm_set(context, PRM_QPC_RQ_TYPE, PRM_RQ_SHARED);
    prm_set(context, PRM_QPC_SRQ, iface->srq_number);
    prm_set(context, PRM_QPC_SCATTER_REQUESTS, SCATTER_32);
    link->qp = mlx5dv_devx_obj_create(ib->verbs, command, sizeof(command), answer, sizeof(answer));
    if (!link->qp)
        return weft_mlx5_fail(ib,
                              recorded ? "make a queue pair"
                                       : "make a queue pair without a doorbell record "
                                         "(WEFT_MLX5_NO_DBR)",
                              answer);
    link->mlx5.rc.tl.qp_num = (uint32_t)prm_get(answer, PRM_NUMBER);
    link->mlx5.sq.recorded = recorded;
    link->ece = iface->card->ece ? (uint32_t)prm_get(answer, PRM_QP_ECE_GRANTED) : 0;
    return 0;
}

/* A card has only so many queues without a record. */
static int make_best_qp(weft_mlx5_devx_link_t *link)
{
    const weft_mlx5_card_t *card = iface_of(link)->card;
    bool recorded = !(card->features & WEFT_MLX5_NO_DBR);
    int status = make_qp(link, recorded);

    if (status && !recorded && !(card->insisted & WEFT_MLX5_NO_DBR))
        status = make_qp(link, true);
    return status;
}

static void set_rights(uint8_t *command, unsigned access)
{
    uint8_t *context = command + PRM_QPC_AT;
    bool atomics = access & IBV_ACCESS_REMOTE_ATOMIC;

    prm_set(context, PRM_QPC_READ, !!(access & IBV_ACCESS_REMOTE_READ));
    prm_set(context, PRM_QPC_WRITE, !!(access & IBV_ACCESS_REMOTE_WRITE));
    prm_set(context, PRM_QPC_ATOMIC, atomics);
    prm_set(context, PRM_QPC_ATOMIC_MODE, atomics ? PRM_ATOMICS_UP_TO_8_BYTES : 0);
}

static int init_qp(weft_mlx5_devx_link_t *link)
{
    weft_mlx5_devx_iface_t *iface = iface_of(link);
    const weft_rc_iface_t *rc = &iface->mlx5.rc;
    struct ibv_qp_attr attr = weft_rc_qp_place(rc);
    uint8_t command[PRM_QUEUE_BYTES] = {0};

    if (iface->affinity && iface->card->bond_ports)
        iface->affinity = (uint8_t)(iface->affinity % iface->card->bond_ports + 1);
    prm_set(command + PRM_QPC_AT, PRM_QPC_AFFINITY, iface->affinity);
    prm_set(command + PRM_QPC_AT, PRM_QPC_COUNTER_SET, iface->counter_set);
    prm_set(command + PRM_QPC_AT, PRM_QPC_MIGRATION, PRM_MIGRATED);
    prm_set(command + PRM_PATH_AT, PRM_PATH_PORT, attr.port_num);
    if (rc->port.place.kind == WEFT_IB_INFINIBAND)
        prm_set(command + PRM_PATH_AT, PRM_PATH_PKEY_INDEX, attr.pkey_index);
    return move(link, PRM_RST2INIT_QP, command, "set up a queue pair");
}

static void release(weft_mlx5_devx_link_t *link)
{
    weft_mlx5_devx_iface_t *iface = iface_of(link);

    weft_mlx5_queries_forget_link(link);
    weft_mlx5_destroy(iface->card, link->qp, link->mlx5.rc.tl.qp_num, WEFT_EVENT_QP_ERROR);
    weft_mlx5_chunk_release(iface, &link->chunk);
    link->qp = NULL;
}

static void take_ring(weft_mlx5_devx_link_t *link)
{
    const weft_mlx5_devx_iface_t *iface = iface_of(link);
    uint8_t *memory = link->chunk.slab->umem.buffer.address;
    weft_mlx5_link_t *mlx5 = &link->mlx5;

    mlx5->rc.depth = weft_mlx5_send_blocks(iface);
    mlx5->sq.blocks = memory + link->chunk.ring;
    mlx5->sq.mask = mlx5->rc.depth - 1;
    mlx5->sq.qp_field = htobe32(mlx5->rc.tl.qp_num << 8);
    mlx5->sq.record = (__be32 *)(void *)(memory + link->chunk.record) + MLX5_SND_DBR;
    mlx5->sq.doorbell =
        mlx5->sq.recorded ? iface->uar->reg_addr : iface->doorbells + PRM_NO_RECORD_REGISTER;
    mlx5->sq.blueflame = iface->blueflame;
}

static int build(weft_mlx5_devx_link_t *link)
{
    weft_mlx5_devx_iface_t *iface = iface_of(link);
    const weft_tl_link_t *tl = &link->mlx5.rc.tl;
    int status = weft_mlx5_chunk_take(iface, &link->chunk);

    if (status)
        return status;
    status = make_best_qp(link);
    if (!status)
        status =
            weft_mlx5_subscribe(iface->card, link->qp, WEFT_EVENT_LAST_WQE_REACHED, tl->qp_num);
    if (!status)
        status = weft_mlx5_subscribe(iface->card, link->qp, WEFT_EVENT_QP_ERROR, tl->qp_num);
    if (!status)
        status = init_qp(link);
    if (status)
        release(link);
    return status;
}

static void show_options(weft_mlx5_devx_link_t *link)
{
    weft_env_t *env = iface_of(link)->card->ib->env;

    weft_async_lock(env);
    link->mlx5.rc.local.ece = link->ece;
    weft_async_unlock(env);
}

static int create(weft_rc_link_t *rc)
{
    weft_mlx5_devx_link_t *link = weft_mlx5_devx_link(rc);
    uint32_t psn;
    int status = weft_rc_choose_psn(&psn);

    if (!status)
        status = build(link);
    if (status)
        return status;
    take_ring(link);
    weft_rc_qp_enrol(rc, rc->tl.qp_num, psn);
    show_options(link);
    return 0;
}

/* The kernel gives its own queue pairs a counter set and a port of a bond, and has no call that
 * names them. The datagram queue pair is one of its own. */
static void copy_kernels_choices(weft_mlx5_devx_iface_t *iface)
{
    uint8_t command[PRM_HEAD_BYTES] = {0}, answer[PRM_QUEUE_BYTES] = {0};
    struct ibv_qp *qp = weft_rc_datagram_qp(&iface->mlx5.rc);

    prm_set(command, PRM_OPCODE, PRM_QUERY_QP);
    prm_set(command, PRM_NUMBER, qp->qp_num);
    if (mlx5dv_devx_qp_query(qp, command, sizeof(command), answer, sizeof(answer)))
        return; /* traffic flows without either */
    iface->counter_set = (uint8_t)prm_get(answer + PRM_QPC_AT, PRM_QPC_COUNTER_SET);
    iface->affinity = (uint8_t)prm_get(answer + PRM_QPC_AT, PRM_QPC_AFFINITY);
}

int weft_mlx5_devx_prepare(weft_mlx5_devx_iface_t *iface)
{
    weft_mlx5_devx_link_t trial = {.mlx5.rc.tl.iface = &iface->mlx5.rc.tl};
    int status;

    copy_kernels_choices(iface);
    if (__atomic_load_n(&iface->card->proven, __ATOMIC_RELAXED))
        return 0;
    status = build(&trial);
    /* A shortage says nothing of DevX, and is for the connection that meets it to report. */
    if (status)
        return status == -ENOMEM || status == -ENOSPC ? 0 : status;
    release(&trial);
    __atomic_store_n(&iface->card->proven, true, __ATOMIC_RELAXED);
    return 0;
}

/* ---- Connecting ---- */

/* On Ethernet the kernel has found the peer's MAC address, for the datagrams' address handle. */
static int set_ethernet_path(uint8_t *path, const struct ibv_ah_attr *attr,
                             const weft_rc_link_t *rc)
{
    struct mlx5dv_ah handle = {0};
    struct mlx5dv_obj object = {.ah = {rc->peer->ah, &handle}};

    errno = mlx5dv_init_obj(&object, MLX5DV_OBJ_AH);
    if (errno)
        return weft_ib_fail(rc->peer->iface->port.card, "read an address handle");
    memcpy(path + PRM_PATH_MAC_AT, handle.av->rmac, sizeof(handle.av->rmac));
    prm_set(path, PRM_PATH_PRIORITY, attr->sl);
    if (rc->peer->address.place.kind != WEFT_IB_ROCE_V1) {
        /* A source port for each pair of queues spreads them over routes. */
        prm_set(path, PRM_PATH_UDP_PORT,
                0xc000 | ((rc->local.qp_num * rc->remote.qp_num) & 0x3fff));
        prm_set(path, PRM_PATH_DSCP, attr->grh.traffic_class >> 2);
    }
    return 0;
}

static int set_path(uint8_t *path, const struct ibv_ah_attr *attr, const weft_rc_link_t *rc)
{
    prm_set(path, PRM_PATH_PORT, attr->port_num);
    if (attr->is_global) {
        memcpy(path + PRM_PATH_GID_AT, attr->grh.dgid.raw, sizeof(attr->grh.dgid));
        prm_set(path, PRM_PATH_GID_INDEX, attr->grh.sgid_index);
        prm_set(path, PRM_PATH_HOP_LIMIT, attr->grh.hop_limit);
        prm_set(path, PRM_PATH_TRAFFIC_CLASS, attr->grh.traffic_class);
    }
    if (rc->peer->address.place.kind != WEFT_IB_INFINIBAND)
        return set_ethernet_path(path, attr, rc);
    prm_set(path, PRM_PATH_GRH, attr->is_global);
    prm_set(path, PRM_PATH_LID, attr->dlid);
    prm_set(path, PRM_PATH_SL, attr->sl);
    return 0;
}

static int aim_qp(weft_mlx5_devx_link_t *link)
{
    const weft_rc_link_t *rc = &link->mlx5.rc;
    const weft_rc_iface_t *iface = &iface_of(link)->mlx5.rc;
    struct ibv_qp_attr attr = weft_rc_qp_target(iface, &rc->peer->address, &rc->remote);
    uint8_t command[PRM_QUEUE_BYTES] = {0}, *context = command + PRM_QPC_AT;
    int status = set_path(command + PRM_PATH_AT, &attr.ah_attr, rc);

    /* The card keeps those of the peer's options that it has, and the reply names them. */
    prm_set(command, PRM_QP_ECE, link->ece ? rc->remote.ece : 0);
    prm_set(command, PRM_QP_OPTIONS, PRM_SETS_READ | PRM_SETS_WRITE | PRM_SETS_ATOMIC);
    set_rights(command, weft_rc_qp_place(iface).qp_access_flags);
    prm_set(context, PRM_QPC_MTU, attr.path_mtu);
    prm_set(context, PRM_QPC_LOG_MESSAGE, floor_log(iface->port.max_message));
    prm_set(context, PRM_QPC_PEER, attr.dest_qp_num);
    prm_set(context, PRM_QPC_RECEIVE_PSN, attr.rq_psn);
    prm_set(context, PRM_QPC_LOG_READS_IN, floor_log(2U * attr.max_dest_rd_atomic - 1));
    prm_set(context, PRM_QPC_RNR_TIMER, attr.min_rnr_timer);
    return status ? status : move(link, PRM_INIT2RTR_QP, command, "connect a queue pair");
}

static int start_qp(weft_mlx5_devx_link_t *link)
{
    const weft_rc_link_t *rc = &link->mlx5.rc;
    struct ibv_qp_attr attr =
        weft_rc_qp_pace(&iface_of(link)->mlx5.rc, &rc->peer->address, rc->local.psn);
    uint8_t command[PRM_QUEUE_BYTES] = {0}, *context = command + PRM_QPC_AT;

    prm_set(context, PRM_QPC_SEND_PSN, attr.sq_psn);
    prm_set(context, PRM_QPC_LOG_READS_OUT, floor_log(attr.max_rd_atomic));
    prm_set(context, PRM_QPC_RETRIES, attr.retry_cnt);
    prm_set(context, PRM_QPC_RNR_RETRIES, attr.rnr_retry);
    prm_set(context, PRM_QPC_LOG_ACK_INTERVAL, LOG_ACK_INTERVAL);
    prm_set(command + PRM_PATH_AT, PRM_PATH_ACK_TIMEOUT, attr.timeout);
    return move(link, PRM_RTR2RTS_QP, command, "start a queue pair");
}

static int connect_qp(weft_rc_link_t *rc)
{
    weft_mlx5_devx_link_t *link = weft_mlx5_devx_link(rc);
    int status = aim_qp(link);

    rc->connected = !status;
    show_options(link);
    if (!status)
        status = start_qp(link);
    /* So that the first who asks gets an answer. */
    if (!status && rc->tl.iface->ops->qp_state)
        weft_mlx5_qp_state(&rc->tl);
    return status;
}

/* ---- Ending ---- */

static void drain(weft_rc_link_t *rc)
{
    uint8_t command[PRM_HEAD_BYTES] = {0};

    /* A queue pair that never could receive holds no buffer, and a dead card sends no event. */
    if (move(weft_mlx5_devx_link(rc), PRM_2ERR_QP, command, "stop a queue pair") || !rc->connected)
        rc->last_wqe = true;
}

static void destroy(weft_rc_link_t *rc)
{
    weft_rc_qp_withdraw(rc);
    release(weft_mlx5_devx_link(rc));
}

const weft_rc_qp_ops_t weft_mlx5_devx_qps = {
    .open = weft_mlx5_devx_open,
    .close = weft_mlx5_devx_close,
    .create = create,
    .connect = connect_qp,
    .drain = drain,
    .destroy = destroy,
};
