/* Memory for whole messages. A worker keeps the last one, so a stream of them faults no pages. */
#ifndef WEFT_CORE_SCRATCH_H
#define WEFT_CORE_SCRATCH_H

#include <stddef.h>
#include <stdint.h>

typedef struct weft_scratch {
    uint8_t *data; /* NULL if there is none */
    size_t size;
} weft_scratch_t;

/* Takes the spare if it is long enough. The length may come from a peer. */
int weft_scratch_get(weft_scratch_t *spare, uint64_t length, weft_scratch_t *buffer);

/* Keeps the buffer as the spare, or frees it. Both leave it empty, and accept an empty one. */
void weft_scratch_put(weft_scratch_t *spare, weft_scratch_t *buffer);
void weft_scratch_free(weft_scratch_t *buffer);

#endif
