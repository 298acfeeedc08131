/* Writes send-queue entries, and rings the doorbell. */
#include <endian.h>

#include "connectx/entry.h"

enum {
    ONE_BLOCK = WEFT_MLX5_BLOCK - SEGMENT - INLINE_HEAD, /* the inline data that fits one block */
    EXTENDED_ATOMIC = 0x08, /* in the opcode's modifier, with log2(width) - 2 */
};

/* ---- Doorbells ---- */

/* The card then fetches the entries from memory. */
static void ring_plainly(weft_mlx5_iface_t *iface, const weft_mlx5_link_t *link, const void *entry,
                         uint32_t head)
{
    uint64_t start;

    memcpy(&start, entry, sizeof(start));
    write_record(link, head);
    *(volatile uint64_t *)(void *)(link->sq.doorbell + iface->half) = start;
    end_ring(iface, link);
}

void weft_mlx5_ring_late(weft_mlx5_iface_t *iface)
{
    ring_plainly(iface, iface->unrung, iface->unrung_entry, iface->unrung->rc.head);
    iface->unrung = NULL;
}

__attribute__((noinline)) void weft_mlx5_ring(weft_mlx5_link_t *link, uint32_t head,
                                              uint32_t blocks, bool more)
{
    weft_mlx5_iface_t *iface = weft_mlx5_iface(link->rc.tl.iface);
    bool alone = iface->unrung != link;

    if (iface->unrung && alone)
        weft_mlx5_ring_late(iface);
    iface->unrung = more ? link : NULL;
    iface->unrung_entry = weft_mlx5_block(link, head);
    if (more)
        return;
    if (!alone || blocks * WEFT_MLX5_BLOCK > link->sq.blueflame) {
        ring_plainly(iface, link, weft_mlx5_block(link, head), head + blocks);
        return;
    }
    write_record(link, head + blocks);
    for (uint32_t i = 0; i < blocks; i++)
        copy_block(link->sq.doorbell + iface->half + i * WEFT_MLX5_BLOCK,
                   weft_mlx5_block(link, head + i));
    end_ring(iface, link);
}

/* ---- Entries ---- */

static inline uint64_t start_of(const weft_mlx5_link_t *link, uint32_t operation, uint32_t segments)
{
    return htole64(le32toh(first_word(link, operation)) |
                   (uint64_t)le32toh(second_word(link, segments)) << 32);
}

/* Last, so that an entry which bears its number is whole, where no record says so. */
static inline void write_start(uint8_t *entry, uint64_t start)
{
    __atomic_store_n((uint64_t *)(void *)entry, start, __ATOMIC_RELEASE);
}

static inline bool is_short(const weft_mlx5_link_t *link, size_t length)
{
    return length - 1 < ONE_BLOCK && weft_rc_may_send_plain(&link->rc, 1);
}

/* Writes all but the start of a send of one block. */
static inline __attribute__((always_inline)) void write_short(const weft_mlx5_link_t *link,
                                                              uint8_t *entry, uint32_t id,
                                                              const void *data, size_t length)
{
    write_flags(entry, 0, link->rc.imm | id);
    write_inline(entry + SEGMENT, data, length);
}

int weft_mlx5_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    weft_mlx5_link_t *link = weft_mlx5_link(weft_rc_link(tl));
    weft_mlx5_iface_t *iface = weft_mlx5_iface(tl->iface);
    uint32_t head = link->rc.head;
    uint8_t *entry = weft_mlx5_block(link, head);

    if (__builtin_expect(!is_short(link, length), 0))
        return weft_rc_send(tl, id, data, length, flags);
    ((__be32 *)(void *)entry)[0] = first_word(link, MLX5_OPCODE_SEND_IMM);
    ((__be32 *)(void *)entry)[1] = second_word(link, short_segments(length));
    write_short(link, entry, id, data, length);
    weft_rc_count_plain(&link->rc, 1);
    if (__builtin_expect(flags || iface->unrung || !link->sq.blueflame, 0)) {
        weft_mlx5_ring(link, head, 1, flags);
        return 0;
    }
    write_record(link, head + 1);
    copy_block(link->sq.doorbell + iface->half, entry);
    end_ring(iface, link);
    return 0;
}

