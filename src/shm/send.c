/* The writing side of a link. */
#include <errno.h>

#include "shm/shm.h"

void weft_shm_signal_peer(weft_shm_link_t *link)
{
    if (weft_shm_wakeup_set(link->peer_wakeup, link->peer_bit))
        weft_shm_wake(link);
}

static __attribute__((noinline)) int notify(weft_shm_link_t *link, uint32_t mode)
{
    if (mode != WEFT_SHM_COLD) {
        if (!__atomic_load_n(&link->out->takes_barriers, __ATOMIC_RELAXED) &&
            weft_shm_barriers_work())
            __atomic_store_n(&link->out->takes_barriers, 1, __ATOMIC_RELAXED);
        /* Pairs with the fence in cool(): it sees the record, or this sees the link cold. */
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        mode = __atomic_load_n(&link->out->mode, __ATOMIC_RELAXED);
    }
    if (mode == WEFT_SHM_COLD)
        weft_shm_signal_peer(link);
    return 0;
}

static inline int sent(weft_shm_link_t *link)
{
    uint32_t mode;

    link->tl.sent++;
    /* Pairs with weft_shm_barrier() in cool(), which turns it into a full fence when needed. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    mode = __atomic_load_n(&link->out->mode, __ATOMIC_RELAXED);
    return __builtin_expect(mode == WEFT_SHM_UNFENCED, 1) ? 0 : notify(link, mode);
}

void weft_shm_notify(weft_shm_link_t *link)
{
    sent(link);
    link->tl.sent--;
}

static int reserve(weft_shm_link_t *link, size_t length)
{
    if (weft_ring_fits(&link->writer, length))
        return 0;
    if (link->reading && weft_ring_make_room(&link->writer, length))
        return 0;
    if (link->reading && !link->blocked) {
        /* Pairs with the fence in publish(): it sees this flag, or this sees its position. */
        __atomic_store_n(&link->out->wants_room, 1, __ATOMIC_RELAXED);
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        if (weft_ring_make_room(&link->writer, length))
            return 0;
    }
    link->blocked = true;
    return -EAGAIN;
}

static __attribute__((noinline)) int send_any(weft_tl_link_t *tl, uint32_t id, const void *data,
                                              size_t length)
{
    return weft_shm_sendv(tl, id, &(struct iovec){(void *)data, length}, 1, length, 0);
}

int weft_shm_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    weft_shm_link_t *link = weft_shm_link(tl);

    (void)flags;
    if (__builtin_expect(length > WEFT_SHORT_COPY || !weft_ring_fits(&link->writer, length), 0))
        return send_any(tl, id, data, length);
    weft_ring_write_short(&link->writer, id, data, length);
    return sent(link);
}

int weft_shm_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                   size_t length, uint32_t flags)
{
    weft_shm_link_t *link = weft_shm_link(tl);

    (void)flags;
    if (reserve(link, length))
        return -EAGAIN;
    weft_ring_write(&link->writer, id, iov, count, length);
    return sent(link);
}

void *weft_shm_reserve(weft_tl_link_t *tl, size_t length)
{
    weft_shm_link_t *link = weft_shm_link(tl);

    return reserve(link, length) ? NULL : weft_ring_place(&link->writer);
}

void weft_shm_commit(weft_tl_link_t *tl, uint32_t id, size_t length, uint32_t flags)
{
    weft_shm_link_t *link = weft_shm_link(tl);

    (void)flags;
    weft_ring_commit(&link->writer, id, weft_ring_gap(&link->writer), length);
    sent(link);
}

int weft_shm_room(weft_tl_link_t *tl)
{
    return reserve(weft_shm_link(tl), WEFT_TL_MIN_SEGMENT);
}
