/* The sender's side of joining: it asks each peer to hold the trunk's inlet, until it answers. */
#include <errno.h>

#include "xrc/xrc.h"

enum { MAX_MISSES = 8 };

static bool is_joining(const weft_xrc_link_t *link)
{
    return link->rc.connected && !link->joined && !link->halted;
}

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

static void take_answer(weft_xrc_link_t *link)
{
    weft_xrc_trunk_t *trunk = link->trunk;
    weft_rc_end_t answer;
    int status;

    weft_async_lock(weft_xrc_env(trunk->iface));
    answer = link->answer;
    link->answer.tag = 0;
    weft_async_unlock(weft_xrc_env(trunk->iface));
    if (!answer.tag || answer.serial != trunk->end.serial || trunk->evicting)
        return;
    if (answer.tag == WEFT_XRC_GONE && ++link->misses < MAX_MISSES) {
        weft_xrc_evict(trunk);
    } else if (answer.tag >= WEFT_XRC_GONE) {
        weft_xrc_fail(link, -ECONNRESET, "the peer refuses the connection (see its log)");
    } else if (!trunk->end.tag && (status = start_qp(trunk, answer.tag))) {
        weft_xrc_fail(link, status, weft_last_error());
        weft_xrc_replace_qp(trunk);
    } else if (answer.tag != trunk->end.tag) {
        link->asked = false; /* another peer's inlet came first */
    } else if (link->evicted && answer.psn != link->evicted_psn) {
        weft_xrc_fail(link, -EIO,
                      "a queue pair that it shared had to be stopped with a request on its way");
    } else {
        link->joined = true;
        link->evicted = false;
        link->misses = 0;
        weft_xrc_replay(link);
        weft_rc_wake_later(&link->rc);
    }
}

void weft_xrc_take_answers(weft_xrc_trunk_t *trunk)
{
    weft_list_each (node, &trunk->links)
        if (is_joining(weft_xrc_link_at(node)))
            take_answer(weft_xrc_link_at(node));
}

/* One peer is asked to make the inlet. Only if it is slow are the others asked as well. */
void weft_xrc_ask(weft_xrc_trunk_t *trunk, uint64_t now)
{
    bool again = trunk->ask_at && now >= trunk->ask_at, waiting = false;

    weft_list_each (node, &trunk->links) {
        weft_xrc_link_t *link = weft_xrc_link_at(node);

        if (!is_joining(link))
            continue;
        waiting = true;
        if (!again && (link->asked || (!trunk->end.tag && trunk->ask_at)))
            continue;
        weft_async_lock(weft_xrc_env(trunk->iface));
        weft_rc_tell(&link->rc, WEFT_RC_JOIN, &trunk->end);
        weft_async_unlock(weft_xrc_env(trunk->iface));
        if (!link->asked)
            trunk->ask_interval = WEFT_RC_FIRST_RETRY;
        link->asked = true;
        trunk->ask_at = now + trunk->ask_interval;
    }
    if (again)
        trunk->ask_interval = weft_rc_next_retry(trunk->ask_interval);
    if (!waiting)
        trunk->ask_at = 0;
}

void weft_xrc_joined(weft_rc_link_t *rc, const weft_rc_end_t *end)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);

    if (!link->trunk)
        return;
    link->answer = *end;
    weft_xrc_review_later(link->trunk);
}
