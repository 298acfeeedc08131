/*
 * A link's second socket, its lane, which gives each direction a socket of its own (see room.c).
 *
 * It is made when either side first has more to send than can leave at once. Only the side that
 * called can be sure to get through, so the other asks it to. The caller then ends its stream on
 * the first socket with a MOVE frame, and goes on over the lane.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tcp/tcp.h"

/* The frames of this file have the id that the core never uses, and one of these as their byte. */
enum { ASK, MOVE, NONE };

void weft_tcp_lane_want(weft_tcp_link_t *link)
{
    if (link->tx.lane != WEFT_TCP_LANE_UNUSED)
        return;
    link->tx.lane = WEFT_TCP_LANE_WANTED;
    weft_task_post(&link->task);
}

static void lane_has_room(weft_watch_t *watch, uint32_t events)
{
    (void)events;
    weft_tcp_drain(weft_container_of(watch, weft_tcp_link_t, lane_watch));
}

void weft_tcp_lane_drop(weft_tcp_link_t *link)
{
    weft_watch_remove(link->iface->env, &link->lane_watch);
    if (link->lane_fd >= 0)
        close(link->lane_fd);
    link->lane_fd = -1;
}

int weft_tcp_lane_attach(weft_tcp_link_t *link, int fd)
{
    int status;

    weft_tcp_lane_drop(link); /* the caller has tried before, and not heard the answer */
    status = weft_watch_add(link->iface->env, &link->lane_watch, fd, EPOLLONESHOT, lane_has_room);
    if (status < 0)
        return status;
    link->lane_fd = fd;
    weft_tcp_socket_prepare(fd);
    return 0;
}

static void set_state(weft_tcp_link_t *link, weft_tcp_lane_t state)
{
    pthread_mutex_lock(&link->tx.lock);
    link->tx.lane = state;
    pthread_mutex_unlock(&link->tx.lock);
}

void weft_tcp_lane_advance(weft_tcp_link_t *link)
{
    weft_env_t *env = link->iface->env;
    weft_tcp_lane_t state;

    weft_async_lock(env);
    pthread_mutex_lock(&link->tx.lock);
    state = link->tx.lane;
    pthread_mutex_unlock(&link->tx.lock);
    if (link->caller && state == WEFT_TCP_LANE_WANTED) {
        state = WEFT_TCP_LANE_AWAITED;
        weft_tcp_dial_lane(link);
    }
    if (link->caller && state == WEFT_TCP_LANE_AWAITED)
        set_state(link, link->dial          ? WEFT_TCP_LANE_AWAITED
                        : link->lane_fd < 0 ? WEFT_TCP_LANE_FAILED
                                            : WEFT_TCP_LANE_READY);
    weft_async_unlock(env);
}

void weft_tcp_lane_speak(weft_tcp_link_t *link)
{
    weft_tcp_tx_t *tx = &link->tx;

    if (tx->lane == WEFT_TCP_LANE_WANTED && !link->caller) {
        if (weft_tcp_write_own(link, ASK))
            tx->lane = WEFT_TCP_LANE_AWAITED;
    } else if (tx->lane == WEFT_TCP_LANE_FAILED) {
        if (weft_tcp_write_own(link, NONE))
            tx->lane = WEFT_TCP_LANE_NONE;
    } else if (tx->lane == WEFT_TCP_LANE_READY && weft_tcp_fits(link, weft_tcp_frame_size(1)) &&
               weft_tcp_write_own(link, MOVE)) {
        tx->lane = WEFT_TCP_LANE_USED;
        tx->fd = link->lane_fd;
        tx->watch = &link->lane_watch;
        tx->room.bytes = 0;
    }
}

static int follow(weft_tcp_link_t *link)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = link};
    int set = link->iface->tl.fd, error = 0;

    weft_async_lock(link->iface->env);
    if (link->lane_fd < 0 || link->rx_fd == link->lane_fd) {
        error = EPROTO;
    } else if (epoll_ctl(set, EPOLL_CTL_ADD, link->lane_fd, &event) != 0) {
        error = errno;
    } else {
        epoll_ctl(set, EPOLL_CTL_DEL, link->rx_fd, NULL);
        pthread_mutex_lock(&link->tx.lock);
        link->rx_fd = link->lane_fd;
        link->tx.lane = WEFT_TCP_LANE_USED;
        pthread_mutex_unlock(&link->tx.lock);
    }
    weft_async_unlock(link->iface->env);
    return error;
}

int weft_tcp_lane_hear(weft_tcp_link_t *link, const uint8_t *data, size_t length)
{
    if (length != 1 || data[0] > NONE || (data[0] == ASK) != link->caller)
        return EPROTO;
    weft_task_post(&link->task); /* a blocked link may have room after this */
    if (data[0] == MOVE)
        return follow(link);
    pthread_mutex_lock(&link->tx.lock);
    if (data[0] == ASK)
        weft_tcp_lane_want(link);
    else if (weft_tcp_shared(&link->tx))
        link->tx.lane = WEFT_TCP_LANE_NONE;
    pthread_mutex_unlock(&link->tx.lock);
    return 0;
}
