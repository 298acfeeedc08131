/* The segments of tagged messages, as they arrive. */
#include <errno.h>
#include <stdlib.h>

#include "core/protocol.h"
#include "core/pull.h"
#include "core/tag_recv.h"

static inline void note_last_receive(weft_ep_t *ep, const weft_posted_queue_t *queue)
{
    if (weft_list_empty(&queue->fresh) && !queue->passed)
        ep->link->out_of_receives = true;
}

static inline weft_tag_recv_t *find_recv(weft_ep_t *ep, uint64_t tag)
{
    weft_posted_t *posted = weft_posted_take(&ep->worker->tags.posted, ep, tag);

    if (posted)
        note_last_receive(ep, &ep->worker->tags.posted);
    return posted ? weft_container_of(posted, weft_tag_recv_t, posted) : NULL;
}

/* ---- Eager messages ---- */

static void fill(weft_ep_t *ep, const void *data, size_t length)
{
    weft_ep_tags_t *tags = &ep->tags;
    weft_tag_recv_t *recv = tags->into_recv;
    weft_msg_t *msg = tags->into_msg;

    if (recv)
        weft_tag_recv_fill(recv, data, length);
    else if (msg)
        weft_copy(msg->data + msg->size - tags->to_come, data, length);
    tags->to_come -= length;
    if (tags->to_come)
        return;
    tags->into_recv = NULL;
    tags->into_msg = NULL;
    if (recv) {
        weft_tag_recv_done(recv, weft_tag_recv_status(recv));
        weft_tags_ep_settle(ep);
    }
}

/* Starts an eager message with its first `length` bytes. `recv` is its match, or NULL. */
static __attribute__((noinline)) void begin(weft_ep_t *ep, const weft_tag_head_t *head,
                                            weft_tag_recv_t *recv, const void *data, size_t length)
{
    weft_ep_tags_t *tags = &ep->tags;

    tags->left -= (int64_t)head->length + WEFT_TAG_OVERHEAD;
    tags->to_come = head->length;
    tags->into_recv = recv;
    if (recv)
        weft_tag_recv_match(recv, ep, head);
    else if (!ep->closing)
        tags->into_msg = weft_msg_add(ep, head, head->length, false);
    if (head->ticket && (recv || ep->closing))
        weft_tag_control(ep, WEFT_ID_TAG_DONE, head->ticket, recv ? 0 : WEFT_TAG_REFUSED);
    if (tags->left < 0)
        weft_tag_grant(ep);
    fill(ep, data, length);
}

static inline bool affordable(const weft_ep_t *ep, uint64_t length)
{
    int64_t credit = ep->tags.left + ep->tags.window / 2 - WEFT_TAG_OVERHEAD;

    return credit >= 0 && length <= (uint64_t)credit;
}

/* Says whether the peer may start an eager message, and ends the endpoint if not. */
static inline bool allowed(weft_ep_t *ep, uint64_t length)
{
    if (__builtin_expect(affordable(ep, length) && !ep->tags.to_come, 1))
        return true;
    weft_ep_violation(ep, "a tagged message that is short, out of turn or beyond its credit");
    return false;
}

static inline void note_whole(weft_ep_t *ep, weft_tag_recv_t *recv, uint64_t tag, uint64_t user,
                              size_t length)
{
    recv->kind = NULL;
    if (recv->info)
        *recv->info = (weft_tag_info_t){ep, tag, user, length};
    ep->tags.left -= (int64_t)length + WEFT_TAG_OVERHEAD;
}

static __attribute__((noinline)) void any_whole(weft_ep_t *ep, const uint8_t *segment, size_t head,
                                                size_t size)
{
    size_t length = size - head; /* if it wraps, it is beyond any credit */
    uint64_t tag, user;
    weft_tag_recv_t *recv;

    if (!allowed(ep, length))
        return;
    tag = weft_load64(segment, 0);
    user = head > 8 ? weft_load64(segment, 1) : 0;
    recv = find_recv(ep, tag);
    if (!recv || length > recv->buffer.iov_len) {
        begin(ep, &(weft_tag_head_t){tag, user, length, 0}, recv, segment + head, length);
        return;
    }
    note_whole(ep, recv, tag, user, length);
    weft_copy(recv->buffer.iov_base, segment + head, length);
    if (ep->tags.left < 0)
        weft_tag_grant(ep);
    weft_tag_recv_done(recv, 0);
}

