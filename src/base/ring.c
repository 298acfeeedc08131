/* The ring writer's longer paths. */
#include "base/ring.h"

bool weft_ring_make_room(weft_ring_writer_t *writer, size_t length)
{
    size_t need = weft_ring_span(length + WEFT_RING_MAX_GAP) + WEFT_RING_HEADER;
    size_t offset = (size_t)(writer->at - writer->start), to_end = writer->size - offset;
    uint64_t used = writer->lap + offset - __atomic_load_n(writer->consumed, __ATOMIC_ACQUIRE);
    size_t unused = used <= writer->size ? writer->size - used : 0;

    if (need > to_end) {
        if (unused < to_end + need)
            return false;
        __atomic_store_n((uint64_t *)(void *)writer->start, 0, __ATOMIC_RELAXED);
        /* Pairs with the acquire in weft_ring_peek(): the zero comes first. */
        __atomic_store_n((uint64_t *)(void *)writer->at, WEFT_RING_WRAP, __ATOMIC_RELEASE);
        writer->at = writer->start;
        writer->lap += writer->size;
        unused -= to_end;
        to_end = writer->size;
    }
    if (unused < need)
        return false;
    writer->room = (unused < to_end ? unused : to_end) - WEFT_RING_HEADER;
    return true;
}

void weft_ring_write(weft_ring_writer_t *writer, uint32_t id, const struct iovec *iov, size_t count,
                     size_t length)
{
    uint8_t *to = writer->at + WEFT_RING_HEADER;
    const struct iovec *last;
    size_t gap;

    if (length < WEFT_LONG_COPY) {
        weft_gather(to, iov, count);
        weft_ring_commit(writer, id, 0, length);
        for (size_t at = 0; at < length + WEFT_RING_HEADER; at += WEFT_RING_LINE)
            weft_prefetch_to_write((uintptr_t)to + 2 * (size_t)WEFT_RING_AHEAD + at);
        return;
    }
    /* A copy moves whole lines, without reading them first, only if both ends are aligned alike. */
    last = &iov[count - 1];
    gap =
        ((uintptr_t)last->iov_base - ((uintptr_t)to + length - last->iov_len)) & WEFT_RING_MAX_GAP;
    to += gap;
    for (size_t i = 0; i < count; to += iov[i++].iov_len)
        weft_copy_leaving(to, iov[i].iov_base, iov[i].iov_len);
    weft_ring_commit(writer, id, gap, length);
}
