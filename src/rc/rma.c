/*
 * RDMA writes, reads and atomics, and what orders them.
 *
 * An acknowledged write may still be on the peer's bus, and with relaxed ordering a later one may
 * pass it. No read does, so flush and fence follow writes with a read of a word kept for that.
 */
#include <errno.h>

#include "rc/private.h"

int weft_rc_attach(weft_tl_link_t *tl, weft_tl_remote_t *remote)
{
    const uint8_t *cursor = remote->key;

    (void)tl;
    remote->rkey = (uint32_t)weft_unpack(&cursor, 4);
    return 0;
}

static weft_rc_work_t work_for(weft_rc_opcode_t opcode, const weft_tl_rma_t *rma)
{
    return (weft_rc_work_t){.opcode = opcode,
                            .more = rma->flags & WEFT_MORE,
                            .length = (uint32_t)rma->length,
                            .local = rma->local,
                            .lkey = rma->lkey,
                            .rkey = rma->remote->rkey,
                            .address = rma->address};
}

/* Posts an entry that has a record: one on registered memory, or one whose reply is bounced. */
static int post_recorded(weft_rc_link_t *link, weft_rc_work_t *work, const weft_tl_rma_t *rma,
                         uint32_t right, weft_tl_completion_t *completion)
{
    bool bounce = !(rma->flags & WEFT_TL_KEYED);
    weft_rc_record_t *record;

    if (weft_rc_reserve(link, bounce ? WEFT_RC_NEEDS_BOUNCE : WEFT_RC_NEEDS_ENTRY))
        return -EAGAIN;
    record = weft_rc_record(link, bounce, completion);
    record->unentitled = !(rma->remote->access & right);
    record->atomic = work->atomic;
    record->misaligned = work->atomic && rma->address % work->length;
    if (bounce) {
        record->copy_to = rma->local;
        record->length = work->length;
        /* The kernel asks the card for 64-bit replies in host order; 32 has no such mode. */
        record->big_endian = work->atomic && work->length == 4;
        work->local = record->bounce;
        work->lkey = weft_rc_iface(link->tl.iface)->lkey;
    }
    weft_rc_post(link, work, record);
    return completion ? WEFT_PENDING : 0;
}

int weft_rc_put(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_rc_link_t *link = weft_rc_link(tl);
    weft_rc_work_t work = work_for(WEFT_RC_WRITE, rma);
    int status = rma->flags & WEFT_TL_KEYED
                     ? post_recorded(link, &work, rma, WEFT_ACCESS_WRITE, completion)
                     : weft_rc_post_copy(link, &work, &(struct iovec){rma->local, rma->length}, 1);

    link->unflushed |= status >= 0;
    return status;
}

int weft_rc_get(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_rc_work_t work = work_for(WEFT_RC_READ, rma);

    return post_recorded(weft_rc_link(tl), &work, rma, WEFT_ACCESS_READ, completion);
}

int weft_rc_atomic(weft_tl_link_t *tl, const weft_tl_rma_t *rma, const weft_atomic_t *atomic,
                   weft_tl_completion_t *completion)
{
    weft_rc_work_t work = work_for(WEFT_RC_ATOMIC, rma);

    work.atomic = atomic;
    work.length = atomic->width;
    return post_recorded(weft_rc_link(tl), &work, rma, WEFT_ACCESS_ATOMIC,
                         rma->local ? completion : NULL);
}

/* Posts an entry that completes only when all before it have taken effect. */
static int post_barrier(weft_rc_link_t *link, weft_tl_completion_t *completion)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    weft_rc_work_t work = {.opcode = WEFT_RC_NOP};

    if (weft_rc_reserve(link, WEFT_RC_NEEDS_ENTRY))
        return -EAGAIN;
    if (link->unflushed)
        work = (weft_rc_work_t){.opcode = WEFT_RC_READ,
                                .length = sizeof(*iface->scratch),
                                .local = iface->scratch,
                                .lkey = iface->lkey,
                                .rkey = link->peer->address.flush_rkey,
                                .address = link->peer->address.flush_address};
    link->unflushed = false;
    weft_rc_post(link, &work, completion ? weft_rc_record(link, false, completion) : NULL);
    return 0;
}

int weft_rc_fence(weft_tl_link_t *tl)
{
    weft_rc_link_t *link = weft_rc_link(tl);

    if (link->unflushed && post_barrier(link, NULL))
        return -EAGAIN;
    /* The card holds a fenced entry back until earlier reads and atomics have completed. */
    link->fence = true;
    link->limit = link->head;
    return 0;
}

int weft_rc_flush(weft_tl_link_t *tl, weft_tl_completion_t *completion)
{
    weft_rc_link_t *link = weft_rc_link(tl);
    bool fence = link->fence;

    if (link->head == link->tail && !link->unflushed && weft_list_empty(&link->records))
        return 0;
    if (post_barrier(link, completion))
        return -EAGAIN;
    if (fence)
        weft_rc_fence(tl); /* the barrier may be a read that the next entry must wait for */
    return WEFT_PENDING;
}
