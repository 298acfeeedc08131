/* Links come to a send QP and leave it, and the worker acts on the send QP's news. */
#include <errno.h>
#include <stdlib.h>

#include "xrc/xrc.h"

/* ---- News ---- */

static void review(weft_xrc_send_qp_t *send_qp)
{
    uint64_t now = weft_now(), abort_at;

    weft_xrc_take_answers(send_qp);
    abort_at = weft_xrc_abort_time(send_qp);
    if ((abort_at && abort_at <= now) ||
        (weft_xrc_is_stalled(send_qp, now) && !send_qp->aborting)) {
        weft_xrc_abort(send_qp);
        return;
    }
    weft_xrc_ask(send_qp, now);
    weft_xrc_schedule(send_qp);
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
        review(weft_container_of(node, weft_xrc_send_qp_t, news_node));
    }
}

/* ---- Links ---- */

static void expired(weft_timer_t *timer)
{
    weft_xrc_review_later(weft_container_of(timer, weft_xrc_send_qp_t, timer));
}

static bool leads_to(const weft_xrc_send_qp_t *send_qp, const weft_rc_address_t *peer)
{
    const weft_ib_place_t *place = &send_qp->address.place;

    return place->lid == peer->place.lid && place->mtu == peer->place.mtu &&
           memcmp(place->gid.raw, peer->place.gid.raw, sizeof(place->gid.raw)) == 0;
}

static weft_xrc_send_qp_t *send_qp_to(weft_xrc_iface_t *iface, const weft_rc_address_t *peer)
{
    weft_hash_node_t *node = NULL;
    weft_xrc_send_qp_t *send_qp;

    while ((node = weft_hash_find(&iface->send_qps, peer->xrc_domain, node)))
        if (leads_to(weft_container_of(node, weft_xrc_send_qp_t, by_domain), peer))
            return weft_container_of(node, weft_xrc_send_qp_t, by_domain);
    send_qp = calloc(1, sizeof(*send_qp));
    if (!send_qp)
        return NULL;
    send_qp->iface = iface;
    send_qp->address = *peer;
    send_qp->room = WEFT_XRC_LINKS_AT_FULL_DEPTH * iface->verbs.rc.tx_depth;
    weft_list_init(&send_qp->links);
    weft_list_init(&send_qp->unasked);
    weft_list_init(&send_qp->asked);
    weft_list_init(&send_qp->answered);
    weft_list_init(&send_qp->leaving);
    weft_list_init(&send_qp->posted);
    weft_list_init(&send_qp->starved);
    weft_list_init(&send_qp->served);
    weft_list_init(&send_qp->news_node);
    weft_timer_init(&send_qp->timer, expired);
    weft_hash_add(&iface->send_qps, &send_qp->by_domain, peer->xrc_domain);
    return send_qp;
}

static void free_if_unused(weft_xrc_send_qp_t *send_qp)
{
    if (!weft_list_empty(&send_qp->links))
        return;
    weft_async_lock(weft_xrc_env(send_qp->iface));
    weft_timer_stop(weft_xrc_env(send_qp->iface), &send_qp->timer);
    weft_list_remove(&send_qp->news_node);
    weft_async_unlock(weft_xrc_env(send_qp->iface));
    weft_xrc_free_qp(send_qp);
    weft_hash_remove(&send_qp->iface->send_qps, &send_qp->by_domain);
    free(send_qp);
}

int weft_xrc_create(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_send_qp_t *send_qp = send_qp_to(weft_xrc_iface(rc->peer->iface), &rc->peer->address);
    int status;

    if (!send_qp)
        return weft_fail(-ENOMEM, "out of memory for a connection");
    status = send_qp->qp ? 0 : weft_xrc_make_qp(send_qp);
    if (status) {
        free_if_unused(send_qp);
        return status;
    }
    weft_list_init(&link->entries);
    weft_list_init(&link->join_node);
    weft_list_init(&link->room_node);
    weft_list_init(&link->leave_node);
    weft_list_init(&link->answer_node);
    weft_list_append(&send_qp->links, &link->send_qp_node);
    weft_async_lock(weft_xrc_env(send_qp->iface));
    link->send_qp = send_qp;
    send_qp->iface->link_count++;
    weft_async_unlock(weft_xrc_env(send_qp->iface));
    weft_xrc_show_qp(link);
    return 0;
}

/* The JOIN of the side that accepts goes before its reply, so it can answer the first message. */
int weft_xrc_connect(weft_rc_link_t *rc)
{
    rc->connected = true;
    weft_xrc_rejoin(weft_xrc_link(rc));
    review(weft_xrc_link(rc)->send_qp);
    return 0;
}

/* Its entries get half of the time to finish, which leaves the other half to take them back. */
void weft_xrc_drain(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);

    link->abort_at =
        weft_now() +
        weft_setting_number(weft_xrc_env(link->send_qp->iface), "WEFT_CLOSE_TIMEOUT") / 2;
    weft_list_append(&link->send_qp->leaving, &link->leave_node);
    weft_xrc_halt(link);
    weft_xrc_review_later(link->send_qp);
}

void weft_xrc_destroy(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_send_qp_t *send_qp = link->send_qp;

    weft_xrc_halt(link);
    if (link->posted) /* their buffers are about to be the caller's again */
        weft_xrc_abort_now(send_qp);
    weft_list_remove(&link->send_qp_node);
    weft_async_lock(weft_xrc_env(send_qp->iface));
    link->send_qp = NULL;
    send_qp->iface->link_count--;
    weft_list_remove(&link->answer_node);
    weft_xrc_recv_qp_release(link);
    weft_async_unlock(weft_xrc_env(send_qp->iface));
    free_if_unused(send_qp);
}
