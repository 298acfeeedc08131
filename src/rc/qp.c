/* A link's queue pair: its making, its way to ready, and its end. */
#include <errno.h>
#include <stdlib.h>

#include "rc/private.h"

enum {
    TAGS = 1 << (32 - WEFT_RC_TAG_SHIFT),
    RETRIES = 7,
    RNR_FOREVER = 7,
    RNR_DELAY = 12, /* 0.64 ms */
};

static int grow_tags(weft_rc_iface_t *iface)
{
    uint32_t mask = iface->tag_mask * 2 + 1;
    weft_rc_link_t **table = mask < TAGS ? calloc(mask + 1, sizeof(weft_rc_link_t *)) : NULL;

    if (!table)
        return weft_fail(-ENOMEM, "no room for more than %zu connections", iface->by_qp.count);
    for (uint32_t i = 0; i <= iface->tag_mask; i++)
        if (iface->by_tag[i])
            table[iface->by_tag[i]->near.tag & mask] = iface->by_tag[i];
    free(iface->by_tag);
    iface->by_tag = table;
    iface->tag_mask = mask;
    return 0;
}

/* Tags count up, so one comes again only after millions of links. */
static uint32_t free_tag(weft_rc_iface_t *iface)
{
    while (iface->by_tag[++iface->next_tag & iface->tag_mask])
        continue;
    return iface->next_tag % TAGS;
}

static int create(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);

    /* No call tells how much inline data a card takes, so this asks for less until it agrees. */
    for (uint32_t max_inline = iface->max_inline;; max_inline = max_inline > 64 ? 64 : 0) {
        struct ibv_qp_init_attr attr = {
            .send_cq = iface->tx_cq,
            .recv_cq = iface->rx_cq,
            .srq = iface->srq,
            .cap = {.max_send_wr = iface->tx_depth,
                    .max_send_sge = 1,
                    .max_inline_data = max_inline},
            .qp_type = IBV_QPT_RC,
        };

        link->qp = ibv_create_qp(iface->qp_pd, &attr);
        if (link->qp) {
            iface->max_inline = max_inline;
            return 0;
        }
        if (errno != EINVAL || max_inline == 0)
            return weft_ib_fail(iface->port.card, "make a queue pair");
    }
}

static int modify(weft_rc_link_t *link, struct ibv_qp_attr *attr, int mask, const char *what)
{
    errno = ibv_modify_qp(link->qp, attr, IBV_QP_STATE | mask);
    return errno ? weft_ib_fail(weft_rc_iface(link->tl.iface)->port.card, what) : 0;
}

static void forget_events(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    weft_event_t event = {WEFT_EVENT_LAST_WQE_REACHED, iface->port.card->name, link->tl.qp_num};

    weft_event_unlatch(weft_rc_env(iface), &event);
    event.type = WEFT_EVENT_QP_ERROR;
    weft_event_unlatch(weft_rc_env(iface), &event);
}

int weft_rc_qp_create(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                           (iface->tl.device->atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
        .pkey_index = (uint16_t)weft_setting_number(weft_rc_env(iface), "WEFT_IB_PKEY_INDEX"),
        .port_num = iface->port.number,
    };
    int status = iface->by_qp.count * 2 >= iface->tag_mask ? grow_tags(iface) : 0;
    uint32_t psn;

    if (!status)
        status =
            weft_random(&psn, sizeof(psn)); /* against packets to an earlier QP of its number */
    if (!status)
        status = create(link);
    if (status)
        return status;
    weft_async_lock(weft_rc_env(iface));
    link->near = (weft_rc_end_t){link->qp->qp_num, psn & 0xffffff, free_tag(iface)};
    weft_async_unlock(weft_rc_env(iface));
    link->tl.qp_num = link->qp->qp_num;
    link->tl.verbs_qp = link->qp;
    link->depth = iface->tx_depth;
    iface->by_tag[link->near.tag & iface->tag_mask] = link;
    weft_hash_add(&iface->by_qp, &link->by_qp, link->tl.qp_num);
    forget_events(link); /* of an application's queue pair that had this number */
    weft_rc_watch_link(link);
    status = modify(link, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                    "set up a queue pair (check WEFT_IB_PKEY_INDEX)");
    return status || !iface->layer->adopt ? status : iface->layer->adopt(link);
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

int weft_rc_qp_connect(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    const weft_rc_address_t *own = &iface->address, *peer = &link->peer->address;
    int reads = iface->port.card->attr.max_qp_init_rd_atom;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = own->place.mtu < peer->place.mtu ? own->place.mtu : peer->place.mtu,
        .rq_psn = link->far.psn,
        .sq_psn = link->near.psn,
        .dest_qp_num = link->far.qp_num,
        .ah_attr = weft_ib_path(&iface->port, &peer->place),
        .max_rd_atomic = (uint8_t)(reads < peer->max_reads ? reads : peer->max_reads),
        .max_dest_rd_atomic = own->max_reads,
        .min_rnr_timer = RNR_DELAY,
        .timeout = ack_timeout(iface),
        .retry_cnt = RETRIES,
        .rnr_retry = RNR_FOREVER, /* many senders' windows may exceed the receiver's buffers */
    };
    int status = modify(link, &attr,
                        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                        "connect a queue pair");

    if (status)
        return status;
    link->connected = true;
    attr.qp_state = IBV_QPS_RTS;
    return modify(link, &attr,
                  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                      IBV_QP_MAX_QP_RD_ATOMIC,
                  "start a queue pair");
}

void weft_rc_qp_destroy(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);

    weft_waiter_cancel(&link->on_last_wqe);
    weft_waiter_cancel(&link->on_error);
    /* It waits for the event thread's acknowledgements, so the dispatcher's lock is not held. */
    errno = ibv_destroy_qp(link->qp);
    if (errno)
        weft_log(WEFT_LOG_INFO, "%s: cannot destroy QP 0x%x: %s", iface->port.card->name,
                 link->tl.qp_num, strerror(errno));
    forget_events(link);
    weft_hash_remove(&iface->by_qp, &link->by_qp);
    iface->by_tag[link->near.tag & iface->tag_mask] = NULL;
    link->tl.verbs_qp = link->qp = NULL;
}
