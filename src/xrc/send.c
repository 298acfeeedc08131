/*
 * A link's entries on its trunk. Each is kept until it completes, and each asks for a completion:
 * so an idle link holds none of the trunk's room, and a failure shows just which entries are left.
 */
#include <errno.h>

#include "xrc/xrc.h"

/* ---- Room ---- */

bool weft_xrc_has_room(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_trunk_t *trunk = link->trunk;

    if (!link->joined || link->halted)
        return false; /* joining wakes it */
    if (!trunk->room && weft_list_empty(&link->room_node))
        weft_list_append(link->served ? &trunk->served : &trunk->starved, &link->room_node);
    return trunk->room;
}

static void wake(weft_list_t *links)
{
    while (!weft_list_empty(links)) {
        weft_xrc_link_t *link = weft_container_of(weft_list_pop(links), weft_xrc_link_t, room_node);

        link->served = false;
        weft_rc_wake_later(&link->rc);
    }
}

/* A link that has taken all the room goes behind those that got none. */
static void release(weft_xrc_entry_t *entry)
{
    weft_xrc_trunk_t *trunk = entry->link->trunk;

    weft_list_remove(&entry->node);
    weft_list_append(trunk->iface->free_entries.next, &entry->node); /* in front, for the cache */
    trunk->room++;
    wake(&trunk->starved);
    wake(&trunk->served);
}

void weft_xrc_halt(weft_xrc_link_t *link)
{
    link->halted = true;
    weft_list_remove(&link->room_node);
    weft_list_each (node, &link->entries)
        if (!weft_container_of(node, weft_xrc_entry_t, node)->id)
            release(weft_container_of(node, weft_xrc_entry_t, node));
    if (link->evict_at && !link->posted) {
        link->rc.last_wqe = true;
        weft_task_post(&link->rc.task);
    }
}

/* ---- Posting ---- */

static bool post_entry(weft_xrc_entry_t *entry)
{
    weft_xrc_link_t *link = entry->link;
    weft_xrc_iface_t *iface = link->trunk->iface;
    struct ibv_send_wr wr, *bad;
    struct ibv_sge piece;
    int status;

    weft_verbs_describe(&entry->work, &wr, &piece, entry->data);
    /* No id comes twice, so the completions of an earlier queue pair match nothing. */
    wr.wr_id = ++iface->posts * WEFT_RC_CQ_ROOM + (uint64_t)(entry - iface->entries);
    wr.qp_type.xrc.remote_srqn = link->rc.peer->address.xrc_srq;
    status = ibv_post_send(link->trunk->qp, &wr, &bad);
    if (status) {
        errno = status;
        status = weft_ib_fail(iface->verbs.rc.port.card, "post a send");
        weft_rc_break(&link->rc, status, weft_last_error());
        link->rc.usable = false;
        weft_xrc_halt(link);
        return false;
    }
    entry->id = wr.wr_id;
    link->posted++;
    link->trunk->posted++;
    return true;
}

uint32_t weft_xrc_post(weft_rc_link_t *rc, const weft_rc_work_t *work)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_iface_t *iface = link->trunk->iface;
    weft_xrc_entry_t *entry =
        weft_list_empty(&iface->free_entries)
            ? &iface->entries[iface->entries_touched++]
            : weft_container_of(weft_list_pop(&iface->free_entries), weft_xrc_entry_t, node);

    entry->link = link;
    entry->end = rc->head + 1;
    entry->work = *work;
    entry->work.signal = true;
    if (work->atomic) {
        entry->atomic = *work->atomic;
        entry->work.atomic = &entry->atomic;
    }
    if (work->iov) {
        weft_gather(entry->data, work->iov, work->count);
        entry->piece = (struct iovec){entry->data, work->length};
        entry->work.iov = &entry->piece;
        entry->work.count = 1;
    }
    weft_list_append(&link->entries, &entry->node);
    link->trunk->room--;
    link->served = true;
    post_entry(entry);
    return 1;
}

void weft_xrc_recall(weft_xrc_link_t *link)
{
    weft_list_each (node, &link->entries)
        weft_container_of(node, weft_xrc_entry_t, node)->id = 0;
    link->trunk->posted -= link->posted;
    link->posted = 0;
    if (link->halted)
        weft_xrc_halt(link);
}

void weft_xrc_replay(weft_xrc_link_t *link)
{
    weft_list_each (node, &link->entries)
        if (!post_entry(weft_container_of(node, weft_xrc_entry_t, node)))
            return;
}

/* ---- Completing ---- */

static uint32_t packets(const weft_xrc_entry_t *entry)
{
    const weft_xrc_trunk_t *trunk = entry->link->trunk;
    uint8_t own = trunk->iface->verbs.rc.address.place.mtu, peer = trunk->address.place.mtu;

    return entry->work.length ? ((entry->work.length - 1) >> (7 + (own < peer ? own : peer))) + 1
                              : 1;
}

void weft_xrc_complete(weft_xrc_iface_t *iface, const struct ibv_wc *wc)
{
    weft_xrc_entry_t *entry = &iface->entries[wc->wr_id % WEFT_RC_CQ_ROOM];
    weft_xrc_link_t *link = entry->link;
    uint32_t end = entry->end;

    if (entry->id != wc->wr_id)
        return;
    if (wc->status != IBV_WC_SUCCESS) {
        weft_xrc_recover(link, end, wc->status);
        return;
    }
    link->trunk->done_psn += packets(entry);
    entry->id = 0;
    release(entry);
    link->posted--;
    link->trunk->posted--;
    if (link->halted)
        weft_xrc_halt(link);
    if (link->trunk->evicting && !link->trunk->posted)
        weft_xrc_recover(link, end, IBV_WC_WR_FLUSH_ERR); /* nothing was left to flush */
    weft_rc_completed(&link->rc, end); /* last, as its callbacks may post and close */
}
