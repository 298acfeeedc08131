/* What the end of a queue pair takes on the kernel's Soft-RoCE driver, beyond what a card needs. */
#include <errno.h>

#include "rc/private.h"

/* Linux 6.1 sends no LAST_WQE_REACHED. It lets go of a queue pair in a kernel task that the move to
 * the error state has woken, and this is time for that task to get a CPU. */
enum { DRAIN_TIME = 20 * 1000 * 1000 };

uint64_t weft_rc_drain_time(const weft_rc_iface_t *iface)
{
    uint64_t time = weft_setting_number(weft_rc_env(iface), "WEFT_CLOSE_TIMEOUT");

    return weft_ib_is_soft_roce(iface->port.card) && time > DRAIN_TIME ? DRAIN_TIME : time;
}

static bool has_unused_buffer(const weft_rc_iface_t *iface)
{
    for (size_t i = 0; i < iface->rx_count - 1; i++)
        if (!memcmp(iface->rx_buffers + i * WEFT_RC_SEGMENT, &iface->mark, sizeof(iface->mark)))
            return true;
    return false;
}

/*
 * Linux 6.12 never completes the receive of a queue pair that is stopped inside a segment. Nothing
 * tells that buffer from one which a live queue pair is still filling, so it cannot be posted
 * again. Once all are gone, peers would wait for ever.
 */
void weft_rc_check_buffers(weft_rc_iface_t *iface)
{
    if (!iface->mark || ++iface->teardowns < iface->rx_count - 1 || has_unused_buffer(iface) ||
        iface->layer->progress(&iface->tl) || has_unused_buffer(iface))
        return;
    weft_rc_break_iface(iface, -ENOBUFS,
                        "Soft-RoCE has kept all receive buffers, one for each connection that "
                        "ended inside a message: make a new worker, or raise WEFT_RC_RX_BUFFERS");
}
