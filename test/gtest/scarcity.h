/* Makes one of Weft's own requests for memory, a descriptor or a thread fail, and tracks the rest.
 */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Diverts those calls of the library, and of the modules that are loaded now. */
void scarcity_begin(long nth);

typedef struct scarcity_result {
    const char *failed; /* the function, or NULL if there were fewer calls than `nth` */
    size_t blocks;      /* allocated since the beginning, and not freed */
    long mapped_bytes;
} scarcity_result_t;

scarcity_result_t scarcity_end(void);

#ifdef __cplusplus
}
#endif
