/*
 * Writes frames to a socket, and sees out what the socket does not take at once.
 *
 * A frame goes straight from the caller's memory, unless it is short and part of a burst: those
 * gather in the link's buffer, which also takes the rest of a partial write. The worker's next
 * progress writes the buffer. In case that never comes, a backstop timer has the event thread
 * do it.
 */
#include <endian.h>
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "tcp/tcp.h"

enum {
    SHORT_FRAME = 16 * 1024 + 128, /* copying this much costs far less than a system call */
    BATCH = 64 * 1024 + 512,
    BURST_WRITES = 2,  /* these go at once, so that a header and its body never wait */
    BURST_GAP = 20000, /* nanoseconds: a sender that pauses longer may be off computing */
    BACKSTOP = 250000, /* nanoseconds: some fifty times the cost of waking the event thread */
};

static const uint8_t zeros[WEFT_TCP_HEADER];

/* ---- With `tx.lock` held ---- */

static void set_empty(weft_tcp_tx_t *tx)
{
    tx->head = tx->tail = 0;
    atomic_store_explicit(&tx->due, false, memory_order_relaxed);
}

/* The shutdown makes the reader, once it has delivered all that arrived, report the failure. */
static void stop_writing(weft_tcp_link_t *link, int error)
{
    link->tx.error = error;
    link->tx.beat_owed = 0;
    set_empty(&link->tx);
    shutdown(link->fd, SHUT_RDWR);
}

/* The bytes that the socket took, given the result of a write. */
static size_t taken(weft_tcp_link_t *link, ssize_t result)
{
    if (result >= 0)
        return result;
    if (errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM)
        stop_writing(link, errno);
    return 0;
}

/* Writes the backlog, for which iov[0] and iov[1] are free, and the rest of `iov` behind it.
 * Returns how much of that rest went. */
static size_t write_behind_backlog(weft_tcp_link_t *link, struct iovec *iov, size_t count)
{
    weft_tcp_tx_t *tx = &link->tx;
    struct msghdr message = {.msg_iov = iov, .msg_iovlen = count};
    size_t left, part;

    iov[0] = (struct iovec){(void *)zeros, tx->beat_owed};
    iov[1] = (struct iovec){tx->tail ? tx->buffer + tx->head : NULL, tx->tail - tx->head};
    left = taken(link, sendmsg(link->fd, &message, MSG_NOSIGNAL));
    part = left < tx->beat_owed ? left : tx->beat_owed;
    tx->beat_owed -= part;
    left -= part;
    part = left < tx->tail - tx->head ? left : tx->tail - tx->head;
    tx->head += part;
    if (tx->head == tx->tail)
        set_empty(tx);
    return left - part;
}

/* True if the buffer is empty afterwards. */
static bool write_backlog(weft_tcp_link_t *link)
{
    struct iovec iov[2];

    if (link->tx.tail) {
        write_behind_backlog(link, iov, 2);
        link->tx.written_at = weft_now();
    }
    return link->tx.tail == 0;
}

static void start_backstop(weft_tcp_iface_t *iface)
{
    const struct itimerspec once = {.it_value.tv_nsec = BACKSTOP};

    if (!atomic_exchange(&iface->backstop_running, true))
        timerfd_settime(iface->backstop_fd, 0, &once, NULL);
}

/*
 * This stores `due` and then reads `backstop_running`; weft_tcp_backstop_expired() stores the
 * latter and then reads `due`. All four are sequentially consistent, so one sees the other.
 */
static void make_due(weft_tcp_link_t *link)
{
    if (!link->tx.tail || atomic_load_explicit(&link->tx.due, memory_order_relaxed))
        return;
    atomic_store(&link->tx.due, true);
    start_backstop(link->iface);
}

static bool have_buffer(weft_tcp_link_t *link)
{
    if (link->tx.buffer)
        return true;
    link->tx.buffer = weft_tcp_buffer_get(link->iface);
    if (link->tx.buffer)
        weft_list_append(&link->iface->dirty, &link->dirty_node);
    else
        stop_writing(link, ENOMEM);
    return link->tx.buffer != NULL;
}

