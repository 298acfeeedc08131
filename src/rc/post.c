/* Room in the send queue, the completion queue and the buffers: taken by posts, freed by
 * completions. */
#include <endian.h>
#include <errno.h>

#include "rc/private.h"

enum {
    SIGNAL_UNITS = 64,
    SMALL_WINDOW = 128, /* half of a smaller one does not cover a burst and a grant's way back */
    /* A poll frees room before it gives back the slots of its completions. */
    CQ_MARGIN = 2 * WEFT_RC_POLL_BATCH,
};

static weft_rc_iface_t *iface_of(const weft_rc_link_t *link)
{
    return weft_rc_iface(link->tl.iface);
}

static uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

/* ---- Room ---- */

static bool shared_room(const weft_rc_iface_t *iface)
{
    return iface->spare_room > CQ_MARGIN - WEFT_RC_CQ_ROOM / 2 && iface->free_record_count;
}

static uint32_t queue_room(const weft_rc_link_t *link)
{
    return link->depth - (link->head - link->tail);
}

/* The last quarter of what links share goes out one entry for each, so that the peers which take
 * nothing must be very many to stall the rest. A link that is refused has a completion to come. */
static bool must_leave(const weft_rc_link_t *link, uint32_t left, uint32_t whole)
{
    return left <= whole / 4 && (int32_t)(link->signalled - link->tail) > 0;
}

void weft_rc_wake_later(weft_rc_link_t *link)
{
    if (weft_list_empty(&link->wake_node))
        weft_list_append(&iface_of(link)->waking, &link->wake_node);
}

bool weft_rc_has_room(weft_rc_link_t *link)
{
    const weft_rc_iface_t *iface = iface_of(link);
    const weft_rc_qp_ops_t *qp_ops = iface->layer->qp_ops;

    if (queue_room(link) < iface->layer->max_units ||
        must_leave(link, (uint32_t)(iface->spare_room + WEFT_RC_CQ_ROOM / 2), WEFT_RC_CQ_ROOM) ||
        must_leave(link, iface->free_record_count, WEFT_RC_PLAIN_RECORDS))
        return false; /* its own next completion wakes it */
    if (__builtin_expect(qp_ops->has_room != NULL, 0) && !qp_ops->has_room(link))
        return false;
    if (shared_room(iface))
        return true;
    weft_rc_wake_later(link);
    return false;
}

static bool can_post(weft_rc_link_t *link, uint32_t needs)
{
    weft_rc_iface_t *iface = iface_of(link);

    if (!link->usable || (needs & WEFT_RC_NEEDS_CREDIT && link->tl.sent == link->credit_end) ||
        (needs & WEFT_RC_NEEDS_BOUNCE &&
         (link->bounces == weft_rc_bounce_share(iface) ||
          must_leave(link, iface->free_bounce_count, iface->tx_count))) ||
        !weft_rc_has_room(link))
        return false;
    if (!(needs & WEFT_RC_NEEDS_BOUNCE) || iface->free_bounce_count)
        return true;
    weft_rc_wake_later(link);
    return false;
}

int weft_rc_reserve(weft_rc_link_t *link, uint32_t needs)
{
    if (__builtin_expect(link->tl.dozing, 0))
        weft_rc_rouse(&link->tl);
    if (can_post(link, needs))
        return 0;
    link->blocked = true;
    return -EAGAIN;
}

/* A grant waits for a send to ride on, unless half the window is owed or no such send is likely. */
static bool is_grant_due(const weft_rc_link_t *link)
{
    return link->owed > !link->one_way;
}

static void pay_grants(weft_rc_link_t *link)
{
    weft_rc_work_t work = {.opcode = WEFT_RC_SEND, .imm = WEFT_RC_ID_GRANT};

    if (is_grant_due(link) && link->usable && weft_rc_has_room(link))
        weft_rc_post(link, &work, NULL);
}

