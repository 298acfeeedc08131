/* Little-endian fields at any alignment: the byte order of all that Weft stores or sends. */
#ifndef WEFT_TL_WIRE_H
#define WEFT_TL_WIRE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Each call moves the cursor past its field. The caller has checked the length. */

static inline void weft_pack(uint8_t **cursor, uint64_t value, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        (*cursor)[i] = (uint8_t)(value >> 8 * i);
    *cursor += bytes;
}

static inline uint64_t weft_unpack(const uint8_t **cursor, size_t bytes)
{
    uint64_t value = 0;

    for (size_t i = 0; i < bytes; i++)
        value |= (uint64_t)(*cursor)[i] << 8 * i;
    *cursor += bytes;
    return value;
}

static inline void weft_pack_bytes(uint8_t **cursor, const void *from, size_t bytes)
{
    memcpy(*cursor, from, bytes);
    *cursor += bytes;
}

static inline void weft_unpack_bytes(const uint8_t **cursor, void *to, size_t bytes)
{
    memcpy(to, *cursor, bytes);
    *cursor += bytes;
}

#endif
