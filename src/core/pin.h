/* Lets a card reach a buffer that the application has not registered. */
#ifndef WEFT_CORE_PIN_H
#define WEFT_CORE_PIN_H

#include "core/worker.h"

typedef struct weft_pin {
    weft_tl_memory_t *memory;
    weft_tl_region_t region;
} weft_pin_t;

/* NULL if the buffer cannot be registered; the caller then copies it. */
weft_pin_t *weft_pin(weft_worker_t *worker, weft_tl_memory_t *memory, const void *data,
                     size_t length);
void weft_unpin(weft_pin_t *pin);

#endif