int weft_mlx5_send_unrecorded(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                              uint32_t flags)
{
    weft_mlx5_link_t *link = weft_mlx5_link(weft_rc_link(tl));
    uint32_t head = link->rc.head;
    uint8_t *entry = weft_mlx5_block(link, head);
    uint64_t start;

    if (__builtin_expect(!is_short(link, length), 0))
        return weft_rc_send(tl, id, data, length, flags);
    write_short(link, entry, id, data, length);
    start = start_of(link, MLX5_OPCODE_SEND_IMM, short_segments(length));
    write_start(entry, start);
    weft_rc_count_plain(&link->rc, 1);
    if (__builtin_expect(flags || weft_mlx5_iface(tl->iface)->unrung || link->sq.recorded, 0)) {
        weft_mlx5_ring(link, head, 1, flags);
        return 0;
    }
    mmio_wc_start(); /* the entry, before the register */
    *(volatile uint64_t *)(void *)link->sq.doorbell = start;
    mmio_flush_writes();
    return 0;
}

int weft_mlx5_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                    size_t length, uint32_t flags)
{
    weft_mlx5_link_t *link = weft_mlx5_link(weft_rc_link(tl));
    const weft_rc_iface_t *iface = weft_rc_iface(tl->iface);
    uint32_t head = link->rc.head;
    uint8_t *entry = weft_mlx5_block(link, head), *bounce;

    if (length <= iface->max_inline || !weft_rc_may_send_plain(&link->rc, 1) ||
        !(bounce = weft_rc_plain_bounce(&link->rc)))
        return weft_rc_sendv(tl, id, iov, count, length, flags);
    weft_gather(bounce, iov, count);
    write_flags(entry, 0, link->rc.imm | id);
    mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)(void *)(entry + SEGMENT), (uint32_t)length,
                        iface->lkey, (uintptr_t)bounce);
    write_start(entry, start_of(link, MLX5_OPCODE_SEND_IMM, 2));
    weft_rc_count_plain(&link->rc, 1);
    weft_mlx5_ring(link, head, 1, flags & WEFT_MORE);
    return 0;
}

static uint8_t *put32(uint8_t *at, uint32_t value)
{
    value = htobe32(value);
    memcpy(at, &value, sizeof(value));
    return at + sizeof(value);
}

static uint8_t *put64(uint8_t *at, uint64_t value)
{
    return put32(put32(at, (uint32_t)(value >> 32)), (uint32_t)value);
}

static uint8_t *put_operand(uint8_t *at, uint64_t value, uint32_t width)
{
    return width == 4 ? put32(at, (uint32_t)value) : put64(at, value);
}

/*
 * Plain atomics are 64-bit add and compare-and-swap. The masked ones do the rest: a swap of the
 * bits in one mask if those in another match, and an add that carries out of no bit of its mask.
 */
static uint8_t *put_atomic(uint8_t *at, const weft_atomic_t *atomic, uint32_t *operation)
{
    uint32_t width = atomic->width, extended = (EXTENDED_ATOMIC | (width == 8)) << 24;
    uint64_t value = atomic->value, swapped = UINT64_MAX;

    if (atomic->op == WEFT_ATOMIC_ADD || atomic->op == WEFT_ATOMIC_XOR) {
        bool plain = atomic->op == WEFT_ATOMIC_ADD && width == 8;

        *operation = plain ? MLX5_OPCODE_ATOMIC_FA : extended | MLX5_OPCODE_ATOMIC_MASKED_FA;
        memset(at, 0, SEGMENT);
        put_operand(put_operand(at, value, width), atomic->op == WEFT_ATOMIC_XOR ? UINT64_MAX : 0,
                    width);
        return at + SEGMENT;
    }
    at = put_operand(put_operand(at, value, width), atomic->compare, width);
    if (atomic->op == WEFT_ATOMIC_CAS && width == 8) {
        *operation = MLX5_OPCODE_ATOMIC_CS;
        return at;
    }
    *operation = extended | MLX5_OPCODE_ATOMIC_MASKED_CS;
    if (atomic->op == WEFT_ATOMIC_AND || atomic->op == WEFT_ATOMIC_OR)
        swapped = atomic->op == WEFT_ATOMIC_AND ? ~value : value;
    return put_operand(put_operand(at, swapped, width),
                       atomic->op == WEFT_ATOMIC_CAS ? UINT64_MAX : 0, width);
}

