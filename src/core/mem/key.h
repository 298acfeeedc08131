/*
 * A region's key, and its packed form. Numbers are little-endian.
 *
 *   "WK", format (1), number of entries (1), rights (1),
 *   1 if it is a dma-buf, 2 if it is a GPU's, 6 if that has a handle too, else 0 (1),
 *   widths of the atomics that go through a card (1), a zero (1), region id (8), address (8),
 *   length (8), that card's memory id (8)
 *   for each memory that it is registered with: memory id (8), the transport's own key (24)
 *   that handle: see gpu_cache.h
 */
#ifndef WEFT_CORE_KEY_H
#define WEFT_CORE_KEY_H

#include "core/mem/gpu_cache.h"

/* As many as a packed key has room for; with a handle, and without. */
enum { WEFT_MAX_GPU_MEMORIES = 11, WEFT_MAX_MEMORIES = 14 };

typedef struct weft_key_entry {
    uint64_t memory;
    uint8_t key[WEFT_TL_KEY];
} weft_key_entry_t;

typedef struct weft_key {
    uint64_t id, address, length;
    uint32_t access;
    uint32_t card_widths;
    uint64_t atomic_memory;
    bool dmabuf;
    bool on_gpu;
    const uint8_t *handle; /* or NULL; it points into the packed bytes */
    size_t count;
    weft_key_entry_t entries[WEFT_MAX_MEMORIES];
} weft_key_t;

/* Returns the packed length. */
size_t weft_key_pack(const weft_key_t *key, uint8_t packed[WEFT_MAX_KEY]);

/* The bytes may come from anywhere. */
int weft_key_parse(const void *packed, size_t length, weft_key_t *key);

#endif
