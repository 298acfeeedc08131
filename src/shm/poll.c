/* The reading side: polls the hot links and the wake-up word, and moves links between the two. */
#include <errno.h>

#include "shm/shm.h"

enum {
    BUDGET = 256,        /* records from one link in one poll */
    SWEEP_POLLS = 65536, /* a hot link that is idle for so many polls goes cold */
    /* A link drops its writer's fence after so many records. membarrier() interrupts other
     * processors, and this makes it at most so rare. */
    RECORDS_TO_UNFENCE = 1024,
    /* A reader that has caught up with a one-way stream of so many records leaves the ring alone
     * for so many nanoseconds. Each look would take a cache line from under the writer. */
    STREAM = 64,
    REST = 500,
};

static void set_mode(weft_shm_link_t *link, weft_shm_mode_t mode)
{
    link->mode = mode;
    __atomic_store_n(&link->in->mode, mode, __ATOMIC_RELAXED);
}

static void signal_self(weft_shm_link_t *link)
{
    weft_shm_wakeup_set(weft_shm_iface(link->tl.iface)->wakeup, link->bit);
}

/* Runs once for each quarter of the ring. */
static __attribute__((noinline)) void publish(weft_shm_link_t *link)
{
    /* Pairs with the fence in reserve(). */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (__atomic_load_n(&link->in->wants_room, __ATOMIC_RELAXED) &&
        __atomic_exchange_n(&link->in->wants_room, 0, __ATOMIC_SEQ_CST))
        weft_shm_signal_peer(link);
}

static void consider_unfencing(weft_shm_link_t *link)
{
    link->heated_at = link->tl.received;
    if (weft_shm_barriers_work() && __atomic_load_n(&link->in->takes_barriers, __ATOMIC_RELAXED))
        set_mode(link, WEFT_SHM_UNFENCED);
}

static __attribute__((noinline)) void take_other(weft_shm_link_t *link, uint64_t header)
{
    size_t length;
    void *record = weft_ring_take_own(&link->reader, header, &length);

    if (record) {
        link->swept_at = UINT64_MAX; /* it is not idle */
        weft_shm_grant_favour(link, record, length);
        return;
    }
    weft_shm_stop_reading(link);
    weft_shm_break(link, -EPROTO, "the shared ring is damaged: look for a stray write");
}

static __attribute__((noinline)) int receive(weft_shm_link_t *link, uint64_t header)
{
    /* After a wait the record is likely alone, and a look past it would delay its answer. */
    int count = 0, budget = link->waited ? 1 : BUDGET;

    link->waited = link->tl.out_of_receives = false;
    do {
        if (__builtin_expect(!weft_ring_deliver(&link->reader, header, &link->tl), 0))
            take_other(link, header);
        if (__builtin_expect(!link->reading, 0))
            return count + 1;
        if (weft_ring_publish(&link->reader))
            publish(link);
    } while (++count < budget && !link->tl.out_of_receives &&
             (header = weft_ring_peek(&link->reader)));
    if (link->mode == WEFT_SHM_FENCED && link->tl.received - link->heated_at >= RECORDS_TO_UNFENCE)
        consider_unfencing(link);
    return count;
}

static __attribute__((noinline)) int caught_up(weft_shm_link_t *link)
{
    uint64_t batch = link->tl.received - link->caught_up_at; /* 1 in a slow stream */

    link->caught_up_at = link->tl.received;
    link->waited = true;
    if (link->stream_sent != link->tl.sent) {
        link->stream_sent = link->tl.sent;
        link->stream_start = link->tl.received;
    } else if (link->tl.received - link->stream_start > STREAM && batch > 1) {
        link->rests_until = weft_now() + REST;
    }
    return 0;
}

/* It counts as work, since there may be some. */
static __attribute__((noinline)) int rest(weft_shm_link_t *link)
{
    if (weft_now() >= link->rests_until)
        link->rests_until = 0;
    return 1;
}

static inline int poll_link(weft_shm_link_t *link)
{
    uint64_t header;

    if (__builtin_expect(link->rests_until != 0, 0))
        return rest(link);
    header = weft_ring_peek(&link->reader);
    if (header)
        return receive(link, header);
    return __builtin_expect(link->waited, 1) ? 0 : caught_up(link);
}

void weft_shm_drain(weft_shm_link_t *link)
{
    /* A ring holds no more than this, so a writer that lives on cannot keep the worker here. */
    for (size_t polls = link->ring_size / WEFT_RING_HEADER + 1; polls; polls--) {
        uint64_t header = link->reading ? weft_ring_peek(&link->reader) : 0;

        if (!header)
            break;
        receive(link, header);
    }
}

/* ---- Hot and cold ---- */

static void heat(weft_shm_iface_t *iface, weft_shm_link_t *link)
{
    iface->hot[iface->hot_count++] = link;
    link->heated_at = link->tl.received;
    link->swept_at = UINT64_MAX;
    set_mode(link, WEFT_SHM_FENCED);
}

/* Makes the hot links from `keep` on cold. A record that its writer did not signal is seen. */
static void cool(weft_shm_iface_t *iface, uint32_t keep)
{
    bool unfenced = false;

    for (uint32_t i = keep; i < iface->hot_count; i++) {
        unfenced |= iface->hot[i]->mode == WEFT_SHM_UNFENCED;
        set_mode(iface->hot[i], WEFT_SHM_COLD);
        iface->hot[i]->rests_until = 0;
    }
    /* These pair with notify() and sent(). */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (unfenced)
        weft_shm_barrier();
    while (iface->hot_count > keep) {
        weft_shm_link_t *link = iface->hot[--iface->hot_count];

        if (weft_ring_peek(&link->reader))
            signal_self(link);
    }
}

