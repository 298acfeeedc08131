/*
 * A link's life, as its worker sees it: from the request to the teardown.
 *
 * Teardown lingers for what was sent, moves the queue pair to the error state, and waits for
 * LAST_WQE_REACHED, after which the card holds none of the shared receive buffers for it. Then the
 * completions are taken and the queue pair is destroyed. WEFT_CLOSE_TIMEOUT bounds both waits.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "rc/private.h"

static weft_rc_iface_t *iface_of(const weft_rc_link_t *link)
{
    return weft_rc_iface(link->tl.iface);
}

static weft_env_t *env_of(const weft_rc_link_t *link)
{
    return weft_rc_env(iface_of(link));
}

void weft_rc_link_free(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = iface_of(link);

    weft_async_lock(weft_rc_env(iface));
    if (link->state != WEFT_RC_DRAINING)
        weft_rc_notify(link->peer, WEFT_RC_RESET, link);
    weft_rc_call_end(link);
    link->peer->wakeful_links -= !link->tl.dozing;
    weft_hash_remove(&iface->by_request, &link->by_request);
    weft_list_remove(&link->peer_node);
    weft_rc_peer_put(link->peer);
    weft_async_unlock(weft_rc_env(iface));
    if (link->created)
        weft_rc_link_destroy(link);
    weft_task_cancel(&link->task);
    weft_list_remove(&link->wake_node);
    free(link->why);
    free(link);
}

/* ---- Connecting ---- */

static void listen_to(weft_rc_link_t *link)
{
    link->rx_key = weft_rc_rx_key(link->local.qp_num, link->local.conn_id << WEFT_RC_CONN_ID_SHIFT);
}

static int make_ready(weft_rc_link_t *link)
{
    const weft_rc_address_t *peer = &link->peer->address;
    int status = iface_of(link)->layer->qp_ops->connect(link);

    if (status)
        return status;
    link->tl.max_segment =
        peer->max_segment < WEFT_RC_SEGMENT ? peer->max_segment : WEFT_RC_SEGMENT;
    link->tl.max_copy = WEFT_RC_SEGMENT;
    link->tl.peer_memory = peer->memory;
    link->imm = link->remote.conn_id << WEFT_RC_CONN_ID_SHIFT;
    link->credit_end = peer->window;
    link->grant_at = iface_of(link)->address.window / 4;
    listen_to(link);
    link->state = WEFT_RC_READY;
    link->usable = true;
    return 0;
}

static void answer(weft_rc_link_t *link, bool broken)
{
    int status = broken ? 0 : weft_rc_link_create(link);

    if (!broken && !status)
        status = make_ready(link);
    if (status)
        weft_log(WEFT_LOG_WARN, "a connection is refused: %s", weft_last_error());
    if (broken || status || link->tl.iface->worker->up->accepted(&link->tl)) {
        weft_rc_link_free(link);
        return;
    }
    weft_async_lock(env_of(link));
    link->answered = true;
    weft_rc_notify(link->peer, WEFT_RC_REPLY, link);
    weft_async_unlock(env_of(link));
}

/* The timer repeats the request, or ends a wait of the task's. */
static void expired(weft_timer_t *timer)
{
    weft_rc_link_t *link = weft_container_of(timer, weft_rc_link_t, timer);

    if (link->retry_time) {
        weft_rc_call_again(link);
        return;
    }
    link->expired = true;
    link->doubtful = false;
    weft_task_post(&link->task);
}

int weft_rc_connect(weft_tl_iface_t *tl, const void *bytes, size_t length, weft_tl_link_t **result)
{
    weft_rc_iface_t *iface = weft_rc_iface(tl);
    weft_rc_link_t *link = NULL;
    weft_rc_address_t address;
    weft_rc_peer_t *peer;
    int status = weft_rc_address_unpack(bytes, length, &address);

    weft_async_lock(weft_rc_env(iface));
    if (!status)
        status = iface->status                         ? weft_fail(iface->status, "%s", iface->why)
                 : address.name == iface->address.name ? 0 /* a card may serve itself */
                                                       : weft_ib_port_check(&iface->port);
    if (!status && tl->may_decline && weft_rc_budget_is_spent(iface))
        status = weft_fail(-EDQUOT, "%s", tl->budget);
    if (!status)
        status = weft_rc_peer_get(iface, &address, &peer);
    if (!status) {
        iface->last_request = iface->last_request % UINT32_MAX + 1; /* 0 stands for no link */
        link = weft_rc_link_new(peer, true, iface->last_request);
        weft_rc_peer_put(peer);
    }
    weft_async_unlock(weft_rc_env(iface));
    if (!link)
        return status ? status : weft_fail(-ENOMEM, "out of memory for a connection");
    status = weft_rc_link_create(link);
    if (status) {
        weft_rc_link_free(link);
        return status;
    }
    weft_async_lock(weft_rc_env(iface));
    link->may_decline = tl->may_decline;
    weft_rc_call(link);
    weft_async_unlock(weft_rc_env(iface));
    *result = &link->tl;
    return 0;
}

/* ---- Ending ---- */

