/* A trunk's queue pair, which is replaced when it stops. */
#include <errno.h>

#include "xrc/xrc.h"

static void qp_failed(weft_waiter_t *waiter, const weft_event_t *event)
{
    weft_xrc_trunk_t *trunk = weft_container_of(waiter, weft_xrc_trunk_t, on_error);

    weft_list_each (node, &trunk->links) {
        if (event->type == WEFT_EVENT_QP_ERROR)
            weft_xrc_fail(weft_xrc_link_at(node), -EIO,
                          "the card has stopped its queue pair, after a fault");
        else /* the card has failed, which the interface reports */
            weft_xrc_halt(weft_xrc_link_at(node));
    }
    weft_xrc_replace_qp(trunk);
}

int weft_xrc_make_qp(weft_xrc_trunk_t *trunk)
{
    weft_rc_iface_t *rc = &trunk->iface->verbs.rc;
    uint32_t psn;
    int status = weft_rc_qp_make(rc, IBV_QPT_XRC_SEND, WEFT_XRC_LINKS_AT_FULL_DEPTH * rc->tx_depth,
                                 &trunk->qp, &psn);

    if (status)
        return status;
    trunk->end =
        (weft_rc_end_t){.qp_num = trunk->qp->qp_num, .psn = psn, .serial = ++trunk->iface->serial};
    trunk->packets = 0;
    trunk->on_error.key =
        (weft_event_t){WEFT_EVENT_QP_ERROR, rc->port.card->name, trunk->end.qp_num};
    trunk->on_error.fired = qp_failed;
    weft_waiter_add(weft_xrc_env(trunk->iface), rc->tl.worker->queue, &trunk->on_error);
    return 0;
}

void weft_xrc_free_qp(weft_xrc_trunk_t *trunk)
{
    weft_waiter_cancel(&trunk->on_error);
    if (trunk->qp)
        weft_rc_qp_free(&trunk->iface->verbs.rc, trunk->qp);
    trunk->qp = NULL;
    trunk->evicting = false;
    trunk->ask_at = trunk->watch_at = 0;
}

void weft_xrc_show_qp(weft_xrc_link_t *link)
{
    link->rc.tl.verbs_qp = link->trunk->qp;
    if (link->trunk->qp && !link->halted)
        link->rc.tl.qp_num = link->trunk->end.qp_num;
}

/* What the card still had is taken never to have happened, unless it is in doubt. */
void weft_xrc_replace_qp(weft_xrc_trunk_t *trunk)
{
    bool needed = false;
    int status;

    weft_xrc_free_qp(trunk);
    weft_xrc_recall(trunk);
    weft_list_each (node, &trunk->links) {
        weft_xrc_rejoin(weft_xrc_link_at(node));
        needed |= !weft_xrc_link_at(node)->halted;
    }
    status = needed ? weft_xrc_make_qp(trunk) : 0;
    weft_list_each (node, &trunk->links) {
        if (status && !weft_xrc_link_at(node)->halted)
            weft_xrc_fail(weft_xrc_link_at(node), status, weft_last_error());
        weft_xrc_show_qp(weft_xrc_link_at(node));
    }
    weft_xrc_review_later(trunk);
}
