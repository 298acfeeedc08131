/* Posting, probing and cancelling receives, and the messages that wait for them. */
#include "core/tag_recv.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/protocol.h"

enum { MAX_SPARES = 1024 };

static const char waiting; /* only its address matters */

/* ---- A matched receive ---- */

void weft_tag_recv_match(weft_tag_recv_t *recv, weft_ep_t *from, const weft_tag_head_t *head)
{
    recv->kind = NULL;
    recv->room = recv->cursor.left;
    recv->length = head->length;
    recv->ticket = head->ticket;
    if (recv->cursor.left > head->length)
        recv->cursor.left = head->length;
    if (recv->info)
        *recv->info = (weft_tag_info_t){from, head->tag, head->user, head->length};
}

void weft_tag_recv_fill(weft_tag_recv_t *recv, const void *data, size_t length)
{
    weft_cursor_t *cursor = &recv->cursor;

    if (length > cursor->left)
        length = cursor->left;
    while (length) {
        size_t take = cursor->iov->iov_len - cursor->offset;

        if (take > length)
            take = length;
        /* It is there already if the transport has used weft_landing(). */
        if (take && data != (uint8_t *)cursor->iov->iov_base + cursor->offset)
            weft_copy((uint8_t *)cursor->iov->iov_base + cursor->offset, data, take);
        weft_cursor_advance(cursor, take);
        data = (const uint8_t *)data + take;
        length -= take;
    }
}

int weft_tag_recv_status(const weft_tag_recv_t *recv)
{
    if (recv->length <= recv->room)
        return 0;
    return weft_fail(-EMSGSIZE,
                     "a message of %" PRIu64 " bytes was cut to the %zu of its receive: post a "
                     "longer one, or probe for the length first",
                     recv->length, recv->room);
}

/* ---- Messages that wait ---- */

weft_msg_t *weft_msg_add(weft_ep_t *from, const weft_tag_head_t *head, size_t size, bool offered)
{
    weft_worker_tags_t *tags = &from->worker->tags;
    weft_list_t *spare;
    weft_msg_t *msg;

    if (!weft_tag_admit(from))
        return NULL;
    spare = size <= WEFT_TAG_SPARE ? weft_list_pop(&tags->spares) : NULL;
    msg = spare ? weft_container_of(spare, weft_msg_t, arrival.node)
                : malloc(sizeof(*msg) + (size < WEFT_TAG_SPARE ? WEFT_TAG_SPARE : size));
    if (!msg) {
        weft_ep_end(from, -ENOMEM, "out of memory for a message that no receive awaits", false);
        return NULL;
    }
    tags->spare_count -= spare != NULL;
    tags->held += offered ? 0 : size + WEFT_TAG_OVERHEAD;
    tags->offers += offered;
    from->tags.offers += offered;
    weft_list_append(&from->tags.messages, &msg->source_node);
    from->unexpected++;
    msg->arrival.from = from;
    msg->arrival.tag = head->tag;
    msg->worker = from->worker;
    msg->user = head->user;
    msg->length = head->length;
    msg->ticket = head->ticket;
    msg->size = size;
    msg->status = 0;
    msg->offered = offered;
    weft_arrivals_add(&tags->arrivals, &msg->arrival);
    return msg;
}

void weft_msg_free(weft_msg_t *msg)
{
    weft_worker_t *worker = msg->worker;
    weft_worker_tags_t *tags = &worker->tags;
    weft_ep_t *from = msg->arrival.from;

    if (from) {
        weft_list_remove(&msg->source_node);
        if (from->tags.into_msg == msg)
            from->tags.into_msg = NULL;
    }
    tags->held -= msg->offered ? 0 : msg->size + WEFT_TAG_OVERHEAD;
    if (msg->size <= WEFT_TAG_SPARE && tags->spare_count < MAX_SPARES) {
        /* At the front, so that the next message takes memory that is in the cache. */
        weft_list_append(tags->spares.next, &msg->arrival.node);
        tags->spare_count++;
    } else {
        free(msg);
    }
    if (!weft_list_empty(&tags->starved))
        weft_tag_feed_starved(worker);
}

/* Takes a message out of the queue of those that wait. */
static void dequeue(weft_worker_tags_t *tags, weft_msg_t *msg)
{
    weft_ep_t *from = msg->arrival.from;

    weft_arrivals_remove(&tags->arrivals, &msg->arrival);
    tags->offers -= msg->offered;
    if (from && msg->offered) {
        from->tags.offers--;
        weft_tag_grant_offers(from);
    }
}

static int lost(const weft_msg_t *msg)
{
    if (msg->arrival.from)
        return weft_ep_error(msg->arrival.from);
    return weft_fail(msg->status, "the endpoint of a message ended before its data had come: %s",
                     weft_strerror(msg->status));
}

/* Gives a message that is on no list to a receive, and frees it. */
static int take(weft_tag_recv_t *recv, weft_msg_t *msg)
{
    weft_ep_t *from = msg->arrival.from;
    weft_tag_head_t head = {msg->arrival.tag, msg->user, msg->length, msg->ticket};
    bool partial = from && from->tags.into_msg == msg;
    int status;

    weft_tag_recv_match(recv, from, &head);
    if (from && from->state == WEFT_EP_ENDED && (msg->offered || partial))
        msg->status = from->status;
    if (msg->status) {
        status = lost(msg);
    } else if (msg->offered) {
        status = weft_tag_fetch(recv, from, msg->data, msg->size);
    } else {
        weft_tag_recv_fill(recv, msg->data, msg->size - (partial ? from->tags.to_come : 0));
        if (from && msg->ticket)
            weft_tag_control(from, WEFT_ID_TAG_DONE, msg->ticket, 0);
        if (partial)
            from->tags.into_recv = recv;
        status = partial ? WEFT_PENDING : weft_tag_recv_status(recv);
    }
    weft_msg_free(msg);
    return status;
}

