/* Sends a request's data in segments. */
#include "core/fragment.h"

#include <errno.h>

#include "core/pin.h"

int weft_send_fragment(weft_request_t *request, uint32_t id, void *header, size_t head)
{
    weft_tl_link_t *link = request->ep->link;
    struct iovec iov[WEFT_TL_MAX_IOV];
    size_t first = head != 0, length = head && request->pin ? 0 : link->max_segment - head, count;
    uint32_t lkey, flags;
    int status;

    iov[0] = (struct iovec){header, head};
    count = weft_cursor_peek(&request->cursor, iov + first, WEFT_TL_MAX_IOV - first, &length);
    lkey = request->pin && length ? weft_pin_lkey(request->pin, iov->iov_base, &length) : 0;
    flags = length == request->cursor.left ? request->flags & WEFT_MORE : 0;
    if (request->pin && !head)
        status = link->iface->ops->send_zcopy(link, id, iov->iov_base, length, lkey, flags,
                                              &request->completion);
    else
        status = link->iface->ops->sendv(link, id, iov, first + count, head + length, flags);
    if (status < 0)
        return status;
    request->ep->zcopy_bytes += request->pin ? length : 0;
    weft_cursor_advance(&request->cursor, length);
    return 0;
}

int weft_send_rest(weft_request_t *request, uint32_t id)
{
    while (request->cursor.left)
        if (weft_send_fragment(request, id, NULL, 0))
            return -EAGAIN;
    return 0;
}
