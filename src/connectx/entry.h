/* The steps of writing a send-queue entry and ringing for it, inline for the short sends. */
#ifndef WEFT_CONNECTX_ENTRY_H
#define WEFT_CONNECTX_ENTRY_H

#include <endian.h>

#include "connectx/rings.h"

enum {
    SEGMENT = 16, /* an entry is made of segments, and its control segment counts them */
    INLINE_HEAD = 4,
};

/* The first two words of an entry at the head are its start, and also its doorbell. */

static inline __be32 first_word(const weft_mlx5_link_t *link, uint32_t operation)
{
    return htobe32((link->rc.head & 0xffff) << 8 | operation);
}

static inline __be32 second_word(const weft_mlx5_link_t *link, uint32_t segments)
{
    return link->sq.qp_field | htobe32(segments);
}

static inline void write_flags(uint8_t *entry, uint32_t flags, uint32_t imm)
{
    uint32_t *words = (uint32_t *)(void *)entry;

    words[2] = htobe32(flags);
    words[3] = htole32(imm);
}

/* Those of a control segment and so much inline data. */
static inline uint32_t short_segments(size_t length)
{
    return (uint32_t)(length + INLINE_HEAD + 2 * SEGMENT - 1) / SEGMENT;
}

static inline __attribute__((always_inline)) void write_inline(uint8_t *at, const void *data,
                                                               size_t length)
{
    *(uint32_t *)(void *)at = htobe32((uint32_t)length | MLX5_INLINE_SEG);
    weft_copy_short(at + INLINE_HEAD, data, length);
}

static inline void write_record(const weft_mlx5_link_t *link, uint32_t head)
{
    udma_to_device_barrier(); /* the entry, before the record that shows it */
    *(volatile __be32 *)link->sq.record = htobe32(head & 0xffff);
    mmio_wc_start(); /* the record, before the register */
}

static inline void end_ring(weft_mlx5_iface_t *iface, const weft_mlx5_link_t *link)
{
    mmio_flush_writes();
    iface->half ^= link->sq.blueflame;
}

static inline void copy_block(uint8_t *to, const uint8_t *from)
{
    typedef uint64_t chunk_t __attribute__((vector_size(16), may_alias));

    /* In order and whole, so that the processor combines them into one bus write. */
#pragma GCC unroll 4
    for (size_t i = 0; i < WEFT_MLX5_BLOCK / sizeof(chunk_t); i++)
        ((volatile chunk_t *)(void *)to)[i] = ((const chunk_t *)(const void *)from)[i];
}

#endif