/* Appends all but the first `skip` bytes of the pieces. */
static void keep(weft_tcp_tx_t *tx, const struct iovec *iov, size_t count, size_t skip)
{
    for (size_t i = 0; i < count; i++) {
        size_t gone = skip < iov[i].iov_len ? skip : iov[i].iov_len, rest = iov[i].iov_len - gone;

        if (rest)
            memcpy(tx->buffer + tx->tail, (const uint8_t *)iov[i].iov_base + gone, rest);
        tx->tail += rest;
        skip -= gone;
    }
}

static inline void flatten(uint8_t *to, uint64_t header, const struct iovec *iov, size_t count,
                           size_t size)
{
    memset(to + size - 8, 0, 8); /* the padding must not carry old memory to the peer */
    memcpy(to, &header, WEFT_TCP_HEADER);
    weft_gather(to + WEFT_TCP_HEADER, iov, count);
}

static bool in_burst(const weft_tcp_link_t *link)
{
    return link->tx.epoch == link->iface->epoch && weft_now() - link->tx.written_at < BURST_GAP;
}

/* Takes the frame unless the socket leaves some of the backlog, or is broken. */
static bool write_now(weft_tcp_link_t *link, uint64_t header, const struct iovec *pieces,
                      size_t count, size_t length)
{
    weft_tcp_tx_t *tx = &link->tx;
    size_t size = weft_tcp_frame_size(length), went;
    struct iovec iov[2 + 1 + WEFT_TL_MAX_IOV + 1]; /* backlog, header, pieces, padding */
    uint8_t flat[WEFT_TCP_HEADER + WEFT_TCP_INLINE];

    tx->streak = in_burst(link) ? tx->streak + (tx->streak < BURST_WRITES) : 1;
    if (size <= sizeof(flat) && !tx->tail && !tx->beat_owed) {
        flatten(flat, header, pieces, count, size);
        went = taken(link, send(link->fd, flat, size, MSG_NOSIGNAL));
        iov[2] = (struct iovec){flat, size};
        count = 1;
    } else {
        iov[2] = (struct iovec){&header, WEFT_TCP_HEADER};
        for (size_t i = 0; i < count; i++)
            iov[3 + i] = pieces[i];
        iov[3 + count] = (struct iovec){(void *)zeros, size - WEFT_TCP_HEADER - length};
        count += 2;
        went = write_behind_backlog(link, iov, 2 + count);
    }
    tx->epoch = link->iface->epoch;
    tx->written_at = weft_now();
    if (tx->error || tx->tail || (went < size && !have_buffer(link)))
        return false;
    if (went < size)
        keep(tx, iov + 2, count, went);
    return true;
}

static inline bool take(weft_tcp_link_t *link, uint32_t id, const struct iovec *iov, size_t count,
                        size_t length, uint32_t flags)
{
    weft_tcp_tx_t *tx = &link->tx;
    uint64_t header = htole64(length | (uint64_t)id << 32 | UINT64_C(1) << 40);
    size_t size = weft_tcp_frame_size(length);
    bool gather = size <= SHORT_FRAME && tx->tail + size <= BATCH;

    /* A buffer that is not due holds only WEFT_MORE frames, which the next frame sends off. */
    if (gather && !(flags & WEFT_MORE) && !atomic_load_explicit(&tx->due, memory_order_relaxed))
        gather = tx->streak >= BURST_WRITES && in_burst(link);
    if (!gather && write_now(link, header, iov, count, length))
        return true;
    if (tx->error || size > SHORT_FRAME || tx->tail + size > BATCH || !have_buffer(link))
        return false;
    flatten(tx->buffer + tx->tail, header, iov, count, size);
    tx->tail += size;
    return true;
}

/* ---- The worker ---- */

int weft_tcp_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                   size_t length, uint32_t flags)
{
    weft_tcp_link_t *link = weft_tcp_link(tl);
    bool took;

    pthread_mutex_lock(&link->tx.lock);
    took = link->state == WEFT_TCP_OPEN && !link->tx.error &&
           take(link, id, iov, count, length, flags);
    link->tx.blocked |= !took;
    if (link->state == WEFT_TCP_OPEN && (!took || !(flags & WEFT_MORE)))
        make_due(link);
    pthread_mutex_unlock(&link->tx.lock);
    tl->sent += took;
    return took ? 0 : -EAGAIN;
}

int weft_tcp_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    return weft_tcp_sendv(tl, id, &(struct iovec){(void *)data, length}, 1, length, flags);
}

