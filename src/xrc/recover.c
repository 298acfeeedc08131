/*
 * Decides what becomes of a send QP's entries when its queue pair stops.
 *
 * When the card refuses an entry, all before it have completed and none after it has taken effect.
 * So only that entry's link fails. The others join a new queue pair, and post the rest again.
 *
 * A queue pair that was stopped on purpose gives no such promise: requests may have been on their
 * way. Its entries are then in doubt, until the old receive QP's PSN tells which of them it took.
 */
#include "xrc/xrc.h"

/* Nobody knows what became of the entries that the card has, so their links cannot go on. */
static void give_up_posted(weft_xrc_send_qp_t *send_qp, enum ibv_wc_status status)
{
    weft_list_each (node, &send_qp->posted) {
        weft_xrc_link_t *link = weft_xrc_entry_at(node)->link;

        weft_rc_completed_badly(&link->rc, false, 0, status);
        weft_xrc_halt(link);
    }
}

static void doubt_posted(weft_xrc_send_qp_t *send_qp)
{
    weft_list_each (node, &send_qp->posted) {
        weft_xrc_entry_t *entry = weft_xrc_entry_at(node);
        uint64_t done = weft_xrc_entry_at(send_qp->posted.next)->start;

        entry->reach = (node->next == &send_qp->posted ? send_qp->packets
                                                       : weft_xrc_entry_at(node->next)->start) -
                       done;
        entry->link->doubt = (weft_xrc_doubt_t){
            send_qp->end.serial, (uint32_t)(send_qp->end.psn + done), send_qp->packets - done};
    }
}

static bool awaits_reply(const weft_xrc_entry_t *entry)
{
    const weft_rc_record_t *record = weft_rc_record_at(&entry->link->rc, entry->end);

    return record && record->completion;
}

/* An entry that is done stays as one that does nothing, so that all complete in their order. */
bool weft_xrc_settle(weft_xrc_link_t *link, uint32_t psn)
{
    uint32_t taken = (psn - link->doubt.psn) & WEFT_RC_MAX_NUMBER;
    bool reading = false;

    if (!link->doubt.serial)
        return true;
    if (psn >= WEFT_XRC_NO_PSN || taken > link->doubt.packets)
        return false;
    weft_list_each (node, &link->entries) {
        weft_xrc_entry_t *entry = weft_container_of(node, weft_xrc_entry_t, node);
        bool done = entry->reach && entry->reach <= taken;

        entry->reach = 0;
        if (!done)
            continue;
        /* A read can be done again, unless its caller would see what a fence kept behind it. */
        if (reading && entry->work.fence)
            return false;
        if (entry->work.opcode == WEFT_RC_READ)
            reading |= entry->work.local != link->send_qp->iface->verbs.rc.scratch;
        else if (entry->work.opcode == WEFT_RC_ATOMIC && awaits_reply(entry))
            return false;
        else
            entry->work = (weft_rc_work_t){.opcode = WEFT_RC_NOP, .signal = true};
    }
    link->doubt.serial = 0;
    return true;
}

static bool is_refusal(enum ibv_wc_status status)
{
    return status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR ||
           status == IBV_WC_REM_OP_ERR || status == IBV_WC_LOC_PROT_ERR ||
           status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR;
}

void weft_xrc_recover(weft_xrc_link_t *link, uint32_t end, enum ibv_wc_status status)
{
    weft_xrc_send_qp_t *send_qp = link->send_qp;

    weft_log(WEFT_LOG_INFO, "%s: QP 0x%x has stopped: %s", send_qp->iface->verbs.rc.port.card->name,
             send_qp->end.qp_num, ibv_wc_status_str(status));
    if (is_refusal(status)) {
        weft_rc_completed_badly(&link->rc, true, end, status);
        weft_xrc_halt(link);
    } else if (status == IBV_WC_WR_FLUSH_ERR && send_qp->aborting) {
        doubt_posted(send_qp);
    } else {
        give_up_posted(send_qp, status);
    }
    weft_xrc_replace_qp(send_qp);
}

void weft_xrc_abort_now(weft_xrc_send_qp_t *send_qp)
{
    doubt_posted(send_qp);
    weft_xrc_replace_qp(send_qp);
}

/* The completions that come first bring the replies which have arrived. */
void weft_xrc_abort(weft_xrc_send_qp_t *send_qp)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
    bool to_replay = false;

    weft_list_each (node, &send_qp->posted)
        to_replay |= !weft_xrc_entry_at(node)->link->halted;
    send_qp->aborting = to_replay && !ibv_modify_qp(send_qp->qp, &attr, IBV_QP_STATE);
    if (!send_qp->aborting)
        weft_xrc_abort_now(send_qp);
}
