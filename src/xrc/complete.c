/* Takes the completion of an entry, and passes its room on to a link that waits. */
#include "xrc/xrc.h"

static bool wake_next(weft_xrc_send_qp_t *send_qp)
{
    weft_list_t *node =
        weft_list_pop(weft_list_empty(&send_qp->starved) ? &send_qp->served : &send_qp->starved);
    weft_xrc_link_t *link;

    if (!node)
        return false;
    link = weft_container_of(node, weft_xrc_link_t, room_node);
    link->served = false;
    if (link->replaying)
        weft_xrc_replay(link);
    else
        weft_rc_wake_later(&link->rc);
    return true;
}

/* One link for each completion. That one may have no use for the room, so the last wakes all. */
static void wake(weft_xrc_send_qp_t *send_qp)
{
    while (wake_next(send_qp) && weft_list_empty(&send_qp->posted))
        continue;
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
    weft_xrc_entry_take_back(entry);
    weft_xrc_entry_free(entry);
    if (link->halted && !link->posted)
        weft_xrc_halt(link);
    if (!link->send_qp->aborting)
        wake(link->send_qp);
    else if (weft_list_empty(&link->send_qp->posted))
        weft_xrc_replace_qp(link->send_qp); /* nothing was left to flush */
    weft_rc_completed(&link->rc, end);      /* last, as its callbacks may post and close */
}
