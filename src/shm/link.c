/* A link's life, as its worker sees it: from the mapped segment to failure or close. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/keys.h"

static void hang_up(weft_shm_link_t *link)
{
    weft_env_t *env = weft_shm_env(link);

    weft_async_lock(env);
    weft_timer_stop(env, &link->reconnect);
    weft_watch_remove(env, &link->watch);
    weft_shm_handshake_withdraw(link);
    if (link->fd >= 0)
        close(link->fd);
    link->fd = -1;
    weft_async_unlock(env);
}

void weft_shm_link_free(weft_shm_link_t *link)
{
    weft_async_lock(weft_shm_env(link));
    hang_up(link);
    weft_list_remove(&link->node);
    weft_shm_iface(link->tl.iface)->link_count--;
    weft_async_unlock(weft_shm_env(link));
    weft_task_cancel(&link->task);
    weft_hash_remove(&weft_shm_iface(link->tl.iface)->by_bit, &link->by_bit);
    if (link->segment)
        munmap(link->segment, WEFT_SHM_HEAD + 2 * link->ring_size);
    if (link->peer_wakeup)
        munmap(link->peer_wakeup, sizeof(*link->peer_wakeup));
    if (link->table)
        munmap(link->table, link->table_size);
    free(link->why);
    free(link);
}

void weft_shm_refuse(weft_shm_link_t *link, int status)
{
    /* A link that the worker has never been told of is the event thread's to free. */
    bool known = link->active || link->state == WEFT_SHM_MAPPED;

    if (!weft_list_empty(&link->handshake_node))
        weft_set_error(
            "%s, while this user had too many descriptors on their way (raise ulimit -n)",
            weft_last_error());
    if (known) {
        weft_shm_break(link, status, weft_last_error());
        return;
    }
    if (status != -ECONNRESET)
        weft_log(WEFT_LOG_WARN, "shm: a connection is refused: %s", weft_last_error());
    weft_shm_link_free(link);
}

void weft_shm_close(weft_tl_link_t *tl, bool linger)
{
    weft_shm_link_t *link = weft_shm_link(tl);

    (void)linger; /* the peer reads all of the ring before it believes the socket */
    if (link->in)
        __atomic_store_n(&link->in->closed, 1, __ATOMIC_RELAXED);
    weft_shm_stop_reading(link);
    hang_up(link);
    link->closed = true;
    weft_task_post(&link->task);
}

/* The segment holds the active side's control and the passive side's, then their rings in that
 * order. */
static void attach(weft_shm_link_t *link)
{
    weft_shm_control_t *controls = (weft_shm_control_t *)(void *)link->segment;
    uint8_t *rings = link->segment + WEFT_SHM_HEAD;
    size_t out = !link->active, in = link->active, size = link->ring_size;
    weft_tl_worker_t *worker = link->tl.iface->worker;

    link->out = &controls[out];
    link->in = &controls[in];
    link->writer = weft_ring_writer(rings + out * size, size, &link->out->consumed);
    link->reader = weft_ring_reader(rings + in * size, size, &link->in->consumed);
    if (link->tl.max_segment > weft_ring_max_length(size))
        link->tl.max_segment = (uint32_t)weft_ring_max_length(size);
    weft_memory_place(worker->env, worker->cpu, rings + in * size, size);
}

/* Acts on what the event thread has learnt. */
static void run(weft_task_t *task)
{
    weft_shm_link_t *link = weft_container_of(task, weft_shm_link_t, task);
    const weft_tl_upcalls_t *up = link->tl.iface->worker->up;
    bool mapped, broken;

    if (link->closed) {
        if (link->sharing)
            weft_shm_share_abandon(link);
        up->closed(&link->tl);
        weft_shm_link_free(link);
        return;
    }
    weft_async_lock(weft_shm_env(link));
    mapped = link->segment && link->peer_wakeup;
    broken = link->state == WEFT_SHM_BROKEN;
    weft_async_unlock(weft_shm_env(link));

    if (!link->held && (broken || up->accepted(&link->tl))) {
        weft_shm_link_free(link);
        return;
    }
    link->held = true;
    if (mapped && !link->in) {
        attach(link);
        weft_shm_start_reading(link);
    }
    if (!broken || link->failed)
        return;
    weft_shm_drain(link);
    weft_shm_stop_reading(link);
    link->failed = true;
    if (!link->closed)
        up->failed(&link->tl, link->status, link->why ? link->why : "the link is broken");
}

weft_shm_link_t *weft_shm_link_new(weft_shm_iface_t *iface, int fd, bool active)
{
    weft_shm_link_t *link = calloc(1, sizeof(*link));

    if (!link)
        return NULL;
    link->tl = (weft_tl_link_t){.iface = &iface->tl, .max_segment = iface->tl.device->max_segment};
    link->tl.max_copy = WEFT_SHM_MAX_COPY;
    link->fd = fd;
    link->segment_fd = -1;
    link->active = link->held = active;
    link->state = active ? WEFT_SHM_CONNECTING : WEFT_SHM_HANDSHAKING;
    weft_list_init(&link->handshake_node);
    weft_timer_init(&link->reconnect, NULL);
    weft_task_init(&link->task, iface->tl.worker->queue, run);

    weft_async_lock(iface->tl.worker->env);
    link->bit = (uint16_t)(iface->link_count < WEFT_SHM_FEW_LINKS
                               ? iface->serial % WEFT_SHM_DIRECT_BITS
                               : WEFT_SHM_DIRECT_BITS + iface->serial % WEFT_SHM_GROUP_BITS);
    iface->serial++;
    weft_list_append(&iface->links, &link->node);
    iface->link_count++;
    weft_async_unlock(iface->tl.worker->env);
    return link;
}
