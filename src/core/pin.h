/* Lets a transport reach a local buffer: through a region, the registration cache, or anew. */
#ifndef WEFT_CORE_PIN_H
#define WEFT_CORE_PIN_H

#include "base/forks.h"
#include "core/context.h"

/* A range that is registered with one memory, in pieces if it is longer than that allows. */
typedef struct weft_pin {
    weft_tl_memory_t *memory;
    weft_span_t span;
    uint32_t access;
    bool of_region; /* it lasts as long as its region, and is not counted */
    bool shared;    /* it has been in the cache, whose lock guards the next two */
    bool cached;
    size_t users;
    weft_context_t *context;
    weft_list_t node; /* in the cache, like the next */
    weft_span_node_t by_address;
    weft_withheld_t withheld; /* if its memory withholds pages */
    size_t count;
    weft_tl_region_t pieces[];
} weft_pin_t;

/* What an operation needs of a registration. */
typedef struct weft_pin_use {
    const weft_tl_memory_t *memory;
    uint32_t access;
} weft_pin_use_t;

static inline bool weft_pin_serves(const weft_pin_t *pin, const weft_pin_use_t *use)
{
    return pin->memory == use->memory && (pin->access & use->access) == use->access;
}

/* The key of the piece that holds `address`. It shortens `*length` to what that piece has. */
static inline uint32_t weft_pin_lkey(const weft_pin_t *pin, const void *address, size_t *length)
{
    uint64_t most = pin->memory->max_length, offset = (uintptr_t)address - pin->span.start;

    if (pin->count == 1)
        return pin->pieces[0].lkey;
    if (*length > most - offset % most)
        *length = most - offset % most;
    return pin->pieces[offset / most].lkey;
}

/* NULL if registering the buffer fails, or would cost too much; the caller then copies it. */
weft_pin_t *weft_pin(weft_context_t *context, const weft_tl_device_t *device, const void *data,
                     size_t length, uint32_t access);

/* Accepts NULL. */
void weft_unpin(weft_pin_t *pin);

/* Registers a range outside the cache. */
int weft_pin_make(weft_context_t *context, weft_tl_memory_t *memory, const weft_tl_range_t *range,
                  weft_pin_t **pin);
void weft_pin_free(weft_pin_t *pin);

#endif
