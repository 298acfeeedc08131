/* A registration: a range that a transport may reach. */
#ifndef WEFT_CORE_REG_H
#define WEFT_CORE_REG_H

#include "base/forks.h"
#include "core/mem/context.h"

/* A range that is registered with one memory, in pieces if it is longer than that allows. */
typedef struct weft_reg {
    weft_tl_memory_t *memory;
    weft_span_t span;
    uint32_t access;
    bool shared; /* it has been in the cache, whose lock guards the next two */
    bool cached;
    size_t users; /* atomic if it is not shared; a region is one user of its own */
    weft_context_t *context;
    weft_list_t node; /* in the cache, like the next */
    weft_span_node_t by_address;
    weft_withheld_t withheld; /* if its memory withholds pages */
    size_t count;
    weft_tl_region_t pieces[];
} weft_reg_t;

/* What an operation needs of a registration. */
typedef struct weft_reg_use {
    const weft_tl_memory_t *memory;
    uint32_t access;
} weft_reg_use_t;

static inline bool weft_reg_serves(const weft_reg_t *reg, const weft_reg_use_t *use)
{
    return reg->memory == use->memory && (reg->access & use->access) == use->access;
}

/* The key of the piece that holds `address`. It shortens `*length` to what that piece has. */
static inline uint32_t weft_reg_lkey(const weft_reg_t *reg, const void *address, size_t *length)
{
    uint64_t most = reg->memory->max_length, offset = (uintptr_t)address - reg->span.start;

    if (reg->count == 1)
        return reg->pieces[0].lkey;
    if (*length > most - offset % most)
        *length = most - offset % most;
    return reg->pieces[offset / most].lkey;
}

/* Each piece is pinned if the limit allows, so a short last one may be when the others are not. */
static inline bool weft_reg_is_paged(const weft_reg_t *reg)
{
    for (size_t i = 0; i < reg->count; i++)
        if (reg->pieces[i].on_demand)
            return true;
    return false;
}

/* Registers a range outside the cache. */
int weft_reg_make(weft_context_t *context, weft_tl_memory_t *memory, const weft_tl_range_t *range,
                  weft_reg_t **reg);
void weft_reg_free(weft_reg_t *reg);

/* Ends one use of a registration that is not shared, and frees it after the last. */
static inline void weft_reg_drop(weft_reg_t *reg)
{
    if (__atomic_sub_fetch(&reg->users, 1, __ATOMIC_ACQ_REL) == 0)
        weft_reg_free(reg);
}

#endif
