/* The sender's side of joining: it asks each peer to hold the trunk's inlet, until it answers. */
#include <errno.h>

#include "xrc/xrc.h"

enum { MAX_MISSES = 8 };

static int start_qp(weft_xrc_trunk_t *trunk, uint32_t inlet)
{
    int status = weft_rc_qp_aim(&trunk->iface->verbs.rc, trunk->qp, &trunk->address,
                                &(weft_rc_end_t){.qp_num = inlet});

    if (!status)
        status =
            weft_rc_qp_start(&trunk->iface->verbs.rc, trunk->qp, &trunk->address, trunk->end.psn);
    trunk->end.tag = inlet;
    return status;
}

static void take_answer(weft_xrc_link_t *link, const weft_rc_end_t *answer)
{
    weft_xrc_trunk_t *trunk = link->trunk;
    int status;

    if (weft_list_empty(&link->join_node) || !answer->tag || answer->serial != trunk->end.serial ||
        trunk->evicting)
        return;
    if (answer->tag == WEFT_XRC_GONE && ++link->misses < MAX_MISSES) {
        weft_xrc_evict(trunk);
    } else if (answer->tag >= WEFT_XRC_GONE) {
        weft_xrc_fail(link, -ECONNRESET, "the peer refuses the connection (see its log)");
    } else if (!trunk->end.tag && (status = start_qp(trunk, answer->tag))) {
        weft_xrc_fail(link, status, weft_last_error());
        weft_xrc_replace_qp(trunk);
    } else if (answer->tag != trunk->end.tag) {
        weft_xrc_rejoin(link); /* another peer's inlet came first */
    } else if (!weft_xrc_settle(link, answer->psn)) {
        weft_xrc_fail(link, -EIO,
                      "a queue pair that it shared had to be stopped with a reply on its way");
    } else {
        weft_list_remove(&link->join_node);
        link->joined = true;
        trunk->joined++;
        link->misses = 0;
        weft_xrc_replay(link);
    }
}

void weft_xrc_take_answers(weft_xrc_trunk_t *trunk)
{
    for (;;) {
        weft_xrc_link_t *link = NULL;
        weft_rc_end_t answer;

        weft_async_lock(weft_xrc_env(trunk->iface));
        if (!weft_list_empty(&trunk->answered)) {
            link = weft_container_of(weft_list_pop(&trunk->answered), weft_xrc_link_t, answer_node);
            answer = link->answer;
        }
        weft_async_unlock(weft_xrc_env(trunk->iface));
        if (!link)
            return;
        take_answer(link, &answer);
    }
}

static void ask_next(weft_xrc_trunk_t *trunk)
{
    weft_xrc_link_t *link =
        weft_container_of(weft_list_pop(&trunk->unasked), weft_xrc_link_t, join_node);
    weft_rc_end_t end = trunk->end;

    end.stopped = link->doubt.serial;
    weft_async_lock(weft_xrc_env(trunk->iface));
    weft_rc_tell(&link->rc, WEFT_RC_JOIN, &end);
    weft_async_unlock(weft_xrc_env(trunk->iface));
    weft_list_append(&trunk->asked, &link->join_node);
}

/* One peer is asked to make the inlet. Only if it is slow are the others asked as well. */
void weft_xrc_ask(weft_xrc_trunk_t *trunk, uint64_t now)
{
    bool again = trunk->ask_at && now >= trunk->ask_at;

    if (again) {
        while (!weft_list_empty(&trunk->asked))
            weft_list_append(&trunk->unasked, weft_list_pop(&trunk->asked));
        trunk->ask_interval = weft_rc_next_retry(trunk->ask_interval);
    }
    while (!weft_list_empty(&trunk->unasked) &&
           (again || trunk->end.tag || weft_list_empty(&trunk->asked))) {
        ask_next(trunk);
        if (!again)
            trunk->ask_interval = WEFT_RC_FIRST_RETRY;
        trunk->ask_at = now + trunk->ask_interval;
    }
    if (weft_list_empty(&trunk->asked))
        trunk->ask_at = 0;
}

void weft_xrc_joined(weft_rc_link_t *rc, const weft_rc_end_t *end)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);

    if (!link->trunk)
        return;
    link->answer = *end;
    if (weft_list_empty(&link->answer_node))
        weft_list_append(&link->trunk->answered, &link->answer_node);
    weft_xrc_review_later(link->trunk);
}