/* ---- The calls ---- */

/* For a receive or a probe that has found nothing. Says why no message can come, or returns 0. */
static int expect(weft_worker_t *worker, weft_ep_t *from)
{
    if (worker->ending)
        return weft_fail(-ECANCELED, "the worker is being destroyed");
    if (from && from->worker != worker)
        return weft_fail(-EINVAL, "the source of a receive is an endpoint of another worker");
    /* Only a connection can tell that the source has died. */
    if (from && from->state == WEFT_EP_IDLE)
        weft_connect(from);
    weft_tag_demand_offers(worker, from);
    return from && from->state == WEFT_EP_ENDED ? weft_ep_error(from) : 0;
}

static inline int enqueue(weft_worker_t *worker, const weft_tag_filter_t *filter,
                          weft_tag_recv_t *recv)
{
    recv->kind = &waiting;
    recv->worker = worker;
    recv->posted.filter = *filter;
    weft_posted_add(&worker->tags.posted, &recv->posted);
    return WEFT_PENDING;
}

static __attribute__((noinline)) int post(weft_worker_t *worker, const weft_tag_filter_t *filter,
                                          weft_tag_recv_t *recv)
{
    weft_worker_tags_t *tags = &worker->tags;
    weft_arrival_t *arrival = weft_arrivals_find(&tags->arrivals, filter);
    int status;

    if (arrival) {
        weft_msg_t *msg = weft_container_of(arrival, weft_msg_t, arrival);

        dequeue(tags, msg);
        return take(recv, msg);
    }
    status = expect(worker, filter->from);
    return status ? status : enqueue(worker, filter, recv);
}

int weft_tag_recv(weft_worker_t *worker, const weft_tag_filter_t *filter, void *data, size_t length,
                  weft_tag_info_t *info, weft_op_t *op)
{
    const weft_ep_t *from = filter->from;
    weft_tag_recv_t *recv;

    if (__builtin_expect(!op || !op->done, 0))
        return weft_request_check(op, 0, 0);
    recv = (weft_tag_recv_t *)op->internal;
    recv->buffer = (struct iovec){data, length};
    recv->cursor = (weft_cursor_t){&recv->buffer, 0, length};
    recv->info = info;
    if (__builtin_expect(worker->tags.arrivals.count || worker->ending ||
                             (from && (from->worker != worker || from->state != WEFT_EP_OPEN)),
                         0))
        return post(worker, filter, recv);
    return enqueue(worker, filter, recv);
}

static weft_tag_recv_t *prepare(const struct iovec *iov, size_t count, weft_tag_info_t *info,
                                weft_op_t *op)
{
    weft_tag_recv_t *recv = (weft_tag_recv_t *)op->internal;
    size_t length = 0;

    for (size_t i = 0; i < count; i++)
        if (__builtin_add_overflow(length, iov[i].iov_len, &length))
            length = SIZE_MAX;
    recv->buffer = count ? iov[0] : (struct iovec){NULL, 0};
    recv->cursor = (weft_cursor_t){count > 1 ? iov : &recv->buffer, 0, length};
    recv->info = info;
    return recv;
}

int weft_tag_recvv(weft_worker_t *worker, const weft_tag_filter_t *filter, const struct iovec *iov,
                   size_t count, weft_tag_info_t *info, weft_op_t *op)
{
    if (weft_request_check(op, 0, 0))
        return -EINVAL;
    return post(worker, filter, prepare(iov, count, info, op));
}

int weft_tag_probe(weft_worker_t *worker, const weft_tag_filter_t *filter, weft_tag_info_t *info,
                   weft_msg_t **claim)
{
    weft_worker_tags_t *tags = &worker->tags;
    weft_arrival_t *arrival = weft_arrivals_find(&tags->arrivals, filter);
    weft_msg_t *msg;

    if (!arrival) {
        int status = expect(worker, filter->from);

        return status ? status : -ENOMSG;
    }
    msg = weft_container_of(arrival, weft_msg_t, arrival);
    if (info)
        *info = (weft_tag_info_t){arrival->from, arrival->tag, msg->user, msg->length};
    if (claim) {
        dequeue(tags, msg);
        weft_list_append(&tags->claimed, &arrival->node);
        *claim = msg;
    }
    return 0;
}

int weft_msg_recv(weft_msg_t *msg, const struct iovec *iov, size_t count, weft_op_t *op)
{
    if (weft_request_check(op, 0, 0))
        return -EINVAL;
    if (!msg)
        return weft_fail(-EINVAL, "weft_msg_recv needs a message that weft_tag_probe() claimed");
    weft_list_remove(&msg->arrival.node);
    return take(prepare(iov, count, NULL, op), msg);
}

void weft_msg_release(weft_msg_t *msg)
{
    if (!msg)
        return;
    weft_list_remove(&msg->arrival.node);
    if (msg->arrival.from && msg->ticket)
        weft_tag_control(msg->arrival.from, WEFT_ID_TAG_DONE, msg->ticket, 0);
    weft_msg_free(msg);
}

int weft_op_cancel(weft_op_t *op)
{
    weft_tag_recv_t *recv = (weft_tag_recv_t *)op->internal;
    weft_worker_tags_t *tags;

    if (recv->kind != &waiting)
        return -EBUSY;
    tags = &recv->worker->tags;
    recv->kind = NULL;
    weft_posted_remove(&tags->posted, &recv->posted);
    weft_list_append(&tags->cancelled, &recv->posted.node);
    weft_task_post(&tags->task);
    return 0;
}
