/* Reads frames from a socket and delivers them where they lie. */
#include <endian.h>
#include <errno.h>
#include <stdio.h>

#include "tcp/tcp.h"

enum {
    READ_AHEAD = 64 * 1024 + 512,
    LONG_FRAME = 16 * 1024, /* moving part of such a frame costs more than another read saves */
    GLANCE = 2048,          /* the read-ahead while a frame is likely to have a place of its own */
    GLANCES = 6,            /* reads after such a frame; a rendezvous puts three between two */
};

/* The length is in bytes 0 to 3 of a header, the id in byte 4; byte 5 is 1 and the rest 0. */
static inline uint64_t header_at(const uint8_t *at)
{
    uint64_t header;

    memcpy(&header, at, sizeof(header));
    return le64toh(header);
}

static void fail(weft_tcp_link_t *link, int status, const char *what, const char *detail)
{
    char why[WEFT_TL_WHY];

    snprintf(why, sizeof(why), "the connection with %s %s%s", link->place, what, detail);
    weft_tcp_link_fail(link, status, why);
}

/* `error` is 0 at the end of the stream, which a write that failed also leads to. */
static void stream_ended(weft_tcp_link_t *link, int error)
{
    char text[64];

    pthread_mutex_lock(&link->tx.lock);
    error = error ? error : link->tx.error;
    pthread_mutex_unlock(&link->tx.lock);
    if (error == 0 || error == EPIPE || error == ECONNRESET)
        fail(link, -ECONNRESET, "was closed: the peer died or dropped it", "");
    else if (error == EHOSTUNREACH || error == ENETUNREACH || error == ETIMEDOUT)
        fail(link, -ETIMEDOUT, "timed out: ", strerror_r(error, text, sizeof(text)));
    else
        fail(link, -error, "failed: ", strerror_r(error, text, sizeof(text)));
}

/* Has the rest of a long frame, whose start is at `at`, read straight to where it belongs. */
static bool start_direct_receive(weft_tcp_link_t *link, const uint8_t *at)
{
    uint64_t header = link->rx_length >= WEFT_TCP_HEADER ? header_at(at) : 0;
    uint32_t length = (uint32_t)header;

    if (length < LONG_FRAME || link->rx_length - WEFT_TCP_HEADER >= length)
        return false;
    link->direct =
        link->iface->tl.worker->up->direct_receive(&link->tl, (uint8_t)(header >> 32), length);
    if (!link->direct)
        return false;
    link->glances = GLANCES;
    link->direct_length = link->rx_length - WEFT_TCP_HEADER;
    link->rx_length = WEFT_TCP_HEADER + length % 8; /* so that the next frame is aligned */
    memcpy(link->direct, at + WEFT_TCP_HEADER, link->direct_length);
    memmove(link->rx, at, WEFT_TCP_HEADER);
    return true;
}

static inline void hand_over(weft_tcp_link_t *link, uint8_t id, const uint8_t *data, size_t length)
{
    int error;

    if (id != WEFT_TCP_OWN_ID)
        weft_tl_deliver(&link->tl, id, data, length);
    else if ((error = weft_tcp_take_control_frame(link, data, length)))
        stream_ended(link, error);
}

/* Delivers the whole frames, and moves what is left to the front. A handler may close the link. */
static int deliver(weft_tcp_link_t *link, size_t start)
{
    uint8_t *at = link->rx + start, *end = link->rx + link->rx_length;
    int count = 0;

    while (end - at >= WEFT_TCP_HEADER && link->state == WEFT_TCP_OPEN) {
        uint64_t header = header_at(at);
        uint32_t length = (uint32_t)header;

        if (header != 0 && (header >> 40 != 1 || length > WEFT_TCP_SEGMENT)) {
            fail(link, -EPROTO, "carried a malformed frame", "");
            return count + 1;
        }
        if ((size_t)(end - at) < weft_tcp_frame_size(length))
            break;
        if (header == 0) {
            weft_tcp_take_heartbeat(link, at);
        } else if (at[weft_tcp_frame_size(length) - 1] == WEFT_TCP_WHOLE) {
            hand_over(link, (uint8_t)(header >> 32), at + WEFT_TCP_HEADER, length);
            count++;
        }
        at += weft_tcp_frame_size(length);
    }
    link->rx_length = link->state == WEFT_TCP_OPEN ? end - at : 0;
    if (link->rx_length == 0)
        weft_tcp_buffer_put(link->iface, &link->rx);
    else if (!start_direct_receive(link, at) && at != link->rx)
        memmove(link->rx, at, link->rx_length);
    return count ? count : link->rx_length != 0;
}