/* A short message for the oldest receive, with no grant due, makes no call but the callback. */
static inline __attribute__((always_inline)) void whole(weft_ep_t *ep, const uint8_t *segment,
                                                        size_t head, size_t size)
{
    weft_posted_queue_t *queue = &ep->worker->tags.posted;
    weft_posted_t *oldest = weft_posted_oldest(queue);
    size_t length = size - head;

    if (__builtin_expect(length <= WEFT_SHORT_COPY && oldest && !ep->tags.to_come &&
                             ep->tags.left >= WEFT_SHORT_COPY + WEFT_TAG_OVERHEAD,
                         1)) {
        weft_tag_recv_t *recv = weft_container_of(oldest, weft_tag_recv_t, posted);
        uint64_t tag = weft_load64(segment, 0);

        if (__builtin_expect(
                weft_filter_takes(&oldest->filter, ep, tag) && length <= recv->buffer.iov_len, 1)) {
            weft_list_pop(&queue->fresh);
            note_last_receive(ep, queue);
            note_whole(ep, recv, tag, head > 8 ? weft_load64(segment, 1) : 0, length);
            weft_copy_short(recv->buffer.iov_base, segment + head, length);
            weft_tag_recv_done(recv, 0);
            return;
        }
    }
    any_whole(ep, segment, head, size);
}

void weft_on_tag(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg;
    whole(ep, data, 8, length);
}

void weft_on_tag_user(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg;
    whole(ep, data, 16, length);
}

static bool read_head(weft_ep_t *ep, const void *data, size_t length, weft_tag_head_t *head)
{
    if (length < WEFT_TAG_HEAD) {
        weft_ep_violation(ep, "a tagged message that is shorter than its head");
        return false;
    }
    *head = (weft_tag_head_t){weft_load64(data, 0), weft_load64(data, 1), weft_load64(data, 2),
                              weft_load64(data, 3)};
    return true;
}

void weft_on_tag_first(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_tag_head_t head;

    (void)arg;
    if (!read_head(ep, data, length, &head) || !allowed(ep, head.length))
        return;
    if (length - WEFT_TAG_HEAD > head.length)
        weft_ep_violation(ep, "a fragment that is longer than its tagged message");
    else
        begin(ep, &head, ep->closing ? NULL : find_recv(ep, head.tag),
              (const uint8_t *)data + WEFT_TAG_HEAD, length - WEFT_TAG_HEAD);
}

void weft_on_tag_next(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg;
    if (!ep->tags.to_come || length > ep->tags.to_come)
        weft_ep_violation(ep, "a fragment outside any tagged message");
    else
        fill(ep, data, length);
}

/* ---- Offers ---- */

static int fetched(weft_tag_recv_t *recv, weft_ep_t *ep)
{
    weft_tag_control(ep, WEFT_ID_TAG_DONE, recv->ticket, 0);
    return weft_tag_recv_status(recv);
}

static int ask(weft_tag_recv_t *recv, weft_ep_t *ep, uint64_t declined)
{
    if (ep->state == WEFT_EP_ENDED)
        return weft_ep_error(ep);
    if (weft_list_empty(&ep->tags.streams))
        ep->tags.choice.streamed = weft_now();
    weft_list_append(&ep->tags.streams, &recv->posted.node);
    weft_tag_control(ep, WEFT_ID_TAG_ASK, recv->ticket, recv->cursor.left | declined);
    return WEFT_PENDING;
}

typedef struct pull {
    weft_op_t op;
    weft_tag_recv_t *recv;
    weft_ep_t *ep;
    uint64_t began;
} pull_t;

