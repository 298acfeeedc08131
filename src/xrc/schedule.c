/* Has the worker look at a trunk: soon, or at the first of the times that it waits for. */
#include "xrc/xrc.h"

void weft_xrc_review_later(weft_xrc_trunk_t *trunk)
{
    weft_async_lock(weft_xrc_env(trunk->iface));
    if (weft_list_empty(&trunk->news_node))
        weft_list_append(&trunk->iface->news, &trunk->news_node);
    __atomic_store_n(&trunk->iface->has_news, true, __ATOMIC_RELAXED);
    weft_task_post(&trunk->iface->task);
    weft_async_unlock(weft_xrc_env(trunk->iface));
}

/* When the entries of closed links are to be taken back, or 0. With nobody to disturb, at once. */
uint64_t weft_xrc_eviction_time(const weft_xrc_trunk_t *trunk)
{
    if (trunk->evicting || weft_list_empty(&trunk->leaving))
        return 0;
    return trunk->joined
               ? weft_container_of(trunk->leaving.next, weft_xrc_link_t, leave_node)->evict_at
               : 1;
}

static uint64_t sooner(uint64_t a, uint64_t b)
{
    return !a || (b && b < a) ? b : a;
}

void weft_xrc_schedule(weft_xrc_trunk_t *trunk)
{
    uint64_t next = sooner(weft_xrc_eviction_time(trunk), sooner(trunk->ask_at, trunk->watch_at));
    uint64_t now = weft_now();

    if (next)
        weft_timer_start(weft_xrc_env(trunk->iface), &trunk->timer, next > now ? next - now : 0);
    else
        weft_timer_stop(weft_xrc_env(trunk->iface), &trunk->timer);
}
