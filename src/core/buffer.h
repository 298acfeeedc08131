/* Buffers for whole messages. A worker keeps the last one, so a stream of them faults no pages. */
#ifndef WEFT_CORE_BUFFER_H
#define WEFT_CORE_BUFFER_H

#include <stddef.h>
#include <stdint.h>

typedef struct weft_buffer {
    uint8_t *data; /* NULL if there is none */
    size_t size;
} weft_buffer_t;

/* Takes the spare if it is long enough. The length may come from a peer. */
int weft_buffer_get(weft_buffer_t *spare, uint64_t length, weft_buffer_t *buffer);

/* Keeps the buffer as the spare, or frees it. Both leave it empty, and accept an empty one. */
void weft_buffer_put(weft_buffer_t *spare, weft_buffer_t *buffer);
void weft_buffer_free(weft_buffer_t *buffer);

#endif
