/* The sender's side of joining: it asks each peer to hold the receive QP, until it
 * answers. */
#include <errno.h>

#include "xrc/xrc.h"

enum { MAX_MISSES = 8 };

static int start_qp(weft_xrc_send_qp_t *send_qp, uint32_t recv_qp)
{
    int status = weft_rc_qp_aim(&send_qp->iface->verbs.rc, send_qp->qp, &send_qp->address,
                                &(weft_rc_end_t){.qp_num = recv_qp});

    if (!status)
        status = weft_rc_qp_start(&send_qp->iface->verbs.rc, send_qp->qp, &send_qp->address,
                                  send_qp->end.psn);
    send_qp->end.recv_qp_num = recv_qp;
    return status;
}

static void take_answer(weft_xrc_link_t *link, const weft_rc_end_t *answer)
{
    weft_xrc_send_qp_t *send_qp = link->send_qp;
    int status;

    if (weft_list_empty(&link->join_node) || !answer->recv_qp_num ||
        answer->serial != send_qp->end.serial || send_qp->aborting)
        return;
    if (answer->recv_qp_num == WEFT_XRC_GONE && ++link->misses < MAX_MISSES) {
        weft_xrc_abort(send_qp);
    } else if (answer->recv_qp_num >= WEFT_XRC_GONE) {
        weft_xrc_fail(link, -ECONNRESET, "the peer refuses the connection (see its log)");
    } else if (!send_qp->end.recv_qp_num && (status = start_qp(send_qp, answer->recv_qp_num))) {
        weft_xrc_fail(link, status, weft_last_error());
        weft_xrc_replace_qp(send_qp);
    } else if (answer->recv_qp_num != send_qp->end.recv_qp_num) {
        weft_xrc_rejoin(link); /* another peer's receive QP came first */
    } else if (!weft_xrc_settle(link, answer->psn)) {
        weft_xrc_fail(link, -EIO,
                      "a queue pair that it shared had to be stopped with a reply on its way");
    } else {
        weft_list_remove(&link->join_node);
        link->joined = true;
        send_qp->joined++;
        link->misses = 0;
        weft_xrc_replay(link);
    }
}

void weft_xrc_take_answers(weft_xrc_send_qp_t *send_qp)
{
    for (;;) {
        weft_xrc_link_t *link = NULL;
        weft_rc_end_t answer;

        weft_async_lock(weft_xrc_env(send_qp->iface));
        if (!weft_list_empty(&send_qp->answered)) {
            link =
                weft_container_of(weft_list_pop(&send_qp->answered), weft_xrc_link_t, answer_node);
            answer = link->answer;
        }
        weft_async_unlock(weft_xrc_env(send_qp->iface));
        if (!link)
            return;
        take_answer(link, &answer);
    }
}

static void ask_next(weft_xrc_send_qp_t *send_qp)
{
    weft_xrc_link_t *link =
        weft_container_of(weft_list_pop(&send_qp->unasked), weft_xrc_link_t, join_node);
    weft_rc_end_t end = send_qp->end;

    end.stopped = link->doubt.serial;
    weft_async_lock(weft_xrc_env(send_qp->iface));
    weft_rc_tell(&link->rc, WEFT_RC_JOIN, &end);
    weft_async_unlock(weft_xrc_env(send_qp->iface));
    weft_list_append(&send_qp->asked, &link->join_node);
}

/* One peer is asked to make the receive QP. Only if it is slow are the others asked as well. */
void weft_xrc_ask(weft_xrc_send_qp_t *send_qp, uint64_t now)
{
    bool again = send_qp->ask_at && now >= send_qp->ask_at;

    if (again) {
        while (!weft_list_empty(&send_qp->asked))
            weft_list_append(&send_qp->unasked, weft_list_pop(&send_qp->asked));
        send_qp->ask_interval = weft_rc_next_retry(send_qp->ask_interval);
    }
    while (!weft_list_empty(&send_qp->unasked) &&
           (again || send_qp->end.recv_qp_num || weft_list_empty(&send_qp->asked))) {
        ask_next(send_qp);
        if (!again)
            send_qp->ask_interval = WEFT_RC_FIRST_RETRY;
        send_qp->ask_at = now + send_qp->ask_interval;
    }
    if (weft_list_empty(&send_qp->asked))
        send_qp->ask_at = 0;
}

void weft_xrc_joined(weft_rc_link_t *rc, const weft_rc_end_t *end)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);

    if (!link->send_qp)
        return;
    link->answer = *end;
    if (weft_list_empty(&link->answer_node))
        weft_list_append(&link->send_qp->answered, &link->answer_node);
    weft_xrc_review_later(link->send_qp);
}
