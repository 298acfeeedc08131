/* What the end of a queue pair takes on the kernel's Soft-RoCE driver, beyond what a card needs. */
#include <errno.h>

#include "rc/private.h"

/* Linux 6.1 sends no LAST_WQE_REACHED. It lets go of a queue pair in a kernel task that the move to
 * the error state has woken, and this is time for that task to get a CPU. */
enum { DRAIN_TIME = 20 * 1000 * 1000 };

/* A send has 7 tries, and the wait for each is rounded up to as much as twice the setting. */
enum { ACK_TIMEOUTS = 15 };

uint64_t weft_rc_drain_time(const weft_rc_iface_t *iface)
{
    uint64_t time = weft_setting_number(weft_rc_env(iface), "WEFT_CLOSE_TIMEOUT");

    return weft_ib_is_soft_roce(iface->port.card) && time > DRAIN_TIME ? DRAIN_TIME : time;
}

/*
 * Linux 6.12 never completes the receive of a queue pair that is stopped inside a segment. Nothing
 * tells that buffer from one which a live queue pair is still filling, so it cannot be posted
 * again. Once all are gone, peers would wait for ever. So a teardown that finds all of them taken
 * starts a wait, longer than a live peer's retries, and the interface fails if none has come back
 * by then.
 */

static bool all_are_taken(const weft_rc_iface_t *iface)
{
    for (size_t i = 0; i < iface->rx_count - 1; i++)
        if (!memcmp(iface->rx_buffers + i * WEFT_RC_SEGMENT, &iface->loss.mark, sizeof(uint64_t)))
            return false;
    return true;
}

static void judge(weft_task_t *task)
{
    weft_rc_iface_t *iface = weft_container_of(task, weft_rc_iface_t, loss.task);

    weft_rc_drain(iface);
    if (iface->loss.suspected)
        weft_rc_break_iface(iface, -ENOBUFS,
                            "Soft-RoCE has kept all receive buffers, one for each connection that "
                            "ended inside a message: make a new worker, or raise "
                            "WEFT_RC_RX_BUFFERS");
}

static void wait_has_ended(weft_timer_t *timer)
{
    weft_task_post(&weft_container_of(timer, weft_rc_loss_t, timer)->task);
}

void weft_rc_loss_init(weft_rc_iface_t *iface)
{
    weft_timer_init(&iface->loss.timer, wait_has_ended);
    weft_task_init(&iface->loss.task, iface->tl.worker->queue, judge);
    if (weft_ib_is_soft_roce(iface->port.card))
        iface->loss.mark = weft_now() * UINT64_C(0x9e3779b97f4a7c15) | 1;
}

void weft_rc_loss_stop(weft_rc_iface_t *iface)
{
    weft_async_lock(weft_rc_env(iface));
    weft_timer_stop(weft_rc_env(iface), &iface->loss.timer);
    weft_async_unlock(weft_rc_env(iface));
    weft_task_cancel(&iface->loss.task);
}

void weft_rc_loss_check(weft_rc_iface_t *iface)
{
    weft_env_t *env = weft_rc_env(iface);

    if (!iface->loss.mark || iface->loss.suspected || !all_are_taken(iface))
        return;
    weft_rc_loss_stop(iface);
    iface->loss.suspected = true;
    weft_async_lock(env);
    weft_timer_start(env, &iface->loss.timer,
                     ACK_TIMEOUTS * weft_setting_number(env, "WEFT_RC_ACK_TIMEOUT"));
    weft_async_unlock(env);
}
