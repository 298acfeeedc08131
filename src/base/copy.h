/* Writing to a buffer that another processor has read, and will read again. */
#ifndef WEFT_BASE_COPY_H
#define WEFT_BASE_COPY_H

#include <weft/tl/copy.h>

enum { WEFT_LONG_COPY = 1024 }; /* below this, weft_copy_leaving() is weft_copy() */

void weft_copy_leaving(uint8_t *to, const void *data, size_t length);

static inline void weft_prefetch_to_write(uintptr_t address)
{
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(address)); /* the builtin would only read, by default */
#else
    __builtin_prefetch((const void *)address, 1);
#endif
}

#endif
