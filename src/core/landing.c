/* Tells a transport where the fragments of a long message belong, so that it need not copy them. */
#include "core/protocol.h"
#include "core/tag_recv.h"

static void *in_receive(const weft_tag_recv_t *recv, size_t length)
{
    const weft_cursor_t *cursor = recv ? &recv->cursor : NULL;

    if (!cursor || length > cursor->left || length > cursor->iov->iov_len - cursor->offset)
        return NULL;
    return (uint8_t *)cursor->iov->iov_base + cursor->offset;
}

static void *in_assembly(const weft_assembly_t *assembly, size_t length)
{
    if (!assembly->buffer.data || assembly->pulling || length > assembly->length - assembly->filled)
        return NULL;
    return assembly->buffer.data + assembly->filled;
}

/* Only the next segment of the link, or the end of the endpoint, changes any of these places. */
void *weft_landing(weft_tl_link_t *link, uint32_t id, size_t length)
{
    weft_ep_t *ep = link->owner;
    weft_list_t *streams = &ep->tags.streams;

    switch (id) {
    case WEFT_ID_NEXT:
        return in_assembly(&ep->assembly, length);
    case WEFT_ID_TAG_NEXT:
        return in_receive(ep->tags.into_recv, length);
    case WEFT_ID_TAG_DATA:
        return weft_list_empty(streams) ? NULL
                                        : in_receive(weft_tag_recv_of(streams->next), length);
    default:
        return NULL;
    }
}
