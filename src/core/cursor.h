/* A place in a list of pieces. */
#ifndef WEFT_CORE_CURSOR_H
#define WEFT_CORE_CURSOR_H

#include <sys/uio.h>

typedef struct weft_cursor {
    const struct iovec *iov;
    size_t offset; /* in that piece */
    size_t left;
} weft_cursor_t;

/* Fills up to `count` pieces with up to `*length` bytes, and returns how many. Sets `*length`. */
size_t weft_cursor_peek(const weft_cursor_t *cursor, struct iovec *iov, size_t count,
                        size_t *length);
void weft_cursor_advance(weft_cursor_t *cursor, size_t length);

#endif
