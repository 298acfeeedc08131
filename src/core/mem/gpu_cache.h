/*
 * Keeps what is slow to make for a GPU's allocation: its handle, a peer's mapping, a registration.
 *
 * An entry is found by the allocation's id, so one that has been freed is never reached again. But
 * an entry keeps such memory from going back to its GPU, and nothing tells Weft of the free. So a
 * thread drops each that has not been used for a second or two.
 */
#ifndef WEFT_CORE_GPU_CACHE_H
#define WEFT_CORE_GPU_CACHE_H

#include "core/mem/gpu.h"
#include "core/mem/reg.h"

/* An allocation as other processes name it: process (8), type (8), id (8), base (8), size (8), and
 * the component's own handle. */
enum { WEFT_PACKED_HANDLE = 40 + WEFT_GPU_HANDLE };

typedef struct weft_gpu_entry weft_gpu_entry_t;

/* A peer's allocation, as a GPU of this process reaches it. */
typedef struct weft_import {
    weft_gpu_entry_t *entry; /* NULL if it is this process's own */
    uint64_t base, size;     /* in its owner's address space */
    uint64_t shift;          /* from there to here */
    bool near;               /* the GPU's kernels reach it */
} weft_import_t;

void weft_gpu_cache_init(weft_context_t *context);
void weft_gpu_cache_destroy(weft_context_t *context);

/* Says whether the allocation can be shared. */
bool weft_gpu_export(weft_context_t *context, const weft_place_t *place,
                     uint8_t packed[WEFT_PACKED_HANDLE]);

/* Says whether it can be reached. The bytes may come from anywhere. */
bool weft_gpu_import(weft_context_t *context, weft_gpu_t *gpu,
                     const uint8_t packed[WEFT_PACKED_HANDLE], weft_import_t *import);
void weft_import_end(weft_import_t *import);

/* Registers a range with a card, through a dma-buf and outside the cache. */
int weft_gpu_reg_make(weft_context_t *context, weft_gpu_t *gpu, weft_tl_memory_t *card,
                      weft_tl_range_t range, weft_reg_t **reg);

/* One that covers the span, until weft_reg_drop(); or NULL if it is better staged. */
weft_reg_t *weft_gpu_reg_get(weft_context_t *context, const weft_reg_use_t *use, weft_span_t span);

#endif
