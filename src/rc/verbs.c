/* Makes, refills and arms an interface's queues through libibverbs. */
#include <errno.h>

#include "rc/verbs.h"

int weft_verbs_post_refills(weft_verbs_iface_t *iface)
{
    struct ibv_recv_wr *bad, *last = &iface->refill[iface->refills - 1], *after = last->next;
    weft_rc_loss_t *loss = &iface->rc.loss;
    int error;

    if (__builtin_expect(loss->mark != 0, 0)) {
        loss->suspected = false;
        for (uint32_t i = 0; i < iface->refills; i++)
            memcpy((void *)(uintptr_t)iface->refill[i].wr_id, &loss->mark, sizeof(loss->mark));
    }
    last->next = NULL;
    error = ibv_post_srq_recv(iface->rc.srq, iface->refill, &bad);
    last->next = after;
    iface->refills = 0;
    if (error)
        weft_rc_break_iface(&iface->rc, -error, "the card takes no receive buffers");
    return error;
}

int weft_verbs_arm(weft_rc_iface_t *rc)
{
    weft_verbs_iface_t *iface = weft_verbs_iface(rc);

    if (iface->refills)
        weft_verbs_post_refills(iface);
    if (ibv_req_notify_cq(rc->rx_cq, 0) || ibv_req_notify_cq(rc->tx_cq, 0))
        weft_rc_break_iface(rc, -EIO, "a completion queue cannot be armed");
    iface->rx_found = weft_verbs_poll(iface, rc->rx_cq, iface->rx, &iface->rx_found);
    iface->tx_found = weft_verbs_poll(iface, rc->tx_cq, iface->tx, &iface->tx_found);
    return iface->rx_found || iface->tx_found ? -EBUSY : 0;
}

struct ibv_cq *weft_verbs_create_cq(weft_rc_iface_t *rc, uint32_t entries)
{
    return ibv_create_cq(rc->port.card->verbs, (int)entries, NULL, rc->channel, 0);
}

int weft_verbs_start(weft_rc_iface_t *rc)
{
    weft_verbs_iface_t *iface = weft_verbs_iface(rc);
    int error = 0;

    for (size_t i = 0; i < WEFT_RC_POLL_BATCH; i++) {
        iface->refill_piece[i] = (struct ibv_sge){0, WEFT_RC_SEGMENT, rc->lkey};
        iface->refill[i] =
            (struct ibv_recv_wr){0, &iface->refill[i + 1], &iface->refill_piece[i], 1};
    }
    for (size_t i = 0; i < rc->rx_count - 1 && !error; i++)
        error = weft_verbs_refill(iface, (uintptr_t)(rc->rx_buffers + i * WEFT_RC_SEGMENT));
    errno = error || !iface->refills ? error : weft_verbs_post_refills(iface);
    return errno ? weft_ib_fail(rc->port.card, "post receive buffers") : 0;
}
