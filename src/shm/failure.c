/* Marks a link as broken, from any thread, for its worker to report. */
#include <unistd.h>

#include "shm/shm.h"

void weft_shm_handshake_withdraw(weft_shm_link_t *link)
{
    weft_list_remove(&link->handshake_node);
    if (link->segment_fd >= 0)
        close(link->segment_fd);
    link->segment_fd = -1;
}

void weft_shm_break(weft_shm_link_t *link, int status, const char *why)
{
    weft_async_lock(weft_shm_env(link));
    if (link->state != WEFT_SHM_BROKEN) {
        link->state = WEFT_SHM_BROKEN;
        __atomic_store_n(&link->gone, true, __ATOMIC_RELAXED);
        link->status = status;
        link->why = strdup(why);
        /* The descriptor stays open, as the worker may be using it. */
        weft_timer_stop(weft_shm_env(link), &link->reconnect);
        weft_watch_remove(weft_shm_env(link), &link->watch);
        weft_shm_handshake_withdraw(link);
        shutdown(link->fd, SHUT_RDWR);
        weft_task_post(&link->task);
    }
    weft_async_unlock(weft_shm_env(link));
}
