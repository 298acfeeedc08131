/*
 * A trunk's life: links join it and leave it, and its queue pair is replaced when it stops.
 *
 * When the card refuses an entry, all before it have completed and none after it has taken effect.
 * So only that entry's link fails. The others join a new queue pair, and post the rest again.
 *
 * A queue pair that was stopped on purpose gives no such promise: a request may have been on its
 * way. So the inlet's PSN must first confirm that it took nothing beyond what has completed.
 */
#include <errno.h>
#include <stdlib.h>

#include "xrc/xrc.h"

enum { LINKS_AT_FULL_DEPTH = 2 };

static weft_rc_iface_t *rc_of(const weft_xrc_trunk_t *trunk)
{
    return &trunk->iface->verbs.rc;
}

static weft_env_t *env_of(const weft_xrc_trunk_t *trunk)
{
    return weft_xrc_env(trunk->iface);
}

void weft_xrc_review_later(weft_xrc_trunk_t *trunk)
{
    weft_async_lock(env_of(trunk));
    if (weft_list_empty(&trunk->news_node))
        weft_list_append(&trunk->iface->news, &trunk->news_node);
    __atomic_store_n(&trunk->iface->has_news, true, __ATOMIC_RELAXED);
    weft_task_post(&trunk->iface->task);
    weft_async_unlock(env_of(trunk));
}

void weft_xrc_fail(weft_xrc_link_t *link, int status, const char *why)
{
    weft_rc_break(&link->rc, status, why);
    link->rc.usable = false;
    weft_xrc_halt(link);
}

/* ---- The queue pair ---- */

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

static int make_qp(weft_xrc_trunk_t *trunk)
{
    weft_rc_iface_t *rc = rc_of(trunk);
    uint32_t psn;
    int status =
        weft_rc_qp_make(rc, IBV_QPT_XRC_SEND, LINKS_AT_FULL_DEPTH * rc->tx_depth, &trunk->qp, &psn);

    if (status)
        return status;
    trunk->end =
        (weft_rc_end_t){.qp_num = trunk->qp->qp_num, .psn = psn, .serial = ++trunk->iface->serial};
    trunk->done_psn = psn;
    trunk->on_error.key =
        (weft_event_t){WEFT_EVENT_QP_ERROR, rc->port.card->name, trunk->end.qp_num};
    trunk->on_error.fired = qp_failed;
    weft_waiter_add(env_of(trunk), rc->tl.worker->queue, &trunk->on_error);
    return 0;
}

static void free_qp(weft_xrc_trunk_t *trunk)
{
    weft_waiter_cancel(&trunk->on_error);
    if (trunk->qp)
        weft_rc_qp_free(rc_of(trunk), trunk->qp);
    trunk->qp = NULL;
    trunk->evicting = false;
    trunk->ask_at = 0;
}

static void show_qp(weft_xrc_link_t *link)
{
    link->rc.tl.verbs_qp = link->trunk->qp;
    if (link->trunk->qp && !link->halted)
        link->rc.tl.qp_num = link->trunk->end.qp_num;
}

/* What the card still had of links that have not halted is taken never to have happened. */
void weft_xrc_replace_qp(weft_xrc_trunk_t *trunk)
{
    bool needed = false;
    int status;

    free_qp(trunk);
    weft_list_each (node, &trunk->links) {
        weft_xrc_link_at(node)->asked = weft_xrc_link_at(node)->joined = false;
        weft_xrc_recall(weft_xrc_link_at(node));
        needed |= !weft_xrc_link_at(node)->halted;
    }
    status = needed ? make_qp(trunk) : 0;
    weft_list_each (node, &trunk->links) {
        if (status && !weft_xrc_link_at(node)->halted)
            weft_xrc_fail(weft_xrc_link_at(node), status, weft_last_error());
        show_qp(weft_xrc_link_at(node));
    }
    weft_xrc_review_later(trunk);
}

