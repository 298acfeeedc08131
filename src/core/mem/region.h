/* A context's regions. */
#ifndef WEFT_CORE_REGION_H
#define WEFT_CORE_REGION_H

#include "core/mem/key.h"
#include "core/mem/reg.h"

struct weft_mem {
    weft_span_t span;
    weft_context_t *context;
    uint64_t id; /* random, so that only the holder of a key can name it */
    uint32_t access, flags;
    /* Atomics of these widths (4, 8, or 4 | 8) all go through this device, whoever asks. */
    const weft_tl_device_t *atomic_device;
    uint32_t card_widths;
    weft_gpu_t *gpu; /* whose memory it is, or NULL */

    int fd; /* of memory that Weft allocated, or -1 */
    size_t allocated;
    weft_tl_memory_t *lender; /* the card that allocated it instead, or NULL */
    void *loan;
    weft_span_node_t by_address; /* unless it is a dma-buf */
    weft_list_t node;
    weft_hash_node_t by_id;
    size_t reg_count;
    weft_reg_t *regs[WEFT_MAX_MEMORIES];
    size_t key_length;
    uint8_t key[WEFT_MAX_KEY];
};

void weft_regions_init(weft_context_t *context);
void weft_regions_destroy(weft_context_t *context);

/*
 * Finds the region with which a peer's request is in order, and keeps it from being released until
 * weft_region_leave(). Else it returns -ENOKEY, -ERANGE or -EACCES.
 */
int weft_region_enter(weft_context_t *context, uint64_t id, uint64_t address, uint64_t length,
                      uint32_t right, weft_mem_t **mem);
void weft_region_leave(weft_context_t *context);

/*
 * Says whether a processor would fault on a range that a card pages on demand. A card refuses such
 * a request, which then comes again as a message. It is slow, so other messages are not checked.
 */
bool weft_region_would_fault(const weft_mem_t *mem, uint64_t address, uint64_t length,
                             bool writing);

/* A region's registration with a memory, or NULL. */
weft_reg_t *weft_region_reg_on(const weft_mem_t *mem, const weft_tl_memory_t *memory);

/* That of a region which covers a local buffer, or NULL. It lasts until weft_reg_drop(). */
weft_reg_t *weft_region_lend_reg(weft_context_t *context, const weft_reg_use_t *use,
                                 weft_span_t span);

static inline bool weft_within(uint64_t start, uint64_t size, uint64_t address, uint64_t length)
{
    return address - start <= size && length <= size - (address - start);
}

#endif
