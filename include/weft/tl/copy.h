/* Copies for the data path, on which most are too short to be worth a call. */
#ifndef WEFT_TL_COPY_H
#define WEFT_TL_COPY_H

#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

enum { WEFT_SHORT_COPY = 64 };

/* Up to WEFT_SHORT_COPY bytes, as two moves that may overlap. For 0, the pointers may be NULL. */
static inline void weft_copy_short(uint8_t *to, const void *data, size_t length)
{
    const uint8_t *from = (const uint8_t *)data;

    if (__builtin_expect(length - 8 <= 8, 1)) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length > 32) {
        memcpy(to, from, 32);
        memcpy(to + length - 32, from + length - 32, 32);
    } else if (length > 16) {
        memcpy(to, from, 16);
        memcpy(to + length - 16, from + length - 16, 16);
    } else if (length >= 4) {
        memcpy(to, from, 4);
        memcpy(to + length - 4, from + length - 4, 4);
    } else if (length) {
        to[0] = from[0];
        to[length / 2] = from[length / 2];
        to[length - 1] = from[length - 1];
    }
}

static inline void weft_copy(uint8_t *to, const void *data, size_t length)
{
    if (length <= WEFT_SHORT_COPY)
        weft_copy_short(to, data, length);
    else
        memcpy(to, data, length);
}

static inline void weft_gather(uint8_t *to, const struct iovec *iov, size_t count)
{
    for (size_t i = 0; i < count; to += iov[i++].iov_len)
        weft_copy(to, iov[i].iov_base, iov[i].iov_len);
}

#endif