/* Nobody knows what became of the entries that the card has, so their links cannot go on. */
static void give_up_posted(weft_xrc_trunk_t *trunk, enum ibv_wc_status status)
{
    weft_list_each (node, &trunk->links) {
        if (weft_xrc_link_at(node)->posted) {
            weft_rc_completed_badly(&weft_xrc_link_at(node)->rc, false, 0, status);
            weft_xrc_halt(weft_xrc_link_at(node));
        }
    }
}

static void note_eviction(weft_xrc_trunk_t *trunk)
{
    weft_list_each (node, &trunk->links) {
        if (weft_xrc_link_at(node)->posted) {
            weft_xrc_link_at(node)->evicted = true;
            weft_xrc_link_at(node)->evicted_psn = trunk->done_psn & WEFT_RC_MAX_NUMBER;
        }
    }
}

static bool is_refusal(enum ibv_wc_status status)
{
    return status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR ||
           status == IBV_WC_REM_OP_ERR || status == IBV_WC_LOC_PROT_ERR ||
           status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR;
}

void weft_xrc_recover(weft_xrc_link_t *link, uint32_t end, enum ibv_wc_status status)
{
    weft_xrc_trunk_t *trunk = link->trunk;

    weft_log(WEFT_LOG_INFO, "%s: QP 0x%x has stopped: %s", rc_of(trunk)->port.card->name,
             trunk->end.qp_num, ibv_wc_status_str(status));
    if (is_refusal(status)) {
        weft_rc_completed_badly(&link->rc, true, end, status);
        weft_xrc_halt(link);
    } else if (status == IBV_WC_WR_FLUSH_ERR && trunk->evicting) {
        note_eviction(trunk);
    } else {
        give_up_posted(trunk, status);
    }
    weft_xrc_replace_qp(trunk);
}

/* Takes back the entries of a queue pair that does not move. */
void weft_xrc_evict(weft_xrc_trunk_t *trunk)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
    bool to_replay = false;

    weft_list_each (node, &trunk->links)
        to_replay |= weft_xrc_link_at(node)->posted && !weft_xrc_link_at(node)->halted;
    trunk->evicting = to_replay && !ibv_modify_qp(trunk->qp, &attr, IBV_QP_STATE);
    if (trunk->evicting)
        return;
    if (to_replay)
        give_up_posted(trunk, IBV_WC_WR_FLUSH_ERR);
    weft_xrc_replace_qp(trunk);
}

/* ---- News ---- */

/* When the entries of closed links are to be taken back, or 0. With nobody to disturb, at once. */
static uint64_t eviction_time(const weft_xrc_trunk_t *trunk, uint64_t now)
{
    uint64_t first = 0;
    bool in_use = false;

    weft_list_each (node, &trunk->links) {
        const weft_xrc_link_t *link = weft_xrc_link_at(node);

        in_use |= link->joined && !link->halted;
        if (link->evict_at && link->posted && (!first || link->evict_at < first))
            first = link->evict_at;
    }
    return trunk->evicting ? 0 : first && !in_use ? now : first;
}

static void review(weft_xrc_trunk_t *trunk)
{
    uint64_t now = weft_now(), next;

    weft_xrc_take_answers(trunk);
    next = eviction_time(trunk, now);
    if (next && next <= now) {
        weft_xrc_evict(trunk);
        return;
    }
    weft_xrc_ask(trunk, now);
    if (trunk->ask_at && (!next || trunk->ask_at < next))
        next = trunk->ask_at;
    if (next)
        weft_timer_start(env_of(trunk), &trunk->timer, next - now);
    else
        weft_timer_stop(env_of(trunk), &trunk->timer);
}

void weft_xrc_take_news(weft_xrc_iface_t *iface)
{
    for (;;) {
        weft_list_t *node;

        weft_async_lock(weft_xrc_env(iface));
        node = weft_list_empty(&iface->news) ? NULL : weft_list_pop(&iface->news);
        __atomic_store_n(&iface->has_news, node != NULL, __ATOMIC_RELAXED);
        weft_async_unlock(weft_xrc_env(iface));
        if (!node)
            return;
        review(weft_container_of(node, weft_xrc_trunk_t, news_node));
    }
}

