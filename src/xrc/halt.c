/* Takes a link off its send QP: until it joins that one's replacement, or for good. */
#include "xrc/xrc.h"

void weft_xrc_rejoin(weft_xrc_link_t *link)
{
    link->send_qp->joined -= link->joined;
    link->joined = false;
    weft_list_remove(&link->room_node);
    weft_list_remove(&link->join_node);
    if (link->rc.connected && !link->halted)
        weft_list_append(&link->send_qp->unasked, &link->join_node);
}

void weft_xrc_halt(weft_xrc_link_t *link)
{
    link->halted = true;
    weft_xrc_rejoin(link);
    weft_list_each (node, &link->entries)
        if (!weft_container_of(node, weft_xrc_entry_t, node)->id)
            weft_xrc_entry_free(weft_container_of(node, weft_xrc_entry_t, node));
    if (link->abort_at && !link->posted) {
        weft_list_remove(&link->leave_node);
        link->rc.last_wqe = true;
        weft_task_post(&link->rc.task);
    }
}

void weft_xrc_fail(weft_xrc_link_t *link, int status, const char *why)
{
    weft_rc_break(&link->rc, status, why);
    link->rc.usable = false;
    weft_xrc_halt(link);
}

void weft_xrc_recall(weft_xrc_send_qp_t *send_qp)
{
    while (!weft_list_empty(&send_qp->posted)) {
        weft_xrc_entry_t *entry = weft_xrc_entry_at(send_qp->posted.next);

        weft_xrc_entry_take_back(entry);
        if (entry->link->halted && !entry->link->posted)
            weft_xrc_halt(entry->link);
    }
}
