/*
 * Writes frames to a socket. A frame counts as taken only when all of it is in the kernel, which
 * outlives the process, unless it has WEFT_MORE: short ones of those gather in the link's buffer.
 * So do those of a burst whose sends may stay open meanwhile.
 *
 * A socket that was thought to have room may still take only part of a frame. The rest then goes
 * from the buffer, with a last byte that makes the peer drop the frame, and the core tries again.
 *
 * The frames of a burst wait in the kernel, to share packets. The worker's next progress pushes
 * them out. In case that never comes, the flusher does.
 */
#include <endian.h>
#include <errno.h>
#include <netinet/tcp.h>

#include "tcp/tcp.h"

enum {
    SHORT_FRAME = 16 * 1024 + 128, /* copying this much costs far less than a system call */
    LONG_COPY = 2048,
    BATCH = 64 * 1024 + 512,
    BURST_WRITES = 2,          /* these go at once, so that a header and its body never wait */
    SECOND_SOCKET_WRITES = 16, /* a burst of so many is worth a socket on which it may wait */
    MAX_POLLS = 128,   /* then the event thread waits for room, and progress costs nothing for it */
    BURST_GAP = 20000, /* nanoseconds: a sender that pauses longer may be off computing */
};

/*
 * An idle socket starts its buffer at a page, and long buffers of programs start near one too. Some
 * processors copy fifteen times slower when two such places are a few bytes apart. So heartbeats of
 * this length go ahead of the first long frame.
 */
enum { LEAD_IN = 384 };

static const uint8_t zeros[LEAD_IN];
static const uint8_t padding[8] = {[7] = WEFT_TCP_WHOLE};

/* ---- With `tx.lock` held ---- */

/*
 * The reader reports the failure, once it has delivered all that arrived. A peer that has ended
 * may still have bytes on their way over the other socket, and that one will end by itself.
 */
static void stop_writing(weft_tcp_link_t *link, int error)
{
    weft_tcp_tx_t *tx = &link->tx;

    tx->error = error;
    tx->beat_owed = tx->head = tx->tail = tx->wanted = 0;
    tx->corked = false;
    shutdown(tx->fd, SHUT_RDWR);
    if (error != EPIPE && error != ECONNRESET)
        shutdown(link->rx_fd, SHUT_RDWR);
}

/* The bytes that the socket took, given the result of a write. */
static size_t taken(weft_tcp_link_t *link, ssize_t result, bool cork)
{
    if (result >= 0) {
        weft_tcp_room_spend(&link->tx.room, (size_t)result);
        link->tx.corked = cork;
        link->tx.polls = 0;
        return result;
    }
    if (errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM)
        stop_writing(link, errno);
    return 0;
}

static size_t backlog(const weft_tcp_tx_t *tx)
{
    return tx->beat_owed + tx->tail - tx->head;
}

/* Writes the backlog, for which iov[0] and iov[1] are free, and the rest of `iov` behind it.
 * Returns how much of that rest went. */
static size_t write_behind_backlog(weft_tcp_link_t *link, struct iovec *iov, size_t count,
                                   bool cork)
{
    weft_tcp_tx_t *tx = &link->tx;
    struct msghdr message = {.msg_iov = iov, .msg_iovlen = count};
    const uint8_t *beat = tx->beat_marked ? tx->beat + WEFT_TCP_BEAT - tx->beat_owed : zeros;
    size_t left, part;

    iov[0] = (struct iovec){(void *)beat, tx->beat_owed};
    iov[1] = (struct iovec){tx->tail ? tx->buffer + tx->head : NULL, tx->tail - tx->head};
    left = taken(link, sendmsg(tx->fd, &message, MSG_NOSIGNAL | (cork ? MSG_MORE : 0)), cork);
    part = left < tx->beat_owed ? left : tx->beat_owed;
    tx->beat_owed -= part;
    left -= part;
    part = left < tx->tail - tx->head ? left : tx->tail - tx->head;
    tx->head += part;
    if (tx->head == tx->tail)
        tx->head = tx->tail = 0;
    return left - part;
}

