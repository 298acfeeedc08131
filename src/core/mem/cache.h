/* The registration cache. It keeps only what the unmap monitor watches, so nothing goes stale. */
#ifndef WEFT_CORE_CACHE_H
#define WEFT_CORE_CACHE_H

#include "core/mem/reg.h"

/* From this length, registering a buffer for one operation costs less than copying it in pieces. */
enum { WEFT_UNCACHED_MIN = 4 << 20 };

/* Call it once the devices are open. It adds to their `detail` if nothing can be cached. */
void weft_cache_init(weft_context_t *context);
void weft_cache_destroy(weft_context_t *context);

/* A registration that covers the range, which it may have to make; NULL if it is better copied. */
weft_reg_t *weft_cache_get(weft_context_t *context, weft_tl_memory_t *memory,
                           const weft_tl_range_t *range);
void weft_cache_put(weft_reg_t *reg);

/* Registers a region. Cached registrations give way if locked memory is short. */
int weft_cache_make_way(weft_context_t *context, weft_tl_memory_t *memory,
                        const weft_tl_range_t *range, weft_reg_t **reg);

/* Drops the least recently used of those that are idle, for `bytes`. Says whether it dropped any.
 */
bool weft_cache_shrink(weft_context_t *context, size_t bytes);

#endif