int weft_tcp_room(weft_tl_link_t *tl)
{
    weft_tcp_link_t *link = weft_tcp_link(tl);
    bool room;

    pthread_mutex_lock(&link->tx.lock);
    room = link->state == WEFT_TCP_OPEN && !link->tx.error &&
           link->tx.tail + weft_tcp_frame_size(WEFT_TL_MIN_SEGMENT) <= BATCH;
    link->tx.blocked |= !room;
    pthread_mutex_unlock(&link->tx.lock);
    return room ? 0 : -EAGAIN;
}

/* Writes the buffer, gives it back once it is empty, and unblocks the core. Returns 1 if any of
 * that happened. */
int weft_tcp_push(weft_tcp_link_t *link)
{
    weft_tcp_tx_t *tx = &link->tx;
    bool writable = false, moved;
    uint32_t before;

    pthread_mutex_lock(&tx->lock);
    before = tx->tail - tx->head;
    if (write_backlog(link)) {
        weft_tcp_buffer_put(link->iface, &tx->buffer);
        weft_list_remove(&link->dirty_node);
        writable = tx->blocked;
        tx->blocked = false;
    }
    moved = tx->tail - tx->head != before;
    make_due(link);
    pthread_mutex_unlock(&tx->lock);
    if (writable)
        link->iface->tl.worker->up->writable(&link->tl);
    return moved || writable;
}

/* What stays in the buffer is due, and the event thread wakes a blocked worker once it is out. */
int weft_tcp_push_before_sleep(weft_tcp_link_t *link)
{
    bool busy;

    pthread_mutex_lock(&link->tx.lock);
    busy = write_backlog(link) && link->tx.blocked;
    make_due(link);
    pthread_mutex_unlock(&link->tx.lock);
    return busy ? -EBUSY : 0;
}

/* ---- The event thread ---- */

/* True if the buffer is empty afterwards. The caller holds `tx.lock`. */
static bool write_for_worker(weft_tcp_link_t *link)
{
    if (!link->tx.tail)
        return true;
    if (!write_backlog(link)) {
        weft_watch_modify(link->iface->env, &link->watch, EPOLLOUT | EPOLLONESHOT);
        return false;
    }
    if (link->tx.blocked)
        weft_task_post(&link->task);
    return true;
}

/* A worker that holds the lock may leave the buffer as it is, so the backstop tries again. */
bool weft_tcp_drain(weft_tcp_link_t *link)
{
    bool empty;

    if (pthread_mutex_trylock(&link->tx.lock) != 0) {
        start_backstop(link->iface);
        return false;
    }
    empty = write_for_worker(link);
    pthread_mutex_unlock(&link->tx.lock);
    return empty;
}

void weft_tcp_drain_due(weft_tcp_iface_t *iface)
{
    weft_list_each (node, &iface->links) {
        weft_tcp_link_t *link = weft_container_of(node, weft_tcp_link_t, node);

        if (link->fd >= 0 && atomic_load(&link->tx.due))
            weft_tcp_drain(link);
    }
}

void weft_tcp_socket_has_room(weft_watch_t *watch, uint32_t events)
{
    (void)events;
    weft_tcp_drain(weft_container_of(watch, weft_tcp_link_t, watch));
}

void weft_tcp_backstop_expired(weft_watch_t *watch, uint32_t events)
{
    weft_tcp_iface_t *iface = weft_container_of(watch, weft_tcp_iface_t, backstop);
    uint64_t expirations;

    (void)events;
    if (read(iface->backstop_fd, &expirations, sizeof(expirations)) < 0)
        return;
    atomic_store(&iface->backstop_running, false); /* pairs with make_due() */
    weft_tcp_drain_due(iface);
}

/* A worker that is writing, or a buffer that is waiting, gives the peer other bytes to hear. */
void weft_tcp_heartbeat(weft_tcp_link_t *link)
{
    weft_tcp_tx_t *tx = &link->tx;
    struct iovec iov[2];

    if (pthread_mutex_trylock(&tx->lock) != 0)
        return;
    if (tx->tail) {
        write_for_worker(link);
    } else if (!tx->error) {
        tx->beat_owed = tx->beat_owed ? tx->beat_owed : WEFT_TCP_HEADER;
        write_behind_backlog(link, iov, 2);
    }
    pthread_mutex_unlock(&tx->lock);
}
