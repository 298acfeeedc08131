/* The card's queue pair behind a send QP, which is replaced when it stops. */
#include <errno.h>

#include "xrc/xrc.h"

static void qp_failed(weft_waiter_t *waiter, const weft_event_t *event)
{
    weft_xrc_send_qp_t *send_qp = weft_container_of(waiter, weft_xrc_send_qp_t, on_error);

    weft_list_each (node, &send_qp->links) {
        if (event->type == WEFT_EVENT_QP_ERROR)
            weft_xrc_fail(weft_xrc_link_at(node), -EIO,
                          "the card has stopped its queue pair, after a fault");
        else /* the card has failed, which the interface reports */
            weft_xrc_halt(weft_xrc_link_at(node));
    }
    weft_xrc_replace_qp(send_qp);
}

int weft_xrc_make_qp(weft_xrc_send_qp_t *send_qp)
{
    weft_rc_iface_t *rc = &send_qp->iface->verbs.rc;
    uint32_t psn;
    int status = weft_rc_qp_make(rc, IBV_QPT_XRC_SEND, WEFT_XRC_LINKS_AT_FULL_DEPTH * rc->tx_depth,
                                 &send_qp->qp, &psn);

    if (status)
        return status;
    send_qp->end = (weft_rc_end_t){
        .qp_num = send_qp->qp->qp_num, .psn = psn, .serial = ++send_qp->iface->serial};
    send_qp->packets = 0;
    send_qp->on_error.key =
        (weft_event_t){WEFT_EVENT_QP_ERROR, rc->port.card->name, send_qp->end.qp_num};
    send_qp->on_error.fired = qp_failed;
    weft_waiter_add(weft_xrc_env(send_qp->iface), rc->tl.worker->queue, &send_qp->on_error);
    return 0;
}

void weft_xrc_free_qp(weft_xrc_send_qp_t *send_qp)
{
    weft_waiter_cancel(&send_qp->on_error);
    if (send_qp->qp)
        weft_rc_qp_free(&send_qp->iface->verbs.rc, send_qp->qp);
    send_qp->qp = NULL;
    send_qp->aborting = false;
    send_qp->ask_at = send_qp->watch_at = 0;
}

void weft_xrc_show_qp(weft_xrc_link_t *link)
{
    link->rc.tl.verbs_qp = link->send_qp->qp;
    if (link->send_qp->qp && !link->halted)
        link->rc.tl.qp_num = link->send_qp->end.qp_num;
}

/* What the card still had is taken never to have happened, unless it is in doubt. */
void weft_xrc_replace_qp(weft_xrc_send_qp_t *send_qp)
{
    bool needed = false;
    int status;

    weft_xrc_free_qp(send_qp);
    weft_xrc_recall(send_qp);
    weft_list_each (node, &send_qp->links) {
        weft_xrc_rejoin(weft_xrc_link_at(node));
        needed |= !weft_xrc_link_at(node)->halted;
    }
    status = needed ? weft_xrc_make_qp(send_qp) : 0;
    weft_list_each (node, &send_qp->links) {
        if (status && !weft_xrc_link_at(node)->halted)
            weft_xrc_fail(weft_xrc_link_at(node), status, weft_last_error());
        weft_xrc_show_qp(weft_xrc_link_at(node));
    }
    weft_xrc_review_later(send_qp);
}
