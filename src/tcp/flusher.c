/* The flusher: the event thread writes what a worker has left behind, and heartbeats. */
#include <sys/epoll.h>
#include <unistd.h>

#include "tcp/tcp.h"

enum { RECHECK = 20000000 }; /* nanoseconds: half of a delayed acknowledgement */

/* True if the buffer is empty afterwards. The caller holds `tx.lock`. */
static bool write_for_worker(weft_tcp_link_t *link)
{
    weft_tcp_tx_t *tx = &link->tx;
    bool empty = weft_tcp_write_backlog(link);

    if (empty && !tx->wanted)
        return true;
    if (empty && weft_tcp_unblocked(link))
        weft_task_post(&link->task);
    else if (empty && weft_tcp_shared(tx)) /* no event tells that a window has opened */
        weft_timer_start(link->iface->env, &link->recheck, RECHECK);
    else
        weft_watch_modify(link->iface->env, tx->watch, EPOLLOUT | EPOLLONESHOT);
    return empty;
}

/* A worker that holds the lock may leave things as they are, so the flusher tries again. */
bool weft_tcp_drain(weft_tcp_link_t *link)
{
    bool empty;

    if (pthread_mutex_trylock(&link->tx.lock) != 0) {
        weft_tcp_flusher_add(link);
        return false;
    }
    link->tx.due = false;
    empty = write_for_worker(link);
    pthread_mutex_unlock(&link->tx.lock);
    return empty;
}

void weft_tcp_socket_has_room(weft_watch_t *watch, uint32_t events)
{
    (void)events;
    weft_tcp_drain(weft_container_of(watch, weft_tcp_link_t, watch));
}

void weft_tcp_recheck(weft_timer_t *timer)
{
    weft_tcp_drain(weft_container_of(timer, weft_tcp_link_t, recheck));
}

void weft_tcp_flusher_expired(weft_watch_t *watch, uint32_t events)
{
    weft_tcp_iface_t *iface = weft_container_of(watch, weft_tcp_iface_t, flusher);
    weft_list_t turn, *node;
    uint64_t expirations;

    (void)events;
    if (read(iface->flusher_fd, &expirations, sizeof(expirations)) < 0)
        return;
    pthread_mutex_lock(&iface->due_lock);
    weft_list_take(&turn, &iface->due);
    while ((node = weft_list_pop(&turn))) {
        pthread_mutex_unlock(&iface->due_lock);
        weft_tcp_drain(weft_container_of(node, weft_tcp_link_t, due_node));
        pthread_mutex_lock(&iface->due_lock);
    }
    pthread_mutex_unlock(&iface->due_lock);
}

/* A worker that is writing, or a buffer that is waiting, gives the peer other bytes to hear. */
void weft_tcp_heartbeat(weft_tcp_link_t *link, bool asks)
{
    weft_tcp_tx_t *tx = &link->tx;

    if (pthread_mutex_trylock(&tx->lock) != 0)
        return;
    if (!tx->tail && !tx->beat_owed && !tx->error) {
        tx->beat[WEFT_TCP_BEAT_ASKS] = asks;
        tx->beat[WEFT_TCP_BEAT_CROWD] = weft_tcp_own_crowd(link->iface);
        tx->beat_marked = true;
        tx->beat_owed = WEFT_TCP_BEAT;
    }
    write_for_worker(link);
    pthread_mutex_unlock(&tx->lock);
}
