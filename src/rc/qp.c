/* A queue pair's making, its way to ready and its end; and the `qp_ops` that give a link one. */
#include <errno.h>

#include "rc/private.h"

enum {
    RETRIES = 6, /* Soft-RoCE takes 7 to mean for ever, as all do for the next */
    RNR_FOREVER = 7,
};

static struct ibv_qp *create_once(struct ibv_qp_init_attr_ex *attr)
{
    errno = EINVAL; /* bnxt_re sets none when it refuses a size */
    return ibv_create_qp_ex(attr->pd->context, attr);
}

/* With the calls of ibv_wr_post(3) if the layer wants them, and the driver has them. */
static struct ibv_qp *create_extended(weft_rc_iface_t *iface, struct ibv_qp_init_attr_ex attr)
{
    struct ibv_qp_init_attr_ex extended = attr;
    struct ibv_qp *qp;

    if (iface->layer->wants_qp_ex) {
        extended.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        extended.send_ops_flags =
            IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
        if (iface->tl.device->atomics)
            extended.send_ops_flags |=
                IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
        qp = create_once(&extended);
        iface->last_qp_extended = qp != NULL;
        if (qp || (errno != EOPNOTSUPP && errno != ENOSYS && errno != EINVAL))
            return qp;
    }
    return create_once(&attr);
}

static struct ibv_qp *create_qp(weft_rc_iface_t *iface, enum ibv_qp_type type, uint32_t depth)
{
    /* No call tells how much inline data a card takes, so this asks for less until it agrees. */
    static const uint32_t inline_sizes[] = {WEFT_RC_MAX_INLINE, 96, 64, 0};
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = iface->tx_cq,
        .recv_cq = type == IBV_QPT_RC ? iface->rx_cq : NULL,
        .srq = type == IBV_QPT_RC ? iface->srq : NULL,
        .cap = {.max_send_wr = depth, .max_send_sge = 1},
        .qp_type = type,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = iface->qp_pd,
    };

    for (const uint32_t *size = inline_sizes;; size++) {
        struct ibv_qp *qp;

        if (*size > iface->max_inline)
            continue;
        attr.cap.max_inline_data = *size;
        qp = create_extended(iface, attr);
        if (qp)
            iface->max_inline = *size;
        if (qp || errno == ENOMEM || *size == 0)
            return qp;
    }
}

static int modify(weft_rc_iface_t *iface, struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                  const char *what)
{
    errno = ibv_modify_qp(qp, attr, IBV_QP_STATE | mask);
    return errno ? weft_ib_fail(iface->port.card, what) : 0;
}

void weft_rc_qp_forget(weft_rc_iface_t *iface, uint32_t qp_num)
{
    weft_event_t event = {WEFT_EVENT_LAST_WQE_REACHED, iface->port.card->name, qp_num};

    weft_event_unlatch(weft_rc_env(iface), &event);
    event.type = WEFT_EVENT_QP_ERROR;
    weft_event_unlatch(weft_rc_env(iface), &event);
}

struct ibv_qp_attr weft_rc_qp_place(const weft_rc_iface_t *iface)
{
    return (struct ibv_qp_attr){
        .qp_state = IBV_QPS_INIT,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                           (iface->tl.device->atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
        .pkey_index = iface->port.pkey_index,
        .port_num = iface->port.number,
    };
}

int weft_rc_qp_init(weft_rc_iface_t *iface, struct ibv_qp *qp)
{
    struct ibv_qp_attr attr = weft_rc_qp_place(iface);

    return modify(iface, qp, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                  "set up a queue pair");
}

/* At random, against packets to an earlier queue pair of the same number. */
int weft_rc_choose_psn(uint32_t *psn)
{
    int status = weft_random(psn, sizeof(*psn));

    *psn = status ? 0 : *psn & WEFT_RC_MAX_NUMBER;
    return status;
}

int weft_rc_qp_make(weft_rc_iface_t *iface, enum ibv_qp_type type, uint32_t depth,
                    struct ibv_qp **result, uint32_t *psn)
{
    int status = weft_rc_choose_psn(psn);
    struct ibv_qp *qp;

