/* Matches tagged messages as they arrive, and hands each to the protocol that has its data. */
#include "core/proto/tag_arrive.h"

#include "core/proto/eager.h"
#include "core/proto/rndv.h"
#include "core/proto/tag_credit.h"
#include "core/proto/tag_recv.h"

static inline void note_last_receive(weft_ep_t *ep, const weft_posted_queue_t *queue)
{
    if (weft_list_empty(&queue->fresh) && !queue->passed)
        weft_lane_note_out_of_receives(&ep->lane);
}

static inline weft_tag_recv_t *find_recv(weft_ep_t *ep, uint64_t tag)
{
    weft_posted_queue_t *queue = &weft_tag_worker(ep->worker)->posted;
    weft_posted_t *posted = ep->closing ? NULL : weft_posted_take(queue, ep, tag);

    if (posted)
        note_last_receive(ep, queue);
    return posted ? weft_container_of(posted, weft_tag_recv_t, posted) : NULL;
}

bool weft_tag_waits(weft_ep_t *ep, const void *data, size_t size)
{
    weft_posted_t *posted =
        size < 8 ? NULL
                 : weft_posted_find(&weft_tag_worker(ep->worker)->posted, ep, weft_load64(data, 0));

    return posted && weft_cursor_is_bound(
                         &weft_container_of(posted, weft_tag_recv_t, posted)->op.recv.cursor);
}

/* ---- Eager messages ---- */

static inline bool affordable(const weft_tag_ep_t *tags, uint64_t length)
{
    int64_t credit = tags->left + tags->window / 2 - WEFT_TAG_OVERHEAD;

    return credit >= 0 && length <= (uint64_t)credit;
}

/* Takes the price of a message from the peer's credit, or ends the endpoint. */
static inline bool charge(weft_ep_t *ep, uint64_t length)
{
    weft_tag_ep_t *tags = weft_tag_ep(ep);

    if (__builtin_expect(!affordable(tags, length), 0)) {
        weft_ep_violation(ep, "a tagged message that is short, or beyond its credit");
        return false;
    }
    tags->left -= (int64_t)length + WEFT_TAG_OVERHEAD;
    return true;
}

/* Starts a message with its first `size` bytes. `recv` is its match, or NULL. */
static __attribute__((noinline)) void begin(weft_ep_t *ep, const weft_tag_head_t *head,
                                            weft_tag_recv_t *recv, const void *data, size_t size)
{
    int status;

    if (recv)
        weft_tag_recv_match(recv, ep, head);
    if (recv && head->request_id)
        weft_worker_note_help(ep->worker);
    if (head->request_id && (recv || ep->closing))
        weft_rndv_answer(ep, head->request_id, recv ? WEFT_TAKEN : WEFT_CLOSING);
    if (!recv && !ep->closing)
        weft_msg_keep_eager(ep, head, data, size);
    if (weft_tag_ep(ep)->left < 0)
        weft_tag_grant(ep);
    if (!recv && !ep->closing)
        return;
    status = weft_eager_receive(ep, recv ? &recv->op.recv : NULL, head->length, data, size);
    if (recv && status != WEFT_PENDING)
        recv->op.recv.done(&recv->op.recv, status);
}

static inline void note_whole(weft_ep_t *ep, weft_tag_recv_t *recv, uint64_t tag, uint64_t user,
                              size_t length)
{
    if (recv->info)
        *recv->info = (weft_tag_info_t){ep, tag, user, length};
}

static __attribute__((noinline)) void any_whole(weft_ep_t *ep, const uint8_t *segment, size_t head,
                                                size_t size)
{
    size_t length = size - head; /* if it wraps, it is beyond any credit */
    uint64_t tag, user;
    weft_tag_recv_t *recv;

    if (!charge(ep, length))
        return;
    tag = weft_load64(segment, 0);
    user = head > 8 ? weft_load64(segment, 1) : 0;
    recv = find_recv(ep, tag);
    if (!recv || length > recv->plain_room || ep->worker->borrowed) {
        begin(ep, &(weft_tag_head_t){tag, user, length, 0}, recv, segment + head, length);
        return;
    }
    note_whole(ep, recv, tag, user, length);
    weft_copy(recv->op.recv.cursor.bytes, segment + head, length);
    if (weft_tag_ep(ep)->left < 0)
        weft_tag_grant(ep);
    weft_recv_op_report(&recv->op, 0);
}

