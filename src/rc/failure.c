/* Turns error completions and the card's events into broken links, each with its cause. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "rc/private.h"

/* For how long a symptom waits for its cause, such as the news that the peer has exited. A refusal
 * waits less, so that it is reported before the refusing end's own vaguer symptom. */
enum { DOUBT_TIME = 100 * 1000 * 1000 };

typedef enum certainty {
    FLUSHED = 1, /* something has stopped the queue pair */
    UNANSWERED,  /* a card is silent, or has refused a request whose sender knows why */
    DROPPED,     /* the peer has ended the link, perhaps over a request of this side's */
    REFUSED,     /* the peer's card has refused a request, as it also does while its process dies */
    CERTAIN,
} certainty_t;

static void mark(weft_rc_link_t *link, int status, const char *why, certainty_t certainty)
{
    weft_env_t *env = weft_rc_env(weft_rc_iface(link->tl.iface));

    weft_async_lock(env);
    if (certainty > link->certainty) {
        free(link->why);
        link->why = strdup(why);
        link->status = status;
        link->certainty = (uint8_t)certainty;
        link->doubtful = certainty != DROPPED && certainty != CERTAIN;
        link->retry_time = 0;
        /* Only the worker has doubts, so it is the worker that reads its state here. */
        if (link->doubtful && link->state <= WEFT_RC_READY)
            weft_timer_start(env, &link->timer, certainty == REFUSED ? DOUBT_TIME / 4 : DOUBT_TIME);
        weft_task_post(&link->task);
    }
    weft_async_unlock(env);
}

void weft_rc_break(weft_rc_link_t *link, int status, const char *why)
{
    mark(link, status, why, CERTAIN);
}

void weft_rc_dropped(weft_rc_link_t *link)
{
    mark(link, -ECONNRESET,
         link->answered ? "the peer has dropped the connection"
                        : "the peer refuses the connection (see its log)",
         DROPPED);
}

void weft_rc_peer_break(weft_rc_peer_t *peer, int status, const char *why)
{
    weft_list_each (node, &peer->links)
        weft_rc_break(weft_container_of(node, weft_rc_link_t, peer_node), status, why);
}

void weft_rc_break_iface(weft_rc_iface_t *iface, int status, const char *why)
{
    weft_async_lock(weft_rc_env(iface));
    if (!iface->status) {
        iface->status = status;
        snprintf(iface->why, sizeof(iface->why), "%s: %s", iface->tl.device->name, why);
        weft_list_each (peer, &iface->peers)
            weft_rc_peer_break(weft_container_of(peer, weft_rc_peer_t, node), status, iface->why);
    }
    weft_async_unlock(weft_rc_env(iface));
}

/* ---- Error completions ---- */

static int explain(weft_rc_link_t *link, const weft_rc_record_t *record, enum ibv_wc_status status)
{
    static const weft_rc_record_t plain;

    record = record ? record : &plain;
    switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
        if (weft_ib_port_check(&weft_rc_iface(link->tl.iface)->port))
            return -ENETDOWN;
        return weft_fail(-ETIMEDOUT, "the peer's card does not answer: retries are exhausted "
                                     "(check the path, or raise WEFT_RC_ACK_TIMEOUT)");
    case IBV_WC_LOC_PROT_ERR:
        return weft_fail(-EFAULT, "a local key is bad, or does not cover its buffer");
    case IBV_WC_REM_ACCESS_ERR:
        if (record->unentitled)
            return weft_fail(-EACCES, "the peer's region does not allow the operation");
        return weft_fail(-ENOKEY, "the peer's card refuses a remote key: it is bad, or its region "
                                  "has been released");
    case IBV_WC_REM_INV_REQ_ERR:
        if (record->misaligned)
            return weft_fail(-EINVAL, "the peer's card refuses an atomic at a misaligned address");
        if (record->atomic)
            return weft_fail(-EOPNOTSUPP, "the peer's queue pair does not allow atomics");
        break;
    default:
        break;
    }
    return weft_fail(-EIO, "the card reports an error: %s", ibv_wc_status_str(status));
}

void weft_rc_completed_badly(weft_rc_link_t *link, bool send, uint32_t end,
                             enum ibv_wc_status status)
{
    /* Where queue pairs are shared, one outlives the peer and refuses whatever is meant for it. */
    bool shared = weft_rc_iface(link->tl.iface)->layer->qp_ops->join;
    const weft_rc_record_t *record = send ? weft_rc_record_at(link, end) : NULL;
    int result;

