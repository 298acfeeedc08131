/* Looks into an RC interface, whose structs C++ cannot read. */
#include "rc_iface.h"

#include <unistd.h>

#include "rc/private.h"

size_t count_links(weft_tl_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->iface);
    size_t count;

    weft_async_lock(weft_rc_env(iface));
    count = iface->by_request.count;
    weft_async_unlock(weft_rc_env(iface));
    return count;
}

static size_t count_silence(weft_rc_iface_t *iface)
{
    size_t ticks = 0;

    weft_list_each (node, &iface->peers)
        ticks += weft_container_of(node, weft_rc_peer_t, node)->silent_ticks;
    return ticks;
}

/* Under the lock no answer is taken, so each ping adds a tick of silence. */
size_t beat_once(weft_tl_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->iface);
    size_t before, after;

    weft_async_lock(weft_rc_env(iface));
    before = count_silence(iface);
    iface->tick.expired(&iface->tick);
    after = count_silence(iface);
    weft_async_unlock(weft_rc_env(iface));
    return after - before;
}

bool all_have_answered(weft_tl_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->iface);
    size_t silence;

    weft_async_lock(weft_rc_env(iface));
    silence = count_silence(iface);
    weft_async_unlock(weft_rc_env(iface));
    return !silence;
}

size_t beat_round(weft_tl_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->iface);
    size_t pings = 0, left;

    do {
        pings += beat_once(link);
        for (int i = 0; i < 30000 && !all_have_answered(link); i++)
            usleep(1000);
        weft_async_lock(weft_rc_env(iface));
        left = iface->batches_left;
        weft_async_unlock(weft_rc_env(iface));
    } while (left);
    return pings;
}

uint64_t last_heard(weft_tl_link_t *link)
{
    weft_env_t *env = weft_rc_env(weft_rc_iface(link->iface));
    uint64_t time;

    weft_async_lock(env);
    time = weft_rc_link(link)->peer->heard_at;
    weft_async_unlock(env);
    return time;
}
