/* The long copy into a shared buffer, by processor. */
#include "base/copy.h"

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

/* AddressSanitizer cannot see into assembly. */
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !__has_feature(address_sanitizer)
/* It overwrites lines without fetching them from the reader, as stores of vectors would. */
void weft_copy_leaving(uint8_t *to, const void *data, size_t length)
{
    if (length >= WEFT_LONG_COPY)
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(data), "+c"(length) : : "memory");
    else
        weft_copy(to, data, length);
}
#else
void weft_copy_leaving(uint8_t *to, const void *data, size_t length)
{
    weft_copy(to, data, length);
}
#endif