    if (status)
        return status;
    qp = create_qp(iface, type, depth);
    if (!qp)
        return weft_ib_fail(iface->port.card, "make a queue pair");
    weft_rc_qp_forget(iface, qp->qp_num); /* of an application's queue pair that had this number */
    status = weft_rc_qp_init(iface, qp);
    if (status)
        weft_rc_qp_free(iface, qp);
    else
        *result = qp;
    return status;
}

/* The card waits 4.096 us times two to this power. */
static uint8_t ack_timeout(const weft_rc_iface_t *iface)
{
    uint64_t time = weft_setting_number(weft_rc_env(iface), "WEFT_RC_ACK_TIMEOUT");
    uint8_t power = 1;

    while (power < 31 && UINT64_C(4096) << power < time)
        power++;
    return power;
}

struct ibv_qp_attr weft_rc_qp_target(const weft_rc_iface_t *iface, const weft_rc_address_t *peer,
                                     const weft_rc_end_t *remote)
{
    const weft_rc_address_t *own = &iface->address;

    return (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTR,
        .path_mtu = own->place.mtu < peer->place.mtu ? own->place.mtu : peer->place.mtu,
        .rq_psn = remote->psn,
        .dest_qp_num = remote->qp_num,
        .ah_attr = weft_ib_path(&iface->port, &peer->place),
        .max_dest_rd_atomic = own->max_reads,
        .min_rnr_timer = WEFT_RC_RNR_DELAY,
    };
}

int weft_rc_qp_aim(weft_rc_iface_t *iface, struct ibv_qp *qp, const weft_rc_address_t *peer,
                   const weft_rc_end_t *remote)
{
    struct ibv_qp_attr attr = weft_rc_qp_target(iface, peer, remote);

    errno = ibv_modify_qp(qp, &attr,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                              IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    return errno ? weft_ib_fail_path(&iface->port, &peer->place, "connect a queue pair") : 0;
}

struct ibv_qp_attr weft_rc_qp_pace(const weft_rc_iface_t *iface, const weft_rc_address_t *peer,
                                   uint32_t psn)
{
    int reads = iface->port.card->attr.max_qp_init_rd_atom;

    return (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTS,
        .sq_psn = psn,
        .max_rd_atomic = (uint8_t)(reads < peer->max_reads ? reads : peer->max_reads),
        .timeout = ack_timeout(iface),
        .retry_cnt = RETRIES,
        .rnr_retry = RNR_FOREVER, /* many senders' windows may exceed the receiver's buffers */
    };
}

int weft_rc_qp_start(weft_rc_iface_t *iface, struct ibv_qp *qp, const weft_rc_address_t *peer,
                     uint32_t psn)
{
    struct ibv_qp_attr attr = weft_rc_qp_pace(iface, peer, psn);

    return modify(iface, qp, &attr,
                  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                      IBV_QP_MAX_QP_RD_ATOMIC,
                  "start a queue pair");
}

void weft_rc_qp_free(weft_rc_iface_t *iface, struct ibv_qp *qp)
{
    uint32_t qp_num = qp->qp_num;

    errno = ibv_destroy_qp(qp);
    if (errno)
        weft_log(WEFT_LOG_INFO, "%s: cannot destroy QP 0x%x: %s", iface->port.card->name, qp_num,
                 strerror(errno));
    weft_rc_qp_forget(iface, qp_num);
}

/* ---- One for each link ---- */

void weft_rc_qp_enrol(weft_rc_link_t *link, uint32_t qp_num, uint32_t psn)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);

    weft_async_lock(weft_rc_env(iface));
    link->local = (weft_rc_end_t){.qp_num = qp_num, .psn = psn};
    weft_async_unlock(weft_rc_env(iface));
    link->tl.qp_num = qp_num;
    weft_hash_add(&iface->by_qp, &link->by_qp, qp_num);
    weft_rc_watch_link(link);
}

void weft_rc_qp_withdraw(weft_rc_link_t *link)
{
    weft_waiter_cancel(&weft_rc_qp_watch(link)->on_last_wqe);
    weft_waiter_cancel(&weft_rc_qp_watch(link)->on_error);
    weft_hash_remove(&weft_rc_iface(link->tl.iface)->by_qp, &link->by_qp);
}

int weft_rc_srq_open(weft_rc_iface_t *iface)
{
    /* Providers keep one entry spare, and round up to a power of two. */
    struct ibv_srq_init_attr attr = {.attr = {.max_wr = iface->rx_count - 1, .max_sge = 1}};

    iface->srq = ibv_create_srq(iface->port.card->pd, &attr);
    return iface->srq ? 0 : weft_ib_fail(iface->port.card, "make a shared receive queue");
}

static int create(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    uint32_t psn;
    int status = weft_rc_qp_make(iface, IBV_QPT_RC, iface->tx_depth, &link->qp, &psn);

    if (status)
        return status;
    link->tl.verbs_qp = link->qp;
    weft_rc_qp_enrol(link, link->qp->qp_num, psn);
    return 0;
}

static int connect_qp(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    int status = weft_rc_qp_aim(iface, link->qp, &link->peer->address, &link->remote);

    link->connected = !status;
    return status ? status
                  : weft_rc_qp_start(iface, link->qp, &link->peer->address, link->local.psn);
}

static void drain(weft_rc_link_t *link)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};

    /* A queue pair that never could receive holds no buffer, and a dead card sends no event. */
    if (ibv_modify_qp(link->qp, &attr, IBV_QP_STATE) || !link->connected)
        link->last_wqe = true;
}

static void destroy(weft_rc_link_t *link)
{
    weft_rc_qp_withdraw(link);
    weft_rc_qp_free(weft_rc_iface(link->tl.iface), link->qp);
    link->qp = NULL;
}

const weft_rc_qp_ops_t weft_rc_own_qps = {
    .open = weft_rc_srq_open,
    .create = create,
    .connect = connect_qp,
    .drain = drain,
    .destroy = destroy,
};
