/* Links come to a trunk and leave it, and the worker acts on the trunk's news. */
#include <errno.h>
#include <stdlib.h>

#include "xrc/xrc.h"

/* ---- News ---- */

static void review(weft_xrc_trunk_t *trunk)
{
    uint64_t now = weft_now(), evict_at;

    weft_xrc_take_answers(trunk);
    evict_at = weft_xrc_eviction_time(trunk);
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
    trunk->room = WEFT_XRC_LINKS_AT_FULL_DEPTH * iface->verbs.rc.tx_depth;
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
    weft_async_lock(weft_xrc_env(trunk->iface));
    weft_timer_stop(weft_xrc_env(trunk->iface), &trunk->timer);
    weft_list_remove(&trunk->news_node);
    weft_async_unlock(weft_xrc_env(trunk->iface));
    weft_xrc_free_qp(trunk);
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
    status = trunk->qp ? 0 : weft_xrc_make_qp(trunk);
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
    weft_async_lock(weft_xrc_env(trunk->iface));
    link->trunk = trunk;
    trunk->iface->link_count++;
    weft_async_unlock(weft_xrc_env(trunk->iface));
    weft_xrc_show_qp(link);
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
        weft_now() +
        weft_setting_number(weft_xrc_env(link->trunk->iface), "WEFT_CLOSE_TIMEOUT") / 2;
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
    weft_async_lock(weft_xrc_env(trunk->iface));
    link->trunk = NULL;
    trunk->iface->link_count--;
    weft_list_remove(&link->answer_node);
    weft_xrc_inlet_release(link);
    weft_async_unlock(weft_xrc_env(trunk->iface));
    free_if_unused(trunk);
}