/* Cools the links that have been idle since the last sweep. One stays, as it costs no more. */
static __attribute__((noinline)) void sweep(weft_shm_iface_t *iface)
{
    uint32_t busy = 0;

    iface->polls_to_sweep = SWEEP_POLLS;
    for (uint32_t i = 0; i < iface->hot_count; i++) {
        weft_shm_link_t *link = iface->hot[i];

        if (link->swept_at == link->tl.received)
            continue;
        link->swept_at = link->tl.received;
        iface->hot[i] = iface->hot[busy];
        iface->hot[busy++] = link;
    }
    if (iface->hot_count > 1 && busy < iface->hot_count)
        cool(iface, busy ? busy : 1);
}

static uint64_t peek_cold(const weft_shm_link_t *link)
{
    return link->reading && link->mode == WEFT_SHM_COLD ? weft_ring_peek(&link->reader) : 0;
}

static int serve(weft_shm_iface_t *iface, weft_shm_link_t *link)
{
    int count = link->reading ? weft_shm_help(link) : 0;
    uint64_t header;

    if (link->reading && link->sharing)
        count += weft_shm_share_poll(link);
    header = peek_cold(link);
    if (header) {
        if (iface->hot_count < WEFT_SHM_HOT)
            heat(iface, link);
        count += receive(link, header);
        if (peek_cold(link))
            signal_self(link);
    }
    if (link->reading && link->blocked &&
        !__atomic_load_n(&link->out->wants_room, __ATOMIC_RELAXED)) {
        link->blocked = false;
        iface->tl.worker->up->writable(&link->tl);
        count++;
    }
    return count;
}

/* Links enter and leave the table only in their tasks, so a callback cannot break the walk. */
static int serve_bits(weft_shm_iface_t *iface, uint64_t bits, uint32_t first)
{
    int count = 0;

    for (; bits; bits &= bits - 1) {
        uint32_t bit = first + (uint32_t)__builtin_ctzll(bits);

        for (weft_hash_node_t *node = NULL; (node = weft_hash_find(&iface->by_bit, bit, node));)
            count += serve(iface, weft_container_of(node, weft_shm_link_t, by_bit));
    }
    return count;
}

static int serve_group(weft_shm_iface_t *iface, uint32_t group)
{
    uint64_t *words = iface->wakeup->groups[group];
    int count = 0;

    for (uint32_t i = 0; i < WEFT_SHM_GROUP_WORDS; i++)
        if (__atomic_load_n(&words[i], __ATOMIC_RELAXED))
            count += serve_bits(iface, __atomic_exchange_n(&words[i], 0, __ATOMIC_SEQ_CST),
                                WEFT_SHM_DIRECT_BITS + (group * WEFT_SHM_GROUP_WORDS + i) * 64);
    return count;
}

static __attribute__((noinline)) int serve_wakeups(weft_shm_iface_t *iface)
{
    /* Pairs with weft_shm_wakeup_set(). */
    uint64_t bits =
        __atomic_exchange_n(&iface->wakeup->word, 0, __ATOMIC_SEQ_CST) & ~WEFT_SHM_ASLEEP;
    int count = serve_bits(iface, bits & ((UINT64_C(1) << WEFT_SHM_DIRECT_BITS) - 1), 0);

    for (bits >>= WEFT_SHM_DIRECT_BITS; bits; bits &= bits - 1)
        count += serve_group(iface, (uint32_t)__builtin_ctzll(bits));
    return count;
}

int weft_shm_progress(weft_tl_iface_t *tl)
{
    weft_shm_iface_t *iface = weft_shm_iface(tl);
    int count = 0;

    for (uint32_t i = 0; i < iface->hot_count; i++)
        count += poll_link(iface->hot[i]);
    if (__builtin_expect(__atomic_load_n(&iface->wakeup->word, __ATOMIC_RELAXED) != 0, 0))
        count += serve_wakeups(iface);
    if (__builtin_expect(iface->polls_to_sweep-- == 0, 0))
        sweep(iface);
    return count;
}

int weft_shm_arm(weft_tl_iface_t *tl)
{
    weft_shm_iface_t *iface = weft_shm_iface(tl);
    struct mmsghdr wakes[16] = {0};
    uint64_t word = 0;

    recvmmsg(tl->fd, wakes, sizeof(wakes) / sizeof(wakes[0]), MSG_DONTWAIT, NULL);
    if (iface->hot_count)
        cool(iface, 0);
    /* Pairs with weft_shm_wakeup_set(): this sees its bit, or it sees the worker asleep. */
    __atomic_compare_exchange_n(&iface->wakeup->word, &word, WEFT_SHM_ASLEEP, false,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return word & ~WEFT_SHM_ASLEEP ? -EBUSY : 0;
}

void weft_shm_start_reading(weft_shm_link_t *link)
{
    link->reading = true;
    weft_hash_add(&weft_shm_iface(link->tl.iface)->by_bit, &link->by_bit, link->bit);
    signal_self(link); /* for what came before, and for a sender that waits */
}

void weft_shm_stop_reading(weft_shm_link_t *link)
{
    weft_shm_iface_t *iface = weft_shm_iface(link->tl.iface);

    link->reading = false;
    link->writer.room = 0;
    for (uint32_t i = 0; i < iface->hot_count; i++)
        if (iface->hot[i] == link)
            iface->hot[i] = iface->hot[--iface->hot_count];
}