void weft_rc_owe_grant(weft_rc_link_t *link)
{
    uint32_t window = iface_of(link)->address.window;

    if (link->tl.dozing)
        weft_rc_rouse(&link->tl);
    if (link->tl.received != link->grant_at)
        return;
    link->grant_at += window / 4;
    link->owed++;
    link->one_way = window < SMALL_WINDOW && (uint8_t)(link->tl.sent - link->sent_at_quarter) <= 1;
    link->sent_at_quarter = (uint8_t)link->tl.sent;
    link->limit = link->head; /* so that the next send carries it */
    pay_grants(link);
}

bool weft_rc_may_wake(const weft_rc_iface_t *iface)
{
    return !weft_list_empty(&iface->waking) && shared_room(iface) && iface->free_bounce_count;
}

/* A link that takes all that there is goes to the back, so links take turns. */
int weft_rc_wake(weft_rc_iface_t *iface)
{
    int count = 0;

    for (; count < WEFT_RC_POLL_BATCH && weft_rc_may_wake(iface); count++) {
        weft_rc_link_t *link =
            weft_container_of(weft_list_pop(&iface->waking), weft_rc_link_t, wake_node);

        if (link->state == WEFT_RC_LINGERING)
            weft_task_post(&link->task);
        pay_grants(link);
        if (link->blocked && link->usable) {
            link->blocked = false;
            iface->tl.worker->up->writable(&link->tl);
        }
    }
    return count;
}

/* ---- Posting ---- */

weft_rc_record_t *weft_rc_record(weft_rc_link_t *link, bool bounce,
                                 weft_tl_completion_t *completion)
{
    weft_rc_iface_t *iface = iface_of(link);
    weft_rc_record_t *record =
        weft_container_of(weft_list_pop(bounce ? &iface->free_bounces : &iface->free_records),
                          weft_rc_record_t, node);

    *record = (weft_rc_record_t){.bounce = record->bounce, .completion = completion};
    weft_list_append(&link->records, &record->node);
    iface->free_bounce_count -= bounce;
    iface->free_record_count -= !bounce;
    link->bounces += bounce;
    link->unsignalled_bounces += bounce;
    if (completion)
        completion->parts++;
    return record;
}

const weft_rc_record_t *weft_rc_record_at(const weft_rc_link_t *link, uint32_t end)
{
    weft_list_each (node, &link->records)
        if (weft_container_of(node, weft_rc_record_t, node)->end == end)
            return weft_container_of(node, weft_rc_record_t, node);
    return NULL;
}

static uint32_t signal_interval(const weft_rc_link_t *link)
{
    return smaller(SIGNAL_UNITS, link->depth / 4);
}

/* Whatever is short is signalled, so nobody ever waits behind an entry that will not complete. */
static bool must_signal(const weft_rc_link_t *link, const weft_rc_record_t *record)
{
    const weft_rc_iface_t *iface = iface_of(link);

    if (iface->spare_room <= 0 || link->hurried ||
        link->head - link->signalled + 1 >= signal_interval(link))
        return true;
    return record && (record->completion || iface->free_bounce_count < iface->tx_count / 2 ||
                      link->unsignalled_bounces >= weft_rc_bounce_share(iface) / 2);
}

static void set_limit(weft_rc_link_t *link)
{
    uint32_t unsignalled = link->head - link->signalled + 1, interval = signal_interval(link);
    uint32_t plain = unsignalled < interval ? interval - unsignalled : 0;

    plain = smaller(smaller(plain, queue_room(link)), (uint32_t)(link->credit_end - link->tl.sent));
    link->limit = link->head + (link->usable && !link->owed && !link->tl.dozing ? plain : 0);
}

void weft_rc_post(weft_rc_link_t *link, weft_rc_work_t *work, weft_rc_record_t *record)
{
    weft_rc_iface_t *iface = iface_of(link);
    uint32_t units;

    if (work->opcode == WEFT_RC_SEND) {
        uint32_t grant = smaller(link->owed, 3);

        link->tl.sent += work->imm != WEFT_RC_ID_GRANT;
        link->owed -= grant;
        work->imm |= link->imm | grant << WEFT_RC_GRANT_SHIFT;
    }
    work->signal |= must_signal(link, record);
    work->fence = link->fence;
    link->fence = false;
    units = iface->layer->post(link, work);
    link->head += units;
    iface->spare_room -= (int32_t)units;
    if (record)
        record->end = link->head;
    if (work->signal) {
        link->signalled = link->head;
        link->unsignalled_bounces = 0;
    }
    set_limit(link);
}

