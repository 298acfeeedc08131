/*
 * A link's second socket, which gives each direction a socket of its own (see room.c).
 *
 * It is made when either side first has more to send than can leave at once. Only the active side,
 * which connected, can be sure to get through, so the other asks it to. It then ends its stream on
 * the first socket with a MOVE frame, and goes on over the second socket.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tcp/tcp.h"

static void second_has_room(weft_watch_t *watch, uint32_t events)
{
    (void)events;
    weft_tcp_drain(weft_container_of(watch, weft_tcp_link_t, second_watch));
}

void weft_tcp_second_drop(weft_tcp_link_t *link)
{
    weft_watch_remove(link->iface->env, &link->second_watch);
    if (link->second_fd >= 0)
        close(link->second_fd);
    link->second_fd = -1;
}

int weft_tcp_second_attach(weft_tcp_link_t *link, int fd)
{
    int status;

    weft_tcp_second_drop(link); /* the active side has tried before, and not heard the answer */
    status =
        weft_watch_add(link->iface->env, &link->second_watch, fd, EPOLLONESHOT, second_has_room);
    if (status < 0)
        return status;
    link->second_fd = fd;
    weft_tcp_socket_prepare(fd);
    return 0;
}

static int follow(weft_tcp_link_t *link)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = link};
    int set = link->iface->tl.fd, error = 0;

    weft_async_lock(link->iface->env);
    if (link->second_fd < 0 || link->rx_fd == link->second_fd) {
        error = EPROTO;
    } else if (epoll_ctl(set, EPOLL_CTL_ADD, link->second_fd, &event) != 0) {
        error = errno;
    } else {
        epoll_ctl(set, EPOLL_CTL_DEL, link->rx_fd, NULL);
        pthread_mutex_lock(&link->tx.lock);
        link->rx_fd = link->second_fd;
        link->one_way = true;
        link->tx.second = WEFT_TCP_SECOND_USED;
        pthread_mutex_unlock(&link->tx.lock);
    }
    weft_async_unlock(link->iface->env);
    return error;
}

int weft_tcp_take_control_frame(weft_tcp_link_t *link, const uint8_t *data, size_t length)
{
    if (length != 1 || data[0] > WEFT_TCP_NONE || (data[0] == WEFT_TCP_ASK) != link->active)
        return EPROTO;
    weft_task_post(&link->task); /* a blocked link may have room after this */
    if (data[0] == WEFT_TCP_MOVE)
        return follow(link);
    pthread_mutex_lock(&link->tx.lock);
    if (data[0] == WEFT_TCP_ASK)
        weft_tcp_second_want(link);
    else if (weft_tcp_shared(&link->tx))
        link->tx.second = WEFT_TCP_SECOND_NONE;
    pthread_mutex_unlock(&link->tx.lock);
    return 0;
}

static void set_quick_acks(const weft_tcp_link_t *link, int on)
{
    setsockopt(link->rx_fd, IPPROTO_TCP, TCP_QUICKACK, &on, sizeof(on));
}

/*
 * On a socket that carries no replies, the kernel sends an ACK inside each read, which costs half
 * as much as the message. So short frames share one in pairs. Any more could fill a congestion
 * window.
 */
void weft_tcp_pace_acks(weft_tcp_link_t *link, bool is_short, int frames)
{
    if (!link->one_way || (!is_short && !link->delays_acks))
        return;
    link->owes_ack = is_short && link->delays_acks && !link->owes_ack && frames <= 1;
    if (link->owes_ack)
        return;
    if (link->delays_acks)
        set_quick_acks(link, 1); /* it also sends the one that is due */
    if (is_short)
        set_quick_acks(link, 0);
    link->delays_acks = is_short;
}
