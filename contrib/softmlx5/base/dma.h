/* Reads and writes the memory of applications. */
#ifndef SM_DMA_H
#define SM_DMA_H

#include "base/bus.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

enum { SM_MAX_PIECES = 64 };

/* One application's address space; or, with no pid, a file whose offsets are the addresses. */
struct sm_memory {
    pid_t pid;
    int fd;      /* its /proc/self/mem */
    bool use_fd; /* process_vm_readv is denied */
    bool gone;
    struct sm_bus *bus; /* of the process that gave it to the card */
    void (*fault)(struct sm_memory *memory, uint64_t address);
    void *context; /* for `fault` */
};

struct sm_piece {
    struct sm_memory *memory;
    uint64_t address;
    uint32_t length;
    const void *bytes; /* if set, the piece is here in the fabric and not at `address` */
};

/* A gather or scatter list. */
struct sm_buffer {
    uint64_t length;
    uint32_t count;
    struct sm_piece pieces[SM_MAX_PIECES];
};

static inline void sm_buffer_init(struct sm_buffer *buffer)
{
    buffer->length = buffer->count = 0;
}

static inline void sm_buffer_add(struct sm_buffer *buffer, struct sm_piece piece)
{
    buffer->pieces[buffer->count++] = piece;
    buffer->length += piece.length;
}

/*
 * Writes are posted: they land in the order made, across all processes, by the next sm_dma_flush.
 * A write to unmapped memory is reported through `fault` and dropped.
 */
void sm_dma_write(struct sm_memory *memory, uint64_t address, const void *bytes, size_t length);
void sm_dma_scatter(const struct sm_buffer *to, const void *bytes, size_t length);
void sm_dma_flush(void);

/*
 * Posts a queue entry whose last byte hands it over. That byte holds `withheld` until the rest has
 * landed. Later writes may land first, unless sm_dma_fence stands between.
 */
void sm_dma_publish(struct sm_memory *memory, uint64_t address, const void *entry, size_t length,
                    uint8_t withheld);
void sm_dma_fence(void);

/*
 * Reads return 0, -EFAULT after calling `fault`, or -ESRCH if the process is gone. This one may
 * pass posted writes, and is for memory that only the application writes.
 */
int sm_dma_fetch(struct sm_memory *memory, uint64_t address, void *bytes, size_t length);

/*
 * Says whether the process could now read the range, or write it, and faults its pages in. Finding
 * out about writing rewrites a byte of each page, so it is for a range that is about to be written.
 */
bool sm_dma_probe(struct sm_memory *memory, uint64_t address, uint64_t length, bool write);

/* These two take all of `from`, and see what was posted to its process. */
int sm_dma_gather(const struct sm_buffer *from, void *bytes);
int sm_dma_copy(const struct sm_buffer *to, const struct sm_buffer *from);

#endif