/* Returns the entry's end. */
static uint8_t *put_segments(uint8_t *at, const weft_rc_work_t *work, uint32_t *operation)
{
    static const uint8_t opcodes[] = {
        [WEFT_RC_NOP] = MLX5_OPCODE_NOP,          [WEFT_RC_SEND] = MLX5_OPCODE_SEND_IMM,
        [WEFT_RC_WRITE] = MLX5_OPCODE_RDMA_WRITE, [WEFT_RC_READ] = MLX5_OPCODE_RDMA_READ,
        [WEFT_RC_ATOMIC] = MLX5_OPCODE_ATOMIC_CS,
    };

    *operation = opcodes[work->opcode];
    if (work->opcode > WEFT_RC_SEND)
        at = put32(put32(put64(at, work->address), work->rkey), 0);
    if (work->opcode == WEFT_RC_ATOMIC)
        at = put_atomic(at, work->atomic, operation);
    if (work->length == 0)
        return at; /* a pointer of length 0 would mean 2 GiB */
    if (!work->iov)
        return put64(put32(put32(at, work->length), work->lkey), (uintptr_t)work->local);
    at = put32(at, work->length | MLX5_INLINE_SEG);
    weft_gather(at, work->iov, work->count);
    return at + work->length;
}

static inline __attribute__((always_inline)) uint32_t post(weft_rc_link_t *rc,
                                                           const weft_rc_work_t *work,
                                                           const struct mlx5_wqe_av *path,
                                                           uint32_t path_size)
{
    weft_mlx5_link_t *link = weft_mlx5_link(rc);
    /* An entry that might pass the ring's end is written here first, and copied in blocks. */
    _Alignas(SEGMENT) uint8_t aside[WEFT_MLX5_MAX_BLOCKS * WEFT_MLX5_BLOCK];
    bool wraps = (rc->head & link->sq.mask) + WEFT_MLX5_MAX_BLOCKS > link->sq.mask + 1;
    uint8_t *entry = wraps ? memset(aside, 0, sizeof(aside)) : weft_mlx5_block(link, rc->head);
    uint32_t operation;
    uint32_t size = (uint32_t)(put_segments(entry + SEGMENT + path_size, work, &operation) - entry);
    uint32_t blocks = (size + WEFT_MLX5_BLOCK - 1) / WEFT_MLX5_BLOCK;

    if (path)
        memcpy(entry + SEGMENT, path, path_size);
    write_flags(entry,
                (work->signal ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
                    (work->fence ? MLX5_WQE_CTRL_FENCE : 0),
                work->imm);
    for (uint32_t i = 0; wraps && i < blocks; i++)
        memcpy(weft_mlx5_block(link, rc->head + i), aside + i * WEFT_MLX5_BLOCK, WEFT_MLX5_BLOCK);
    write_start(weft_mlx5_block(link, rc->head),
                start_of(link, operation, (size + SEGMENT - 1) / SEGMENT));
    weft_mlx5_ring(link, rc->head, blocks, work->more);
    return blocks;
}

uint32_t weft_mlx5_post(weft_rc_link_t *rc, const weft_rc_work_t *work)
{
    return post(rc, work, NULL, 0);
}

uint32_t weft_mlx5_post_to(weft_rc_link_t *rc, const weft_rc_work_t *work,
                           const struct mlx5_wqe_av *path, uint32_t path_size)
{
    return post(rc, work, path, path_size);
}
