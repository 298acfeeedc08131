/*
 * Decides whether a socket can be trusted with a frame.
 *
 * A frame is reported done once it is written, so the socket must take it whole, and must still
 * send it if the process ends. The kernel resets a socket that is closed with bytes unread, or
 * that receives any after its close, and drops what it had not sent. So a socket on which the peer
 * writes too is given only what it can transmit at once. One that is ours alone may be filled.
 */
#include <limits.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "tcp/tcp.h"

enum {
    WRITE_COST = 1024,    /* what the kernel may charge to a socket for a write, beyond its bytes */
    LEAST_BUFFER = 32768, /* a quarter of it holds a segment of WEFT_TL_MIN_SEGMENT */
    IDLE_WINDOW = 10,     /* the packets to which a congestion window falls back in a pause */
    SPARE_BYTES = 256,    /* with one packet, it is kept for the MOVE frame */
};

static int send_buffer(int fd)
{
    socklen_t length = sizeof(int);
    int size = 0;

    getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, &length);
    return size;
}

/* A host's own limit on unsent bytes would cut writes short. */
void weft_tcp_socket_prepare(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){INT_MAX}, sizeof(int));
    if (send_buffer(fd) < LEAST_BUFFER)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){LEAST_BUFFER}, sizeof(int));
}

/*
 * A socket is writable while a third of its buffer is free. Finding that it is not also tells
 * the kernel to enlarge the buffer. A broken one counts as writable, so that a write finds out.
 */
static void measure_buffer(weft_tcp_link_t *link)
{
    weft_tcp_room_t *room = &link->tx.room;
    struct pollfd writable = {.fd = link->tx.fd, .events = POLLOUT};
    uint32_t least = (uint32_t)weft_tcp_frame_size(WEFT_TL_MIN_SEGMENT) + WRITE_COST, quarter;

    room->bytes = 0;
    if (poll(&writable, 1, 0) <= 0)
        return;
    quarter = (uint32_t)send_buffer(link->tx.fd) / 4;
    room->bytes = quarter > least ? quarter : least;
    room->longest = room->bytes - least + WEFT_TL_MIN_SEGMENT;
}

/* Linux before 5.4 does not tell the peer's window, so there each link needs its second socket. */
static void measure_window(weft_tcp_link_t *link)
{
    weft_tcp_room_t *room = &link->tx.room;
    struct tcp_info info = {0};
    socklen_t length = sizeof(info);
    uint32_t packets;
    int queued = 0;

    room->window = room->packets = 0;
    if (ioctl(link->tx.fd, SIOCOUTQ, &queued) ||
        getsockopt(link->tx.fd, IPPROTO_TCP, TCP_INFO, &info, &length) || info.tcpi_notsent_bytes)
        return;
    packets = info.tcpi_snd_cwnd < IDLE_WINDOW ? info.tcpi_snd_cwnd : IDLE_WINDOW;
    room->packets = packets > info.tcpi_unacked ? packets - info.tcpi_unacked : 0;
    room->window = info.tcpi_snd_wnd > (uint32_t)queued ? info.tcpi_snd_wnd - (uint32_t)queued : 0;
    room->packet_size = info.tcpi_snd_mss;
}

static size_t packets_of(const weft_tcp_room_t *room, size_t size)
{
    return size <= room->packet_size || !room->packet_size ? 1 : size / room->packet_size + 1;
}

static bool leaves_at_once(const weft_tcp_room_t *room, size_t size, bool spare)
{
    return size + (spare ? SPARE_BYTES : 0) <= room->window &&
           packets_of(room, size) + spare <= room->packets;
}

void weft_tcp_second_want(weft_tcp_link_t *link)
{
    if (link->tx.second != WEFT_TCP_SECOND_UNUSED)
        return;
    link->tx.second = WEFT_TCP_SECOND_WANTED;
    weft_task_post(&link->task);
}

bool weft_tcp_fits(weft_tcp_link_t *link, size_t size)
{
    weft_tcp_tx_t *tx = &link->tx;
    bool spare = tx->second != WEFT_TCP_SECOND_READY;

    if (weft_tcp_shared(tx) && !leaves_at_once(&tx->room, size, spare)) {
        measure_window(link);
        if (!leaves_at_once(&tx->room, size, spare)) {
            weft_tcp_second_want(link);
            return false;
        }
    }
    if (size + WRITE_COST > tx->room.bytes)
        measure_buffer(link);
    return size + WRITE_COST <= tx->room.bytes;
}

static void spend(uint32_t *left, size_t amount)
{
    *left = amount < *left ? *left - (uint32_t)amount : 0;
}

void weft_tcp_room_spend(weft_tcp_room_t *room, size_t size)
{
    spend(&room->bytes, size + WRITE_COST);
    spend(&room->window, size);
    spend(&room->packets, packets_of(room, size));
}
