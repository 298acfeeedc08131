/* The ring writer's slow path. */
#include "base/ring.h"

bool weft_ring_make_room(weft_ring_writer_t *writer, size_t length)
{
    size_t need = weft_ring_span(length) + WEFT_RING_HEADER;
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
