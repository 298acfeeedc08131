/*
 * The buffers of --layout. In both `iov` and `strided`, a message lies in blocks with gaps of the
 * same length between them. An iovec describes those in the one, and two callbacks in the other.
 *
 * Each buffer starts with room for the message in one piece, where --verify makes and checks it.
 * The blocks follow, and then the iovec.
 *
 * With `blocks`, a put or a get is a vector. The message lies in one piece on both sides, but its
 * blocks are listed in a scattered order. The iovec follows it, and then the remote ranges.
 */
#include <string.h>

#include "tools/perf/perf.h"

enum { PAGE = 4096, BLOCK = 256, VECTOR_BLOCK = 16 << 10 };

const char *const perf_layouts[] = {"contiguous", "iov", "strided", "blocks", NULL};

bool perf_find_layout(const char *name, perf_layout_t *layout)
{
    for (*layout = PERF_CONTIGUOUS; perf_layouts[*layout]; ++*layout)
        if (strcmp(perf_layouts[*layout], name) == 0)
            return true;
    return false;
}

static uint64_t in_pages(uint64_t bytes)
{
    return (bytes / PAGE + 1) * PAGE;
}

static bool is_vector(const perf_side_t *side)
{
    return side->options.layout == PERF_BLOCKS;
}

static bool has_gaps(const perf_side_t *side)
{
    return side->options.layout != PERF_CONTIGUOUS && !is_vector(side);
}

static uint64_t block_count(const perf_side_t *side)
{
    uint64_t block = is_vector(side) ? VECTOR_BLOCK : BLOCK;

    return (side->size + block - 1) / block;
}

static uint8_t *blocks_of(const perf_side_t *side, uint8_t *buffer)
{
    return buffer + in_pages(side->size);
}

static struct iovec *iov_of(const perf_side_t *side, uint8_t *buffer)
{
    return (struct iovec *)(void *)(buffer + (has_gaps(side) ? 3 : 1) * in_pages(side->size));
}

static weft_range_t *ranges_of(const perf_side_t *side, uint8_t *buffer)
{
    return (weft_range_t *)(void *)(iov_of(side, buffer) + block_count(side));
}

uint64_t perf_buffer_bytes(const perf_side_t *side)
{
    if (side->options.layout == PERF_CONTIGUOUS)
        return in_pages(side->size);
    return (has_gaps(side) ? 3 : 1) * in_pages(side->size) +
           in_pages(block_count(side) * (sizeof(struct iovec) + sizeof(weft_range_t)));
}

static void scatter(const perf_side_t *side, uint8_t *buffer)
{
    const uint64_t prime = 2654435761; /* above any count, so that each block comes once */

    for (uint64_t i = 0; i < block_count(side); i++) {
        uint64_t at = i * prime % block_count(side) * VECTOR_BLOCK;
        uint64_t length = side->size - at < VECTOR_BLOCK ? side->size - at : VECTOR_BLOCK;

        iov_of(side, buffer)[i] = (struct iovec){perf_twin(buffer) + at, length};
        ranges_of(side, buffer)[i] = (weft_range_t){at, length};
    }
}

void perf_buffer_prepare(const perf_side_t *side, uint8_t *buffer)
{
    if (is_vector(side))
        scatter(side, buffer);
    for (uint64_t i = 0; side->options.layout == PERF_IOV && i < block_count(side); i++) {
        uint64_t left = side->size - i * BLOCK;

        iov_of(side, buffer)[i] = (struct iovec){blocks_of(side, perf_twin(buffer)) + 2 * i * BLOCK,
                                                 left < BLOCK ? left : BLOCK};
    }
}

static inline void copy_blocks(uint8_t *blocks, size_t offset, uint8_t *packed, size_t length,
                               bool out)
{
    for (size_t take; length; offset += take, packed += take, length -= take) {
        uint8_t *place = blocks + offset + offset / BLOCK * BLOCK;

        take = BLOCK - offset % BLOCK < length ? BLOCK - offset % BLOCK : length;
        if (take == BLOCK) /* a constant length is copied without a call */
            memcpy(out ? packed : place, out ? place : packed, BLOCK);
        else
            memcpy(out ? packed : place, out ? place : packed, take);
    }
}

static int pack(void *blocks, size_t offset, void *to, size_t length)
{
    copy_blocks(blocks, offset, to, length, true);
    return 0;
}

static int unpack(void *blocks, size_t offset, const void *from, size_t length)
{
    copy_blocks(blocks, offset, (uint8_t *)from, length, false);
    return 0;
}

const weft_transfer_t *perf_transfer(perf_side_t *side, uint8_t *buffer, weft_tag_info_t *info)
{
    weft_transfer_t *transfer = &side->transfer;

    *transfer = (weft_transfer_t){.size = sizeof(*transfer), .info = info};
    if (is_vector(side)) {
        transfer->ranges = ranges_of(side, buffer);
        transfer->range_count = block_count(side);
    }
    if (side->options.layout == PERF_CONTIGUOUS)
        transfer->buffer =
            (weft_buffer_t){WEFT_BUFFER_BYTES, .bytes = {perf_twin(buffer), side->size}};
    else if (side->options.layout != PERF_STRIDED)
        transfer->buffer =
            (weft_buffer_t){WEFT_BUFFER_IOV, .iov = {iov_of(side, buffer), block_count(side)}};
    else
        transfer->buffer = (weft_buffer_t){
            WEFT_BUFFER_PACKED, .packed = {pack, unpack, blocks_of(side, buffer), side->size}};
    return transfer;
}

/* Copies the part of a buffer that Weft is given to its twin, or back. */
static void mirror(perf_side_t *side, uint8_t *buffer, bool to_twin)
{
    uint8_t *own = has_gaps(side) ? blocks_of(side, buffer) : buffer, *twin = perf_twin(own);

    if (twin != own)
        perf_check(side, weft_memory_copy(side->context, to_twin ? twin : own, to_twin ? own : twin,
                                          has_gaps(side) ? 2 * side->size : side->size));
}

void perf_buffer_fill(perf_side_t *side, uint8_t *buffer, uint64_t message)
{
    perf_pattern_fill(side, buffer, message);
    if (has_gaps(side))
        unpack(blocks_of(side, buffer), 0, buffer, side->size);
    mirror(side, buffer, true);
}

void perf_buffer_check(perf_side_t *side, uint8_t *buffer, uint64_t message)
{
    mirror(side, buffer, false);
    if (has_gaps(side))
        pack(blocks_of(side, buffer), 0, buffer, side->size);
    perf_pattern_check(side, buffer, message);
}