/* A short message for the oldest receive, with no grant due, makes no call but the callback. */
static inline __attribute__((always_inline)) void whole(weft_ep_t *ep, const uint8_t *segment,
                                                        size_t head, size_t size)
{
    weft_posted_queue_t *queue = &weft_tag_worker(ep->worker)->posted;
    weft_posted_t *oldest = weft_posted_oldest(queue);
    weft_tag_ep_t *tags = weft_tag_ep(ep);
    size_t length = size - head;

    if (__builtin_expect(length <= WEFT_SHORT_COPY && oldest &&
                             tags->left >= WEFT_SHORT_COPY + WEFT_TAG_OVERHEAD,
                         1)) {
        weft_tag_recv_t *recv = weft_container_of(oldest, weft_tag_recv_t, posted);
        uint64_t tag = weft_load64(segment, 0);

        if (__builtin_expect(
                weft_filter_takes(&oldest->filter, ep, tag) && length <= recv->plain_room, 1)) {
            weft_list_pop(&queue->fresh);
            note_last_receive(ep, queue);
            note_whole(ep, recv, tag, head > 8 ? weft_load64(segment, 1) : 0, length);
            tags->left -= (int64_t)length + WEFT_TAG_OVERHEAD;
            weft_copy_short(recv->op.recv.cursor.bytes, segment + head, length);
            weft_recv_op_report(&recv->op, 0);
            return;
        }
    }
    any_whole(ep, segment, head, size);
}

void weft_on_tag(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    (void)arg;
    whole(ep, data, 8, size);
}

void weft_on_tag_user(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    (void)arg;
    whole(ep, data, 16, size);
}

void weft_on_tag_in_background(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    any_whole(ep, data, (uintptr_t)arg == WEFT_ID_TAG ? 8 : 16, size);
}

void weft_on_tag_first(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    weft_tag_head_t head;

    (void)arg;
    if (size < WEFT_TAG_FIRST_HEAD) {
        weft_ep_violation(ep, "a tagged message that is shorter than its head");
        return;
    }
    head = (weft_tag_head_t){weft_load64(data, 0), weft_load64(data, 1), weft_load64(data, 2),
                             weft_load64(data, 3)};
    size -= WEFT_TAG_FIRST_HEAD;
    if (weft_eager_may_start(ep, head.length, size) && charge(ep, head.length))
        begin(ep, &head, find_recv(ep, head.tag), (const uint8_t *)data + WEFT_TAG_FIRST_HEAD,
              size);
}

/* ---- The rendezvous ---- */

void weft_on_tag_rts(void *arg, weft_ep_t *ep, const void *data, size_t size)
{
    weft_tag_ep_t *tags = weft_tag_ep(ep);
    weft_tag_recv_t *recv;
    weft_tag_head_t head;
    const uint8_t *rts;

    (void)arg;
    if (size < WEFT_TAG_RTS_HEAD + WEFT_RTS || !tags->rts_left) {
        weft_ep_violation(ep, "an RTS that is short, or beyond its credit");
        return;
    }
    rts = (const uint8_t *)data + WEFT_TAG_RTS_HEAD;
    size -= WEFT_TAG_RTS_HEAD;
    head = (weft_tag_head_t){weft_load64(data, 0), weft_load64(data, 1), weft_load64(rts, 0),
                             weft_load64(rts, 1)};
    tags->rts_left--;
    ep->counters.rts_received++;
    /* If enough credit is on its way, the window is not what held the sender back. */
    if (weft_load64(data, 2) && !affordable(tags, head.length))
        weft_tag_grant(ep);
    if (ep->state == WEFT_EP_ENDED) /* the grant was one reply too many */
        return;
    recv = find_recv(ep, head.tag);
    if (recv) {
        int status;

        weft_tag_recv_match(recv, ep, &head);
        status = weft_rndv_receive(ep, &recv->op.recv, rts, size);
        if (status != WEFT_PENDING)
            recv->op.recv.done(&recv->op.recv, status);
    } else if (ep->closing) {
        weft_rndv_answer(ep, head.request_id, WEFT_CLOSING);
    } else {
        weft_msg_keep_rts(ep, &head, rts, size);
    }
    weft_tag_grant_rts(ep);
}
