/* Walks a list of pieces. */
#include "core/cursor.h"

size_t weft_cursor_peek(const weft_cursor_t *cursor, struct iovec *iov, size_t count,
                        size_t *length)
{
    size_t wanted = *length < cursor->left ? *length : cursor->left;
    size_t offset = cursor->offset, used = 0;

    *length = 0;
    for (const struct iovec *from = cursor->iov; *length < wanted && used < count; from++) {
        size_t take = from->iov_len - offset;

        if (take > wanted - *length)
            take = wanted - *length;
        if (take)
            iov[used++] = (struct iovec){(char *)from->iov_base + offset, take};
        *length += take;
        offset = 0;
    }
    return used;
}

void weft_cursor_advance(weft_cursor_t *cursor, size_t length)
{
    cursor->left -= length;
    cursor->offset += length;
    while (cursor->left && cursor->offset >= cursor->iov->iov_len)
        cursor->offset -= cursor->iov++->iov_len;
}
