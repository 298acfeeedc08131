/*
 * A ring of variable-length records with one writer and one reader, who may be processes.
 *
 * A record is an 8-byte header, perhaps a gap, and its data, rounded up to 8 bytes. It never wraps.
 * The reader polls the place of the next header, where 0 means empty, so a message costs no shared
 * index. The writer zeroes the following header before it stores this one: old data never looks
 * new. The reader publishes its position once a quarter of the ring, and a record is at most a
 * quarter long, so an empty ring always has room.
 */
#ifndef WEFT_BASE_RING_H
#define WEFT_BASE_RING_H

#include <weft/transport.h>

#include "base/copy.h"

enum {
    WEFT_RING_HEADER = 8,
    WEFT_RING_LINE = 64,
    WEFT_RING_MAX_GAP = WEFT_RING_LINE - 8,
    WEFT_RING_AHEAD = 512, /* a writer asks so far ahead for the lines that the reader last had */
};

/* A header has the length in bits 0 to 31, the id in 32 to 39, the gap in 40 to 45, and 63 set. */
#define WEFT_RING_RECORD (UINT64_C(1) << 63)
#define WEFT_RING_OWN (UINT32_C(1) << 31) /* in the length: a record for the transport itself */
#define WEFT_RING_WRAP UINT64_MAX         /* the next record is at the start */

typedef struct weft_ring_writer {
    uint8_t *at;
    size_t room; /* from `at` on, less the next header, as far as is known */
    uint8_t *start;
    size_t size;
    uint64_t lap;             /* the position of `start`; positions only grow */
    const uint64_t *consumed; /* the reader's position */
} weft_ring_writer_t;

typedef struct weft_ring_reader {
    const uint8_t *at;
    const uint8_t *publish_at;
    const uint8_t *start;
    size_t size;
    uint64_t lap;
    uint64_t *consumed;
} weft_ring_reader_t;

static inline size_t weft_ring_max_length(size_t size)
{
    return size / 4 - 2 * WEFT_RING_HEADER - WEFT_RING_MAX_GAP;
}

static inline size_t weft_ring_span(size_t length)
{
    return (length + WEFT_RING_HEADER + 7) & ~(size_t)7;
}

/* The ring and `consumed` start as zeros. */
static inline weft_ring_writer_t weft_ring_writer(uint8_t *start, size_t size,
                                                  const uint64_t *consumed)
{
    return (weft_ring_writer_t){.at = start, .start = start, .size = size, .consumed = consumed};
}

static inline weft_ring_reader_t weft_ring_reader(const uint8_t *start, size_t size,
                                                  uint64_t *consumed)
{
    return (weft_ring_reader_t){start, start + size / 4, start, size, 0, consumed};
}

/* ---- Writing ---- */

static inline bool weft_ring_fits(const weft_ring_writer_t *writer, size_t length)
{
    return weft_ring_span(length + WEFT_RING_MAX_GAP) <= writer->room;
}

/* Looks at the reader's position, and wraps if need be. Says whether the record now fits. */
bool weft_ring_make_room(weft_ring_writer_t *writer, size_t length);

/* Publishes the record whose data the caller has put after the header at writer->at, and a gap. */
static inline void weft_ring_commit_as(weft_ring_writer_t *writer, uint64_t kind, size_t gap,
                                       size_t length)
{
    uint8_t *at = writer->at;
    size_t span = gap + weft_ring_span(length);

    writer->at = at + span;
    writer->room -= span;
    __atomic_store_n((uint64_t *)(void *)(at + span), 0, __ATOMIC_RELAXED);
    /* Pairs with the acquire in weft_ring_peek(): the data and the zero come first. */
    __atomic_store_n((uint64_t *)(void *)at, WEFT_RING_RECORD | (uint64_t)gap << 40 | kind | length,
                     __ATOMIC_RELEASE);
}

static inline void weft_ring_commit(weft_ring_writer_t *writer, uint32_t id, size_t gap,
                                    size_t length)
{
    weft_ring_commit_as(writer, (uint64_t)id << 32, gap, length);
}

/* For data that the caller packs in place. It then starts a line, as it has no source to match. */
static inline size_t weft_ring_gap(const weft_ring_writer_t *writer)
{
    return -((uintptr_t)writer->at + WEFT_RING_HEADER) & WEFT_RING_MAX_GAP;
}

static inline void *weft_ring_place(const weft_ring_writer_t *writer)
{
    return writer->at + WEFT_RING_HEADER + weft_ring_gap(writer);
}

/* Up to WEFT_SHORT_COPY bytes. */
static inline void weft_ring_write_short(weft_ring_writer_t *writer, uint32_t id, const void *data,
                                         size_t length)
{
    weft_copy_short(writer->at + WEFT_RING_HEADER, data, length);
    weft_ring_commit(writer, id, 0, length);
    weft_prefetch_to_write((uintptr_t)writer->at + WEFT_RING_AHEAD);
}

void weft_ring_write(weft_ring_writer_t *writer, uint32_t id, const struct iovec *iov, size_t count,
                     size_t length);

/* ---- Reading ---- */

/* The next header, or 0. */
static inline uint64_t weft_ring_peek(const weft_ring_reader_t *reader)
{
    return __atomic_load_n((const uint64_t *)(const void *)reader->at, __ATOMIC_ACQUIRE);
}

/*
 * Delivers the record of a header, or follows a wrap. The header may come from a broken peer,
 * so it returns false, and does nothing, if the record would leave the ring.
 */
static inline bool weft_ring_deliver(weft_ring_reader_t *reader, uint64_t header,
                                     weft_tl_link_t *link)
{
    const uint8_t *at = reader->at;
    size_t length = (uint32_t)header, gap = header >> 40 & WEFT_RING_MAX_GAP;
    size_t span = gap + weft_ring_span(length);

    if (__builtin_expect(span >= (size_t)(reader->start + reader->size - at), 0)) {
        if (header != WEFT_RING_WRAP)
            return false;
        reader->lap += reader->size;
        reader->at = reader->publish_at = reader->start;
        return true;
    }
    reader->at = at + span;
    weft_tl_deliver(link, (uint8_t)(header >> 32), at + WEFT_RING_HEADER + gap, length);
    return true;
}

/* For a header that weft_ring_deliver() has refused: passes a record of the transport's own, and
 * returns its data. NULL if it is not one. */
static inline void *weft_ring_take_own(weft_ring_reader_t *reader, uint64_t header, size_t *length)
{
    const uint8_t *at = reader->at;
    size_t gap = header >> 40 & WEFT_RING_MAX_GAP, span;

    *length = (uint32_t)header ^ WEFT_RING_OWN;
    span = gap + weft_ring_span(*length);
    if (span >= (size_t)(reader->start + reader->size - at))
        return NULL;
    reader->at = at + span;
    return (void *)(at + WEFT_RING_HEADER + gap);
}

/* Frees what was delivered, if that is due. Says whether it was. */
static inline bool weft_ring_publish(weft_ring_reader_t *reader)
{
    if (__builtin_expect(reader->at < reader->publish_at, 1))
        return false;
    reader->publish_at = reader->at + reader->size / 4;
    /* Pairs with the acquire in weft_ring_make_room(): the handlers' reads come first. */
    __atomic_store_n(reader->consumed, reader->lap + (uint64_t)(reader->at - reader->start),
                     __ATOMIC_RELEASE);
    return true;
}

#endif