void weft_rc_signal(weft_rc_link_t *link)
{
    weft_rc_work_t work = {.opcode = WEFT_RC_NOP, .signal = true};
    bool fence = link->fence;

    if (!link->usable || link->signalled == link->head ||
        queue_room(link) < iface_of(link)->layer->max_units || !shared_room(iface_of(link)))
        return;
    link->fence = false; /* it is for the core's next operation */
    weft_rc_post(link, &work, NULL);
    link->fence = fence;
    link->limit = link->head;
}

int weft_rc_post_copy(weft_rc_link_t *link, weft_rc_work_t *work, const struct iovec *iov,
                      size_t count)
{
    bool bounce = work->length > iface_of(link)->max_inline;
    weft_rc_record_t *record = NULL;

    if (weft_rc_reserve(link, (work->opcode == WEFT_RC_SEND ? WEFT_RC_NEEDS_CREDIT : 0) |
                                  (bounce ? WEFT_RC_NEEDS_BOUNCE : 0)))
        return -EAGAIN;
    if (bounce) {
        record = weft_rc_record(link, true, NULL);
        weft_gather(record->bounce, iov, count);
        work->local = record->bounce;
        work->lkey = iface_of(link)->lkey;
    } else {
        work->iov = iov;
        work->count = count;
    }
    weft_rc_post(link, work, record);
    return 0;
}

/* ---- Completing ---- */

static void finish(weft_rc_link_t *link, int status)
{
    weft_rc_iface_t *iface = iface_of(link);
    weft_rc_record_t *record =
        weft_container_of(weft_list_pop(&link->records), weft_rc_record_t, node);
    weft_tl_completion_t *completion = record->completion;

    link->tl.atomics_done += record->atomic && !status;
    if (record->big_endian)
        *(uint32_t *)(void *)record->bounce = be32toh(*(uint32_t *)(void *)record->bounce);
    if (record->copy_to && !status)
        memcpy(record->copy_to, record->bounce, record->length);
    /* In front, so that the buffers in use stay in the cache. */
    weft_list_append(record->bounce ? iface->free_bounces.next : iface->free_records.next,
                     &record->node);
    iface->free_bounce_count += record->bounce != NULL;
    iface->free_record_count += record->bounce == NULL;
    link->bounces -= record->bounce != NULL;
    if (completion)
        weft_tl_complete(completion, status);
}

void weft_rc_completed(weft_rc_link_t *link, uint32_t end)
{
    iface_of(link)->spare_room += (int32_t)(end - link->tail);
    link->tail = end;
    /* A callback may move the link to another shared queue, and with that its positions. */
    while (!weft_list_empty(&link->records) &&
           (int32_t)(link->tail -
                     weft_container_of(link->records.next, weft_rc_record_t, node)->end) >= 0)
        finish(link, 0);
    if (link->state == WEFT_RC_LINGERING)
        weft_task_post(&link->task);
    else if (link->blocked || is_grant_due(link))
        weft_rc_wake_later(link);
}

void weft_rc_refused(weft_rc_link_t *link, uint32_t end)
{
    link->tl.refused = true;
    while (!weft_list_empty(&link->records) &&
           (int32_t)(end - weft_container_of(link->records.next, weft_rc_record_t, node)->end) > 0)
        finish(link, 0);
}

void weft_rc_abandon(weft_rc_link_t *link)
{
    iface_of(link)->spare_room += (int32_t)(link->head - link->tail);
    link->tail = link->head;
    while (!weft_list_empty(&link->records))
        finish(link, -ECANCELED);
}

void weft_rc_drain(weft_rc_iface_t *iface)
{
    for (uint32_t polls = (iface->rx_count + WEFT_RC_CQ_ROOM) / WEFT_RC_POLL_BATCH; polls; polls--)
        if (!iface->layer->progress(&iface->tl))
            break;
}
