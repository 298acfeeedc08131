/*
 * A link's entries on its send QP. Each is kept until it completes, and each asks for a completion:
 * so an idle link holds none of the send QP's room, and a failure shows just which entries are
 * left.
 */
#include <errno.h>

#include "xrc/xrc.h"

/* ---- Room ---- */

/* A link that has taken all the room goes behind those that got none. */
static bool send_qp_has_room(weft_xrc_link_t *link)
{
    weft_xrc_send_qp_t *send_qp = link->send_qp;

    if (!send_qp->room && weft_list_empty(&link->room_node)) {
        weft_list_append(link->served ? &send_qp->served : &send_qp->starved, &link->room_node);
        weft_xrc_watch(send_qp);
    }
    return send_qp->room;
}

bool weft_xrc_has_room(weft_rc_link_t *rc)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);

    /* Otherwise the end of its replay wakes it. */
    return link->joined && !link->replaying && send_qp_has_room(link);
}

/* ---- Posting ---- */

static uint32_t packets(const weft_xrc_entry_t *entry)
{
    const weft_xrc_send_qp_t *send_qp = entry->link->send_qp;
    uint8_t own = send_qp->iface->verbs.rc.address.place.mtu, peer = send_qp->address.place.mtu;

    return entry->work.length ? ((entry->work.length - 1) >> (7 + (own < peer ? own : peer))) + 1
                              : 1;
}

static bool post_entry(weft_xrc_entry_t *entry)
{
    weft_xrc_link_t *link = entry->link;
    weft_xrc_send_qp_t *send_qp = link->send_qp;
    weft_xrc_iface_t *iface = send_qp->iface;
    struct ibv_send_wr wr, *bad;
    struct ibv_sge piece;
    int status;

    weft_verbs_describe(&entry->work, &wr, &piece, entry->data);
    /* No id comes twice, so the completions of an earlier queue pair match nothing. */
    wr.wr_id = ++iface->posts * WEFT_RC_CQ_ROOM + (uint64_t)(entry - iface->entries);
    wr.qp_type.xrc.remote_srqn = link->rc.peer->address.xrc_srq;
    status = ibv_post_send(send_qp->qp, &wr, &bad);
    if (status) {
        errno = status;
        status = weft_ib_fail(iface->verbs.rc.port.card, "post a send");
        weft_xrc_fail(link, status, weft_last_error());
        return false;
    }
    entry->id = wr.wr_id;
    entry->start = send_qp->packets;
    send_qp->packets += packets(entry);
    weft_list_append(&send_qp->posted, &entry->posted_node);
    send_qp->room--;
    link->posted++;
    link->served = true;
    weft_xrc_watch(send_qp);
    return true;
}

uint32_t weft_xrc_post(weft_rc_link_t *rc, const weft_rc_work_t *work)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_iface_t *iface = link->send_qp->iface;
    weft_xrc_entry_t *entry =
        weft_list_empty(&iface->free_entries)
            ? &iface->entries[iface->entries_touched++]
            : weft_container_of(weft_list_pop(&iface->free_entries), weft_xrc_entry_t, node);

    entry->link = link;
    entry->end = rc->head + 1;
    entry->reach = 0;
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
    post_entry(entry);
    return 1;
}

void weft_xrc_replay(weft_xrc_link_t *link)
{
    link->replaying = true;
    weft_list_each (node, &link->entries) {
        weft_xrc_entry_t *entry = weft_container_of(node, weft_xrc_entry_t, node);

        if (!entry->id && (!send_qp_has_room(link) || !post_entry(entry)))
            return;
    }
    link->replaying = false;
    weft_rc_wake_later(&link->rc);
}