/* Setting TCP_NODELAY, even again, sends what MSG_MORE has held back. */
bool weft_tcp_write_backlog(weft_tcp_link_t *link)
{
    weft_tcp_tx_t *tx = &link->tx;
    struct iovec iov[2];

    if (backlog(tx))
        write_behind_backlog(link, iov, 2, false);
    if (tx->corked)
        setsockopt(tx->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    tx->corked = false;
    return !backlog(tx);
}

static bool have_buffer(weft_tcp_link_t *link)
{
    if (!link->tx.buffer)
        link->tx.buffer = weft_tcp_buffer_get(link->iface);
    if (!link->tx.buffer)
        stop_writing(link, ENOMEM);
    return link->tx.buffer != NULL;
}

/* Keeps all but the first `skip` bytes of a frame, and marks it as not whole. */
static void abandon(weft_tcp_tx_t *tx, const struct iovec *iov, size_t count, size_t skip)
{
    for (size_t i = 0; i < count; i++) {
        size_t gone = skip < iov[i].iov_len ? skip : iov[i].iov_len, rest = iov[i].iov_len - gone;

        if (rest)
            memcpy(tx->buffer + tx->tail, (const uint8_t *)iov[i].iov_base + gone, rest);
        tx->tail += rest;
        skip -= gone;
    }
    tx->buffer[tx->tail - 1] = 0;
}

static inline uint64_t header_of(uint32_t id, size_t length)
{
    return htole64(length | (uint64_t)id << 32 | UINT64_C(1) << 40);
}

static inline void flatten(uint8_t *to, uint64_t header, const struct iovec *iov, size_t count,
                           size_t size)
{
    memcpy(to + size - sizeof(padding), padding, sizeof(padding));
    memcpy(to, &header, WEFT_TCP_HEADER);
    weft_gather(to + WEFT_TCP_HEADER, iov, count);
}

/* True if the socket has taken the backlog and the whole frame. */
static bool write_frame(weft_tcp_link_t *link, uint64_t header, const struct iovec *pieces,
                        size_t count, size_t length, bool cork)
{
    weft_tcp_tx_t *tx = &link->tx;
    size_t size = weft_tcp_frame_size(length), pad = size - WEFT_TCP_HEADER - length, went;
    struct iovec iov[2 + 1 + WEFT_TL_MAX_IOV + 1]; /* backlog, header, pieces, padding */
    uint8_t flat[WEFT_TCP_HEADER + WEFT_TCP_INLINE + sizeof(padding)];

    if (size <= sizeof(flat) && !backlog(tx)) {
        flatten(flat, header, pieces, count, size);
        went = taken(link, send(tx->fd, flat, size, MSG_NOSIGNAL | (cork ? MSG_MORE : 0)), cork);
        iov[2] = (struct iovec){flat, size};
        count = 1;
    } else {
        iov[2] = (struct iovec){&header, WEFT_TCP_HEADER};
        for (size_t i = 0; i < count; i++)
            iov[3 + i] = pieces[i];
        iov[3 + count] = (struct iovec){(void *)(padding + sizeof(padding) - pad), pad};
        count += 2;
        went = write_behind_backlog(link, iov, 2 + count, cork);
    }
    if (went == size)
        return true;
    tx->room.bytes = 0;
    if (went && have_buffer(link)) {
        abandon(tx, iov + 2, count, went);
        /* The kernel is short of memory, and a shorter frame has a better chance. */
        tx->room.cap = length / 2 > WEFT_TL_MIN_SEGMENT ? length / 2 : WEFT_TL_MIN_SEGMENT;
    }
    return false;
}

static bool write_own(weft_tcp_link_t *link, uint8_t byte)
{
    return write_frame(link, header_of(WEFT_TCP_OWN_ID, 1), &(struct iovec){&byte, 1}, 1, 1, false);
}

/* Whether a frame would be written now. The backlog goes ahead if the two do not fit together. */
static bool admits(weft_tcp_link_t *link, size_t size)
{
    size_t ahead = backlog(&link->tx);

    return weft_tcp_fits(link, ahead + size) ||
           (ahead && weft_tcp_write_backlog(link) && !link->tx.error && weft_tcp_fits(link, size));
}

static bool is_in_burst(const weft_tcp_link_t *link)
{
    return link->tx.epoch == link->iface->epoch && weft_now() - link->tx.written_at < BURST_GAP;
}

static bool write_now(weft_tcp_link_t *link, uint64_t header, const struct iovec *iov, size_t count,
                      size_t length)
{
    weft_tcp_tx_t *tx = &link->tx;
    size_t size = weft_tcp_frame_size(length);
    bool cork;

    tx->streak = is_in_burst(link) ? tx->streak + (tx->streak < SECOND_SOCKET_WRITES) : 0;
    cork = tx->streak >= BURST_WRITES && size <= SHORT_FRAME && tx->second == WEFT_TCP_SECOND_USED;
    if (tx->streak == SECOND_SOCKET_WRITES)
        weft_tcp_second_want(link);
    if (!admits(link, size))
        return false;
    if (length >= LONG_COPY && !tx->streak && !backlog(tx) && tx->room.bytes >= LEAD_IN + size) {
        tx->beat_marked = false;
        tx->beat_owed = LEAD_IN;
    }
    if (!write_frame(link, header, iov, count, length, cork))
        return false;
    tx->epoch = link->iface->epoch;
    tx->written_at = weft_now();
    if (length >= tx->room.cap)
        tx->room.cap += tx->room.cap / 8;
    return true;
}

/* 0, WEFT_PENDING for one that is batched, or -EAGAIN. */
static inline int take(weft_tcp_link_t *link, uint32_t id, const struct iovec *iov, size_t count,
                       size_t length, uint32_t flags)
{
    weft_tcp_tx_t *tx = &link->tx;
    size_t size = weft_tcp_frame_size(length);
    bool batched = flags == WEFT_TL_FOLLOWED ||
                   (flags == WEFT_TL_MAY_BATCH && tx->streak + 1 >= BURST_WRITES &&
                    (tx->tail || is_in_burst(link)));

    if (!(flags & WEFT_MORE || batched) || size > SHORT_FRAME || tx->tail + size > BATCH)
        return write_now(link, header_of(id, length), iov, count, length) ? 0 : -EAGAIN;
    if (!have_buffer(link))
        return -EAGAIN;
    flatten(tx->buffer + tx->tail, header_of(id, length), iov, count, size);
    tx->tail += size;
    return batched ? WEFT_PENDING : 0;
}

/* A segment that is too long by now will come back in shorter ones. */
bool weft_tcp_unblocked(weft_tcp_link_t *link)
{
    const weft_tcp_tx_t *tx = &link->tx;

    return weft_tcp_fits(
        link, weft_tcp_frame_size(tx->wanted < tx->room.longest ? tx->wanted : tx->room.longest));
}

static void block(weft_tcp_link_t *link, size_t length)
{
    if (!link->tx.error)
        link->tx.wanted = length ? (uint32_t)length : 1;
}

/* Ends a call of the worker: whatever is left is for its next progress, or `soon` the flusher. */
static inline void settle(weft_tcp_link_t *link, bool soon)
{
    weft_tcp_tx_t *tx = &link->tx;
    uint32_t longest = tx->room.longest < tx->room.cap ? tx->room.longest : tx->room.cap;
    bool left = tx->tail || tx->corked || tx->wanted;

    link->tl.max_segment = longest < WEFT_TCP_SEGMENT ? longest : WEFT_TCP_SEGMENT;
    if (link->state != WEFT_TCP_OPEN)
        return;
    if (!tx->tail && !tx->error)
        link->tl.handed_over = link->tl.sent;
    if ((left || tx->buffer) && weft_list_empty(&link->dirty_node))
        weft_list_append(&link->iface->dirty, &link->dirty_node);
    if (left && soon && !tx->due) {
        tx->due = true;
        weft_tcp_flusher_add(link);
    }
}

/* ---- The worker ---- */

int weft_tcp_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                   size_t length, uint32_t flags)
{
    weft_tcp_link_t *link = weft_tcp_link(tl);
    int status = -EAGAIN;

    if (__builtin_expect(tl->dozing, 0))
        weft_tcp_rouse(tl);
    pthread_mutex_lock(&link->tx.lock);
    if (link->state == WEFT_TCP_OPEN && !link->tx.error && length <= tl->max_segment)
        status = take(link, id, iov, count, length, flags);
    tl->sent += status >= 0;
    if (status < 0 || (status && !link->tx.wanted))
        block(link, status < 0 ? length : 0);
    settle(link, status || !(flags & WEFT_MORE));
    pthread_mutex_unlock(&link->tx.lock);
    return status;
}

