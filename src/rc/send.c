/* Segments off the fast path: the general sends, and the receives that bring a grant. */
#include <errno.h>

#include "rc/private.h"

int weft_rc_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                  size_t length, uint32_t flags)
{
    weft_rc_work_t work = {
        .opcode = WEFT_RC_SEND, .more = flags & WEFT_MORE, .imm = id, .length = (uint32_t)length};

    return weft_rc_post_copy(weft_rc_link(tl), &work, iov, count);
}

int weft_rc_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    return weft_rc_sendv(tl, id, &(struct iovec){(void *)data, length}, 1, length, flags);
}

int weft_rc_send_zcopy(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                       uint32_t lkey, uint32_t flags, weft_tl_completion_t *completion)
{
    weft_rc_link_t *link = weft_rc_link(tl);
    weft_rc_work_t work = {.opcode = WEFT_RC_SEND,
                           .more = flags & WEFT_MORE,
                           .imm = id,
                           .length = (uint32_t)length,
                           .local = (void *)data,
                           .lkey = lkey};

    if (weft_rc_reserve(link, WEFT_RC_NEEDS_CREDIT))
        return -EAGAIN;
    weft_rc_post(link, &work, weft_rc_record(link, false, completion));
    return WEFT_PENDING;
}

/* The send buffer that weft_rc_record() will take next. */
void *weft_rc_reserve_segment(weft_tl_link_t *tl, size_t length)
{
    (void)length;
    if (weft_rc_room(tl))
        return NULL;
    return weft_container_of(weft_rc_iface(tl->iface)->free_bounces.next, weft_rc_record_t, node)
        ->bounce;
}

void weft_rc_commit_segment(weft_tl_link_t *tl, uint32_t id, size_t length, uint32_t flags)
{
    weft_rc_record_t *record = weft_rc_record(weft_rc_link(tl), true, NULL);
    weft_rc_work_t work = {.opcode = WEFT_RC_SEND,
                           .more = flags & WEFT_MORE,
                           .imm = id,
                           .length = (uint32_t)length,
                           .local = record->bounce,
                           .lkey = weft_rc_iface(tl->iface)->lkey};

    weft_rc_post(weft_rc_link(tl), &work, record);
}

int weft_rc_room(weft_tl_link_t *tl)
{
    return weft_rc_reserve(weft_rc_link(tl), WEFT_RC_NEEDS_CREDIT | WEFT_RC_NEEDS_BOUNCE);
}

void weft_rc_received_slowly(weft_rc_iface_t *iface, uint32_t qp_num, uint32_t imm,
                             const void *data, uint32_t length)
{
    weft_rc_link_t *link = iface->by_conn_id[imm >> WEFT_RC_CONN_ID_SHIFT & iface->conn_id_mask];
    uint32_t grant = imm >> WEFT_RC_GRANT_SHIFT & 3;

    if (!link || link->rx_key != weft_rc_rx_key(qp_num, imm - (grant << WEFT_RC_GRANT_SHIFT)))
        return; /* for a link that has closed */
    link->credit_end += (uint64_t)grant * (link->peer->address.window / 4);
    if (link->blocked)
        weft_rc_wake_later(link);
    if ((uint8_t)imm != WEFT_RC_ID_GRANT)
        weft_rc_deliver(link, imm, data, length);
}
