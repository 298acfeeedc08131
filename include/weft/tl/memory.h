/* How a transport registers memory, and how it is told to reach a peer's. */
#ifndef WEFT_TL_MEMORY_H
#define WEFT_TL_MEMORY_H

#include <stdbool.h>

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    WEFT_TL_KEY = 24,            /* the bytes of a key that are a transport's own */
    WEFT_TL_MAX_KEYED = 1 << 30, /* the longest put or get of registered memory */

    /* More flags of weft_tl_range_t's `access`. */
    WEFT_TL_LOCAL_WRITE = 1 << 8,  /* a get may land in it */
    WEFT_TL_DMABUF = 1 << 9,       /* it is `fd` from `offset` on, and `address` only names it */
    WEFT_TL_SHAREABLE = 1 << 10,   /* it is all of the memfd `fd`, which stays open */
    WEFT_TL_REGION = 1 << 11,      /* it is a region, and not the buffer of one operation */
    WEFT_TL_UNPROTECTED = 1 << 12, /* it is from `alloc`, and is `fd` from `offset` on, if not -1 */
    /* It is a GPU's, which this memory does not reach. `attach` is only to set `live`. */
    WEFT_TL_LIFE_ONLY = 1 << 13,

    /* Another flag of weft_mem_alloc(): the pages come from the `alloc` of a memory, if one has it.
     */
    WEFT_TL_MEM_FROM_DEVICE = 1 << 8,

    /* Another flag of weft_tl_rma_t: `local` is registered, and `lkey` is its key. */
    WEFT_TL_KEYED = 1 << 8,
    /* With that one, and for `send_zcopy`: only a card reaches the local bytes. */
    WEFT_TL_FOREIGN = 1 << 10,
};

typedef struct weft_tl_range {
    void *address;
    size_t length;
    uint32_t access; /* WEFT_ACCESS_*, and the flags above */
    int fd;
    uint64_t offset;
} weft_tl_range_t;

typedef struct weft_tl_region {
    void *handle;
    uint32_t lkey;
    bool on_demand;           /* its pages are not pinned */
    uint8_t key[WEFT_TL_KEY]; /* for peers; little-endian */
} weft_tl_region_t;

/* A card, or whatever else lets peers reach memory. Transports may share one. Thread-safe. */
typedef struct weft_tl_memory weft_tl_memory_t;
struct weft_tl_memory {
    uint64_t id;         /* random */
    uint64_t max_length; /* of one registration */
    /* -EOPNOTSUPP means that this kind of range is not for this memory, and is no failure. */
    int (*reg)(weft_tl_memory_t *memory, const weft_tl_range_t *range, weft_tl_region_t *region);
    /* Once it returns, no peer reaches the range. */
    void (*dereg)(weft_tl_memory_t *memory, weft_tl_region_t *region);
    /* NULL unless it reaches only memory of its own kind. `alloc` zeroes range->length bytes of
     * that, and sets range->address and range->fd, which last until `free` of the handle. */
    int (*alloc)(weft_tl_memory_t *memory, weft_tl_range_t *range, void **handle);
    void (*free)(weft_tl_memory_t *memory, void *handle);
    uint64_t withholds_pages; /* 1 if a child of fork() lacks the pages that are registered */
    /* Says whether it has failed, or all its ports are down. It is quick if not. May be NULL. */
    bool (*is_down)(weft_tl_memory_t *memory);
};

/* A peer's region. */
typedef struct weft_tl_remote {
    uint64_t address, length;
    uint32_t access;
    uint8_t key[WEFT_TL_KEY];

    /* `attach` sets those that it needs. With `mapped`, the core itself copies and does atomics,
     * for as long as `*live` equals `life`. */
    uint32_t rkey;
    void *data;
    uint8_t *mapped;
    const uint64_t *live;
    uint64_t life;

    uint64_t region; /* the core's own name for it, or 0 */
} weft_tl_remote_t;

typedef struct weft_tl_rma {
    void *local;
    size_t length;
    uint64_t address;
    const weft_tl_remote_t *remote;
    uint32_t lkey;
    uint32_t flags; /* WEFT_MORE, WEFT_TL_KEYED */
} weft_tl_rma_t;

static inline uint32_t weft_tl_atomic_bit(weft_atomic_op_t op, uint32_t width)
{
    return op <= WEFT_ATOMIC_CAS ? 1U << (op + (width == 4 ? 8 : 0)) : 0;
}

enum {
    WEFT_TL_ATOMICS_BASIC = 1 << WEFT_ATOMIC_ADD | 1 << WEFT_ATOMIC_CAS,
    WEFT_TL_ATOMICS_ALL = 0x3f3f,
};

#ifdef __cplusplus
}
#endif

#endif