/* A long frame is read up to the next header, so in a stream of them no payload is moved. */
static size_t read_limit(const weft_tcp_link_t *link)
{
    size_t frame = 0;

    if (link->rx_length >= WEFT_TCP_HEADER)
        frame = weft_tcp_frame_size((uint32_t)header_at(link->rx)); /* deliver() checked it */
    if (frame >= LONG_FRAME)
        return frame + WEFT_TCP_HEADER;
    return link->glances && !link->rx_length ? GLANCE : READ_AHEAD;
}

/* In a direct receive, the padding and the next header follow the frame's own header in `rx`. */
static size_t direct_end(const weft_tcp_link_t *link)
{
    return weft_tcp_frame_size((uint32_t)header_at(link->rx) % 8);
}

static ssize_t read_some(weft_tcp_link_t *link)
{
    struct iovec iov[2] = {{NULL, 0}, {link->rx + link->rx_length, 0}};

    if (!link->direct)
        return recv(link->rx_fd, iov[1].iov_base, read_limit(link) - link->rx_length, 0);
    iov[0] = (struct iovec){link->direct + link->direct_length,
                            (uint32_t)header_at(link->rx) - link->direct_length};
    iov[1].iov_len = direct_end(link) + WEFT_TCP_HEADER - link->rx_length;
    return recvmsg(link->rx_fd, &(struct msghdr){.msg_iov = iov, .msg_iovlen = 2}, 0);
}

static int continue_direct_receive(weft_tcp_link_t *link, size_t got)
{
    uint64_t header = header_at(link->rx);
    size_t missing = (uint32_t)header - link->direct_length, end = direct_end(link);
    uint8_t *payload = link->direct;

    link->direct_length += got < missing ? got : missing;
    link->rx_length += got < missing ? 0 : got - missing;
    if (got < missing || link->rx_length < end)
        return 1;
    link->direct = NULL;
    if (link->rx[end - 1] == WEFT_TCP_WHOLE)
        weft_tl_deliver(&link->tl, (uint8_t)(header >> 32), payload, (uint32_t)header);
    return 1 + deliver(link, end);
}

static int take_bytes(weft_tcp_link_t *link, size_t got)
{
    bool is_short = !link->direct && got < LONG_FRAME;
    int count;

    atomic_store_explicit(&link->heard, true, memory_order_relaxed);
    if (link->direct) {
        count = continue_direct_receive(link, got);
    } else {
        link->glances -= link->glances != 0;
        link->rx_length += got;
        count = deliver(link, 0);
    }
    if (link->state != WEFT_TCP_OPEN)
        return count;
    if (count)
        weft_tcp_note_frames(link);
    weft_tcp_pace_acks(link, is_short && !link->rx_length, count);
    return count;
}

/* One read. A link holds a buffer only while it has part of a frame. */
int weft_tcp_receive(weft_tcp_link_t *link)
{
    ssize_t got;

    if (!link->rx)
        link->rx = weft_tcp_buffer_get(link->iface);
    if (!link->rx) {
        stream_ended(link, ENOMEM);
        return 1;
    }
    got = read_some(link);
    if (got > 0)
        return take_bytes(link, got);
    if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream_ended(link, got ? errno : 0);
        return 1;
    }
    if (link->rx_length == 0)
        weft_tcp_buffer_put(link->iface, &link->rx);
    return 0;
}