static void report_failure(weft_rc_link_t *link)
{
    char why[WEFT_TL_WHY];
    int status;

    link->usable = false;
    link->limit = link->head;
    weft_rc_drain(iface_of(link));
    if (link->state > WEFT_RC_READY)
        return; /* a handler has closed it */
    link->failed = true;
    link->rx_key = WEFT_RC_NO_KEY;
    weft_async_lock(env_of(link));
    status = link->status;
    snprintf(why, sizeof(why), "%s", link->why ? link->why : "the connection is broken");
    weft_async_unlock(env_of(link));
    /* Soft-RoCE stops a queue pair that it has no route for, and says no more than that. */
    if (status == -EIO && weft_ib_port_check(&iface_of(link)->port) == -ENETDOWN) {
        status = -ENETDOWN;
        snprintf(why, sizeof(why), "%s", weft_last_error());
    }
    link->tl.iface->worker->up->failed(&link->tl, status, why);
}

static void enter(weft_rc_link_t *link, weft_rc_state_t state)
{
    weft_async_lock(env_of(link));
    link->state = state;
    weft_rc_call_end(link);
    link->expired = false;
    weft_timer_start(env_of(link), &link->timer,
                     state == WEFT_RC_DRAINING
                         ? weft_rc_drain_time(iface_of(link))
                         : weft_setting_number(env_of(link), "WEFT_CLOSE_TIMEOUT"));
    if (state == WEFT_RC_DRAINING) {
        weft_rc_notify(link->peer, WEFT_RC_RESET, link);
        weft_hash_remove(&iface_of(link)->by_request, &link->by_request);
    }
    weft_async_unlock(env_of(link));
    weft_task_post(&link->task);
}

static void start_draining(weft_rc_link_t *link)
{
    iface_of(link)->layer->qp_ops->drain(link);
    enter(link, WEFT_RC_DRAINING);
}

void weft_rc_close(weft_tl_link_t *tl, bool linger)
{
    weft_rc_link_t *link = weft_rc_link(tl);

    link->rx_key = WEFT_RC_NO_KEY;
    link->limit = link->head;
    linger &= link->usable;
    link->usable = false;
    if (linger)
        enter(link, WEFT_RC_LINGERING);
    else
        start_draining(link);
}

void weft_rc_halt(weft_tl_link_t *tl)
{
    weft_rc_close(tl, false);
    listen_to(weft_rc_link(tl));
}

static void linger(weft_rc_link_t *link, bool give_up)
{
    weft_rc_work_t work = {.opcode = WEFT_RC_NOP, .signal = true};

    if (give_up || link->head == link->tail)
        start_draining(link);
    else if (link->signalled != link->head && weft_rc_has_room(link))
        weft_rc_post(link, &work, NULL);
}

static void tear_down(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = iface_of(link);

    if (!link->last_wqe)
        weft_log(WEFT_LOG_INFO, "%s: QP 0x%x: no LAST_WQE_REACHED came in time",
                 iface->port.card->name, link->tl.qp_num);
    /* Before, because libibverbs may drop its completions with it, and their buffers would be lost.
     * After, because those that stay must not be taken for the next queue pair's of its number. */
    weft_rc_drain(iface);
    weft_rc_link_destroy(link);
    weft_rc_drain(iface);
    weft_rc_loss_check(iface);
    weft_rc_abandon(link);
    iface->tl.worker->up->closed(&link->tl);
    weft_rc_link_free(link);
}

static void run(weft_task_t *task)
{
    weft_rc_link_t *link = weft_container_of(task, weft_rc_link_t, task);
    bool broken, doubtful, answered, timed_out;

    weft_rc_review(link);
    weft_async_lock(env_of(link));
    /* This run takes the link out of that state, or frees it. */
    iface_of(link)->waiting_requests -= link->state == WEFT_RC_REQUESTED;
    broken = link->status != 0;
    doubtful = link->doubtful;
    answered = link->answered;
    timed_out = link->expired;
    weft_async_unlock(env_of(link));

    if (link->state == WEFT_RC_REQUESTED) {
        answer(link, broken);
    } else if (link->state == WEFT_RC_LINGERING) {
        linger(link, broken || timed_out);
    } else if (link->state == WEFT_RC_DRAINING) {
        if (link->last_wqe || timed_out)
            tear_down(link);
    } else if (broken) {
        if (!doubtful && !link->failed)
            report_failure(link);
    } else if (link->state == WEFT_RC_CONNECTING && answered) {
        int status = make_ready(link);

        if (status)
            weft_rc_break(link, status, weft_last_error());
        else
            weft_rc_wake_later(link);
    }
}

weft_rc_link_t *weft_rc_link_new(weft_rc_peer_t *peer, bool active, uint32_t request)
{
    weft_rc_iface_t *iface = peer->iface;
    weft_rc_link_t *link = calloc(
        1, iface->layer->link_size + (weft_rc_shares_qps(iface) ? 0 : sizeof(weft_rc_qp_watch_t)));

    if (!link)
        return NULL;
    link->tl = (weft_tl_link_t){.iface = &iface->tl, .max_segment = WEFT_TL_MIN_SEGMENT};
    link->state = active ? WEFT_RC_CONNECTING : WEFT_RC_REQUESTED;
    link->rx_key = WEFT_RC_NO_KEY;
    link->peer = peer;
    link->active = active;
    link->request = request;
    weft_list_init(&link->records);
    weft_list_init(&link->wake_node);
    weft_list_init(&link->call_node);
    weft_timer_init(&link->timer, expired);
    weft_task_init(&link->task, iface->tl.worker->queue, run);
    weft_hash_add(&iface->by_request, &link->by_request,
                  weft_rc_request_key(peer, active, request));
    weft_list_append(&peer->links, &link->peer_node);
    peer->references++;
    weft_rc_peer_watch(peer);
    return link;
}
