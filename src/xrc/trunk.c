/* A trunk's life: links come to it and leave it, and its queue pair is replaced when it stops. */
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
    trunk->packets = 0;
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
    trunk->ask_at = trunk->watch_at = 0;
}

static void show_qp(weft_xrc_link_t *link)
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

    free_qp(trunk);
    weft_xrc_recall(trunk);
    weft_list_each (node, &trunk->links) {
        weft_xrc_rejoin(weft_xrc_link_at(node));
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

/* ---- News ---- */

/* When the entries of closed links are to be taken back, or 0. With nobody to disturb, at once. */
static uint64_t eviction_time(const weft_xrc_trunk_t *trunk)
{
    if (trunk->evicting || weft_list_empty(&trunk->leaving))
        return 0;
    return trunk->joined
               ? weft_container_of(trunk->leaving.next, weft_xrc_link_t, leave_node)->evict_at
               : 1;
}

static uint64_t sooner(uint64_t a, uint64_t b)
{
    return !a || (b && b < a) ? b : a;
}

void weft_xrc_schedule(weft_xrc_trunk_t *trunk)
{
    uint64_t next = sooner(eviction_time(trunk), sooner(trunk->ask_at, trunk->watch_at));
    uint64_t now = weft_now();

    if (next)
        weft_timer_start(env_of(trunk), &trunk->timer, next > now ? next - now : 0);
    else
        weft_timer_stop(env_of(trunk), &trunk->timer);
}

static void review(weft_xrc_trunk_t *trunk)
{
    uint64_t now = weft_now(), evict_at;

    weft_xrc_take_answers(trunk);
    evict_at = eviction_time(trunk);
    if ((evict_at && evict_at <= now) || (weft_xrc_is_stalled(trunk, now) && !trunk->evicting)) {
        weft_xrc_evict(trunk);
        return;
    }
    weft_xrc_ask(trunk, now);
    weft_xrc_schedule(trunk);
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
    weft_list_init(&trunk->unasked);
    weft_list_init(&trunk->asked);
    weft_list_init(&trunk->answered);
    weft_list_init(&trunk->leaving);
    weft_list_init(&trunk->posted);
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
    weft_list_init(&link->join_node);
    weft_list_init(&link->room_node);
    weft_list_init(&link->leave_node);
    weft_list_init(&link->answer_node);
    weft_list_append(&trunk->links, &link->trunk_node);
    weft_async_lock(env_of(trunk));
    link->trunk = trunk;
    trunk->iface->link_count++;
    weft_async_unlock(env_of(trunk));
    show_qp(link);
    return 0;
}

/* The JOIN of the side that accepts goes before its reply, so it can answer the first message. */
int weft_xrc_connect(weft_rc_link_t *rc)
{
    rc->connected = true;
    weft_xrc_rejoin(weft_xrc_link(rc));
    review(weft_xrc_link(rc)->trunk);
    return 0;
}

/* Its entries get half of the time to finish, which leaves the other half to take them back. */
void weft_xrc_drain(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);

    link->evict_at =
        weft_now() + weft_setting_number(env_of(link->trunk), "WEFT_CLOSE_TIMEOUT") / 2;
    weft_list_append(&link->trunk->leaving, &link->leave_node);
    weft_xrc_halt(link);
    weft_xrc_review_later(link->trunk);
}

void weft_xrc_destroy(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_trunk_t *trunk = link->trunk;

    weft_xrc_halt(link);
    if (link->posted) /* their buffers are about to be the caller's again */
        weft_xrc_evict_now(trunk);
    weft_list_remove(&link->trunk_node);
    weft_async_lock(env_of(trunk));
    link->trunk = NULL;
    trunk->iface->link_count--;
    weft_list_remove(&link->answer_node);
    weft_xrc_inlet_release(link);
    weft_async_unlock(env_of(trunk));
    free_if_unused(trunk);
}