int weft_tcp_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    return weft_tcp_sendv(tl, id, &(struct iovec){(void *)data, length}, 1, length, flags);
}

int weft_tcp_room(weft_tl_link_t *tl)
{
    weft_tcp_link_t *link = weft_tcp_link(tl);
    bool room;

    if (__builtin_expect(tl->dozing, 0))
        weft_tcp_rouse(tl);
    pthread_mutex_lock(&link->tx.lock);
    room = link->state == WEFT_TCP_OPEN && !link->tx.error &&
           admits(link, weft_tcp_frame_size(WEFT_TL_MIN_SEGMENT));
    if (!room)
        block(link, WEFT_TL_MIN_SEGMENT);
    settle(link, !room);
    pthread_mutex_unlock(&link->tx.lock);
    return room ? 0 : -EAGAIN;
}

static bool owes_control_frame(const weft_tcp_link_t *link)
{
    weft_tcp_second_t second = link->tx.second;

    return !link->tx.error &&
           (second == WEFT_TCP_SECOND_READY || second == WEFT_TCP_SECOND_FAILED ||
            (second == WEFT_TCP_SECOND_WANTED && !link->active));
}

/* The link has no backlog. */
static void send_control_frame(weft_tcp_link_t *link)
{
    weft_tcp_tx_t *tx = &link->tx;

    if (tx->second == WEFT_TCP_SECOND_WANTED && !link->active) {
        if (write_own(link, WEFT_TCP_ASK))
            tx->second = WEFT_TCP_SECOND_AWAITED;
    } else if (tx->second == WEFT_TCP_SECOND_FAILED) {
        if (write_own(link, WEFT_TCP_NONE))
            tx->second = WEFT_TCP_SECOND_NONE;
    } else if (tx->second == WEFT_TCP_SECOND_READY && weft_tcp_fits(link, weft_tcp_frame_size(1)) &&
               write_own(link, WEFT_TCP_MOVE)) {
        tx->second = WEFT_TCP_SECOND_USED;
        tx->fd = link->second_fd;
        link->one_way = true;
        tx->watch = &link->second_watch;
        tx->room.bytes = 0;
    }
}