    link->usable = false;
    link->limit = link->head;
    if (send && status == IBV_WC_REM_ACCESS_ERR)
        weft_rc_refused(link, end);
    if (link->state == WEFT_RC_DRAINING)
        return;
    if (status == IBV_WC_WR_FLUSH_ERR) {
        mark(link, -EIO, "its queue pair has gone into the error state", FLUSHED);
        return;
    }
    if (shared && status == IBV_WC_REM_INV_REQ_ERR && !(record && record->atomic))
        result = weft_fail(-ECONNRESET, "the peer's receive queue is gone: its worker has ended");
    else
        result = explain(link, record, status);
    mark(link, result, weft_last_error(),
         send && status != IBV_WC_RETRY_EXC_ERR ? REFUSED : UNANSWERED);
}

/* ---- Events ---- */

static void start_waiter(weft_rc_iface_t *iface, weft_waiter_t *waiter, weft_event_type_t type,
                         uint64_t resource, void (*fired)(weft_waiter_t *, const weft_event_t *))
{
    waiter->key = (weft_event_t){type, iface->port.card->name, resource};
    waiter->repeat = type == WEFT_EVENT_GID_CHANGE;
    waiter->fired = fired;
    weft_waiter_add(weft_rc_env(iface), iface->tl.worker->queue, waiter);
}

static void last_wqe_reached(weft_waiter_t *waiter, const weft_event_t *event)
{
    weft_rc_link_t *link = weft_container_of(waiter, weft_rc_qp_watch_t, on_last_wqe)->link;

    (void)event;
    link->last_wqe = true;
    weft_rc_completed_badly(link, false, 0, IBV_WC_WR_FLUSH_ERR);
    weft_task_post(&link->task);
}

void weft_rc_qp_stopped(weft_rc_link_t *link)
{
    mark(link, -EIO,
         "the card has stopped its queue pair, after a bad request from the peer or "
         "a fault of its own",
         UNANSWERED);
}

static void qp_failed(weft_waiter_t *waiter, const weft_event_t *event)
{
    if (event->type == WEFT_EVENT_QP_ERROR)
        weft_rc_qp_stopped(weft_container_of(waiter, weft_rc_qp_watch_t, on_error)->link);
}

void weft_rc_watch_link(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    weft_rc_qp_watch_t *watch = weft_rc_qp_watch(link);

    watch->link = link;
    start_waiter(iface, &watch->on_last_wqe, WEFT_EVENT_LAST_WQE_REACHED, link->tl.qp_num,
                 last_wqe_reached);
    start_waiter(iface, &watch->on_error, WEFT_EVENT_QP_ERROR, link->tl.qp_num, qp_failed);
}

static void iface_event(weft_waiter_t *waiter, const weft_event_t *event)
{
    weft_rc_iface_t *iface = weft_container_of(waiter, weft_rc_watcher_t, waiter)->iface;

    if (event->type == WEFT_EVENT_DEVICE_FATAL)
        weft_rc_break_iface(iface, -ENODEV, "the card has failed (see the kernel's log)");
    else if (event->type != WEFT_EVENT_GID_CHANGE)
        weft_rc_break_iface(iface, -EIO, "a queue of this worker has failed: make a new worker");
    else if (!weft_ib_port_has_gid(&iface->port))
        weft_rc_break_iface(iface, -EADDRNOTAVAIL,
                            "the GID in this worker's address is gone: make a new worker");
}

void weft_rc_watch_iface(weft_rc_iface_t *iface)
{
    const weft_event_t keys[WEFT_RC_WATCHERS] = {
        {WEFT_EVENT_CQ_ERROR, NULL, iface->rx_cq_name},
        {WEFT_EVENT_CQ_ERROR, NULL, iface->tx_cq_name},
        {WEFT_EVENT_SRQ_ERROR, NULL, iface->srq_name},
        {WEFT_EVENT_QP_ERROR, NULL, iface->address.datagram_qp},
        {WEFT_EVENT_GID_CHANGE, NULL, iface->port.number},
    };

    for (size_t i = 0; i < WEFT_RC_WATCHERS; i++) {
        iface->watchers[i].iface = iface;
        start_waiter(iface, &iface->watchers[i].waiter, keys[i].type, keys[i].resource,
                     iface_event);
    }
}
