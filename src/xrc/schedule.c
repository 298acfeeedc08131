/* Has the worker look at a send QP: soon, or at the first of the times that it waits for. */
#include "xrc/xrc.h"

void weft_xrc_review_later(weft_xrc_send_qp_t *send_qp)
{
    weft_async_lock(weft_xrc_env(send_qp->iface));
    if (weft_list_empty(&send_qp->news_node))
        weft_list_append(&send_qp->iface->news, &send_qp->news_node);
    __atomic_store_n(&send_qp->iface->has_news, true, __ATOMIC_RELAXED);
    weft_task_post(&send_qp->iface->task);
    weft_async_unlock(weft_xrc_env(send_qp->iface));
}

/* When the entries of closed links are to be taken back, or 0. With nobody to disturb, at once. */
uint64_t weft_xrc_abort_time(const weft_xrc_send_qp_t *send_qp)
{
    if (send_qp->aborting || weft_list_empty(&send_qp->leaving))
        return 0;
    return send_qp->joined
               ? weft_container_of(send_qp->leaving.next, weft_xrc_link_t, leave_node)->abort_at
               : 1;
}

static uint64_t sooner(uint64_t a, uint64_t b)
{
    return !a || (b && b < a) ? b : a;
}

void weft_xrc_schedule(weft_xrc_send_qp_t *send_qp)
{
    uint64_t next =
        sooner(weft_xrc_abort_time(send_qp), sooner(send_qp->ask_at, send_qp->watch_at));
    uint64_t now = weft_now();

    if (next)
        weft_timer_start(weft_xrc_env(send_qp->iface), &send_qp->timer,
                         next > now ? next - now : 0);
    else
        weft_timer_stop(weft_xrc_env(send_qp->iface), &send_qp->timer);
}
