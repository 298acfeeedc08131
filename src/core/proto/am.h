/*
 * Active messages. One that fits a segment and has no header goes under the application's own id.
 *
 * Any other starts with a word that has that id in its lowest byte, and above it 1 more than the
 * length of the header, or 0 if there is none. A header is padded to a multiple of 8 bytes.
 */
#ifndef WEFT_CORE_AM_H
#define WEFT_CORE_AM_H

#include <stddef.h>
#include <stdint.h>

enum {
    WEFT_ID_AM_FIRST = 160, /* that word, length (8), header, the first data of an eager message */
    WEFT_ID_AM_RTS, /* that word, header, an RTS; without a header, nothing follows until its FIN */
};

static inline size_t weft_am_padded(size_t header_length)
{
    return (header_length + 7) & ~(size_t)7;
}

/* An error unless the application may use the id. */
int weft_am_check_id(uint32_t id);

#endif