static int end_pull(pull_t *pull, int status)
{
    weft_tag_recv_t *recv = pull->recv;
    weft_ep_t *ep = pull->ep;

    if (pull->began && !status) {
        uint64_t time = weft_now() - pull->began;

        weft_fetch_note(&ep->tags.choice, false, recv->cursor.left, time);
        ep->tags.choice.streamed += time; /* no stream could move meanwhile */
    }
    free(pull);
    ep->tags.pulls--;
    if (status)
        return ask(recv, ep, status == -EOPNOTSUPP ? WEFT_TAG_DECLINED : 0);
    return fetched(recv, ep);
}

static void pulled(weft_op_t *op, int status)
{
    pull_t *pull = (pull_t *)op;
    weft_tag_recv_t *recv = pull->recv;
    weft_ep_t *ep = pull->ep;

    status = end_pull(pull, status);
    if (status != WEFT_PENDING)
        weft_tag_recv_done(recv, status);
    weft_tags_ep_settle(ep);
}

int weft_tag_fetch(weft_tag_recv_t *recv, weft_ep_t *ep, const void *how, size_t length)
{
    pull_t *pull = NULL;
    int status;

    if (!recv->cursor.left)
        return fetched(recv, ep);
    if (length == WEFT_OFFER && recv->cursor.left <= recv->buffer.iov_len &&
        !(weft_fetch_is_chosen(ep) && weft_fetch_streams(&ep->tags.choice, recv->length)))
        pull = malloc(sizeof(*pull));
    if (!pull)
        return ask(recv, ep, 0);
    pull->op.done = pulled;
    pull->recv = recv;
    pull->ep = ep;
    pull->began = weft_fetch_is_chosen(ep) ? weft_now() : 0;
    ep->tags.pulls++;
    status = weft_pull(ep, how, recv->buffer.iov_base, recv->cursor.left, &pull->op);
    return status == WEFT_PENDING ? status : end_pull(pull, status);
}

void weft_on_tag_offer(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const uint8_t *how;
    weft_tag_recv_t *recv;
    weft_tag_head_t head;
    weft_msg_t *msg;
    int status;

    (void)arg;
    if (!read_head(ep, data, length, &head))
        return;
    if (!ep->tags.offers_left) {
        weft_ep_violation(ep, "an offer beyond its credit");
        return;
    }
    ep->tags.offers_left--;
    how = (const uint8_t *)data + WEFT_TAG_HEAD;
    length = length - WEFT_TAG_HEAD < WEFT_OFFER ? 0 : WEFT_OFFER;
    /* If enough credit is on its way, the window is not what held the sender back. */
    if (head.ticket & WEFT_TAG_STARVED && !affordable(ep, head.length))
        weft_tag_grant(ep);
    head.ticket &= ~WEFT_TAG_STARVED;
    ep->offers_received++;
    if (ep->closing) {
        weft_tag_control(ep, WEFT_ID_TAG_DONE, head.ticket, WEFT_TAG_REFUSED);
    } else if ((recv = find_recv(ep, head.tag))) {
        weft_tag_recv_match(recv, ep, &head);
        status = weft_tag_fetch(recv, ep, how, length);
        if (status != WEFT_PENDING)
            weft_tag_recv_done(recv, status);
    } else if ((msg = weft_msg_add(ep, &head, length, true))) {
        weft_copy(msg->data, how, length);
    }
    weft_tag_grant_offers(ep);
}

void weft_on_tag_data(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_list_t *streams = &ep->tags.streams;
    weft_tag_recv_t *recv = weft_list_empty(streams) ? NULL : weft_tag_recv_of(streams->next);
    uint64_t now;

    (void)arg;
    if (!recv || length > recv->cursor.left) {
        weft_ep_violation(ep, "data that no receive has asked for");
        return;
    }
    weft_tag_recv_fill(recv, data, length);
    if (recv->cursor.left)
        return;
    now = weft_now();
    if (now > ep->tags.choice.streamed && recv->length <= recv->room)
        weft_fetch_note(&ep->tags.choice, true, recv->length, now - ep->tags.choice.streamed);
    ep->tags.choice.streamed = now;
    weft_list_pop(streams);
    weft_tag_recv_done(recv, fetched(recv, ep));
    weft_tags_ep_settle(ep);
}