/* ---- Links ---- */

static void expired(weft_timer_t *timer)
{
    weft_xrc_review_later(weft_container_of(timer, weft_xrc_trunk_t, timer));
}

static bool leads_to(const weft_xrc_trunk_t *trunk, const weft_rc_address_t *peer)
{
    const weft_ib_place_t *place = &trunk->address.place;

    return place->lid == peer->place.lid && place->mtu == peer->place.mtu &&
           memcmp(place->gid.raw, peer->place.gid.raw, sizeof(place->gid.raw)) == 0;
}

static weft_xrc_trunk_t *trunk_to(weft_xrc_iface_t *iface, const weft_rc_address_t *peer)
{
    weft_hash_node_t *node = NULL;
    weft_xrc_trunk_t *trunk;

    while ((node = weft_hash_find(&iface->trunks, peer->xrc_domain, node)))
        if (leads_to(weft_container_of(node, weft_xrc_trunk_t, by_domain), peer))
            return weft_container_of(node, weft_xrc_trunk_t, by_domain);
    trunk = calloc(1, sizeof(*trunk));
    if (!trunk)
        return NULL;
    trunk->iface = iface;
    trunk->address = *peer;
    trunk->room = LINKS_AT_FULL_DEPTH * iface->verbs.rc.tx_depth;
    weft_list_init(&trunk->links);
    weft_list_init(&trunk->starved);
    weft_list_init(&trunk->served);
    weft_list_init(&trunk->news_node);
    weft_timer_init(&trunk->timer, expired);
    weft_hash_add(&iface->trunks, &trunk->by_domain, peer->xrc_domain);
    return trunk;
}

static void free_if_unused(weft_xrc_trunk_t *trunk)
{
    if (!weft_list_empty(&trunk->links))
        return;
    weft_async_lock(env_of(trunk));
    weft_timer_stop(env_of(trunk), &trunk->timer);
    weft_list_remove(&trunk->news_node);
    weft_async_unlock(env_of(trunk));
    free_qp(trunk);
    weft_hash_remove(&trunk->iface->trunks, &trunk->by_domain);
    free(trunk);
}

int weft_xrc_create(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_trunk_t *trunk = trunk_to(weft_xrc_iface(rc->peer->iface), &rc->peer->address);
    int status;

    if (!trunk)
        return weft_fail(-ENOMEM, "out of memory for a connection");
    status = trunk->qp ? 0 : make_qp(trunk);
    if (status) {
        free_if_unused(trunk);
        return status;
    }
    weft_list_init(&link->entries);
    weft_list_init(&link->room_node);
    weft_list_append(&trunk->links, &link->trunk_node);
    weft_async_lock(env_of(trunk));
    link->trunk = trunk;
    weft_async_unlock(env_of(trunk));
    show_qp(link);
    return 0;
}

/* The JOIN of the side that accepts goes before its reply, so it can answer the first message. */
int weft_xrc_connect(weft_rc_link_t *rc)
{
    rc->connected = true;
    review(weft_xrc_link(rc)->trunk);
    return 0;
}

/* Its entries get half of the time to finish, which leaves the other half to take them back. */
void weft_xrc_drain(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);

    link->evict_at =
        weft_now() + weft_setting_number(env_of(link->trunk), "WEFT_CLOSE_TIMEOUT") / 2;
    weft_xrc_halt(link);
    weft_xrc_review_later(link->trunk);
}

void weft_xrc_destroy(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_trunk_t *trunk = link->trunk;
    weft_xrc_iface_t *iface = trunk->iface;

    weft_xrc_halt(link);
    if (link->posted) {
        give_up_posted(trunk, IBV_WC_WR_FLUSH_ERR);
        weft_xrc_replace_qp(trunk);
    }
    weft_list_remove(&link->trunk_node);
    weft_async_lock(env_of(trunk));
    link->trunk = NULL;
    weft_xrc_inlet_release(link);
    weft_async_unlock(env_of(trunk));
    free_if_unused(trunk);
    weft_xrc_inlets_sweep(iface);
}