/* Writes what is left, gives back an empty buffer, and unblocks the core. Returns 1 if any of
 * that happened. */
int weft_tcp_push(weft_tcp_link_t *link)
{
    weft_tcp_tx_t *tx = &link->tx;
    bool writable, moved;
    size_t before;

    pthread_mutex_lock(&tx->lock);
    before = backlog(tx);
    if (weft_tcp_write_backlog(link) && owes_control_frame(link))
        send_control_frame(link);
    moved = backlog(tx) != before;
    if (!tx->tail)
        weft_tcp_buffer_put(link->iface, &tx->buffer);
    if (owes_control_frame(link) && !tx->wanted)
        block(link, 0);
    writable = tx->wanted && !backlog(tx) && weft_tcp_unblocked(link);
    if (writable && !owes_control_frame(link))
        tx->wanted = 0;
    settle(link, true);
    if (tx->wanted ? !writable && ++tx->polls >= MAX_POLLS : !tx->buffer && !tx->corked)
        weft_list_remove(&link->dirty_node);
    pthread_mutex_unlock(&tx->lock);
    if (writable)
        link->iface->tl.worker->up->writable(&link->tl);
    return moved || writable;
}

/* The event thread sees out what stays, and wakes a blocked worker once there is room. */
int weft_tcp_push_before_sleep(weft_tcp_link_t *link)
{
    bool busy;

    pthread_mutex_lock(&link->tx.lock);
    busy = weft_tcp_write_backlog(link) && link->tx.wanted && weft_tcp_unblocked(link);
    settle(link, true);
    pthread_mutex_unlock(&link->tx.lock);
    return busy ? -EBUSY : 0;
}
