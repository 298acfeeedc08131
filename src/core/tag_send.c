/* Sending tagged messages: whole, in eager fragments, or as offers. */
#include <errno.h>
#include <stdlib.h>

#include "core/fragment.h"
#include "core/protocol.h"
#include "core/pull.h"

typedef struct ticket ticket_t;

typedef struct __attribute__((may_alias)) send {
    weft_request_t request; /* `id` is that of its next segment */
    uint64_t tag, user;
    ticket_t *ticket;
} send_t;

_Static_assert(sizeof(send_t) <= sizeof(((weft_op_t *)0)->internal), "it fits in an op");

/* It holds one part of its send, from when the head has left until TAG_DONE. */
struct ticket {
    weft_list_t node;
    weft_hash_node_t by_number;
    send_t *send;
    bool asked, refused;
    uint8_t offer[WEFT_OFFER];
    weft_op_t stream;
};

/* ---- Whole messages ---- */

static inline __attribute__((always_inline)) int send_whole(weft_ep_t *ep, uint64_t tag,
                                                            uint64_t user, const void *data,
                                                            size_t length, uint32_t flags)
{
    uint64_t segment[2 + WEFT_SHORT_COPY / 8];
    size_t head = user ? 16 : 8;
    uint32_t id = user ? WEFT_ID_TAG_USER : WEFT_ID_TAG;
    int status;

    segment[0] = htole64(tag);
    segment[1] = htole64(user);
    if (__builtin_expect(length <= WEFT_SHORT_COPY, 1)) {
        weft_copy_short((uint8_t *)segment + head, data, length);
        status = ep->send(ep->link, id, segment, head + length, flags);
    } else {
        struct iovec iov[] = {{segment, head}, {(void *)data, length}};

        status = ep->link->iface->ops->sendv(ep->link, id, iov, 2, head + length, flags);
    }
    if (__builtin_expect(status == 0, 1))
        ep->tags.credit -= (int64_t)length + WEFT_TAG_OVERHEAD;
    return status;
}

static inline bool affords(const weft_ep_t *ep, size_t length)
{
    return (int64_t)length + WEFT_TAG_OVERHEAD <= ep->tags.credit;
}

static inline bool goes_whole(const weft_ep_t *ep, size_t length, uint32_t flags)
{
    return __builtin_expect(length < ep->inject_limit && flags <= WEFT_MORE && affords(ep, length),
                            1);
}

static __attribute__((noinline)) int inject_slowly(weft_ep_t *ep, uint64_t tag, uint64_t user,
                                                   const void *data, size_t length, uint32_t flags)
{
    int status;

    if (flags > WEFT_MORE)
        return weft_fail(-EINVAL, "an inject's only flag is WEFT_MORE");
    if (length > WEFT_MAX_INJECT)
        return weft_fail(-EMSGSIZE, "cannot inject %zu bytes: the limit is %d (use weft_tag_send)",
                         length, WEFT_MAX_INJECT);
    status = weft_ep_ready(ep);
    if (status)
        return status;
    if (!affords(ep, length) || !weft_list_empty(&ep->held))
        return -EAGAIN;
    return send_whole(ep, tag, user, data, length, flags);
}

int weft_tag_inject(weft_ep_t *ep, uint64_t tag, uint64_t user, const void *data, size_t length,
                    uint32_t flags)
{
    if (goes_whole(ep, length, flags))
        return send_whole(ep, tag, user, data, length, flags);
    return inject_slowly(ep, tag, user, data, length, flags);
}

/* ---- Tickets ---- */

static int make_ticket(send_t *send)
{
    if (send->ticket)
        return 0;
    send->ticket = malloc(sizeof(*send->ticket));
    if (!send->ticket)
        return weft_fail(-ENOMEM, "out of memory for a send that awaits its receive");
    send->ticket->by_number.key = ++send->request.ep->worker->tags.last_ticket;
    send->ticket->send = send;
    send->ticket->asked = send->ticket->refused = false;
    return 0;
}

static void issue(ticket_t *ticket)
{
    weft_ep_t *ep = ticket->send->request.ep;

    ticket->send->request.completion.parts++;
    weft_list_append(&ep->tags.tickets, &ticket->node);
    weft_hash_add(&ep->worker->tags.tickets, &ticket->by_number, ticket->by_number.key);
}

static void redeem(ticket_t *ticket, int status)
{
    weft_request_t *request = &ticket->send->request;

    weft_list_remove(&ticket->node);
    weft_hash_remove(&request->ep->worker->tags.tickets, &ticket->by_number);
    weft_tl_complete(&request->completion, status);
}

void weft_tag_fail_tickets(weft_ep_t *ep)
{
    weft_list_t *node;

    while ((node = weft_list_pop(&ep->tags.tickets)))
        redeem(weft_container_of(node, ticket_t, node), ep->status);
}

/* The ticket that an answer names. NULL ends the endpoint. */
static ticket_t *find_ticket(weft_ep_t *ep, const void *data, size_t length)
{
    weft_hash_node_t *node =
        length < 16 ? NULL : weft_hash_find(&ep->worker->tags.tickets, weft_load64(data, 0), NULL);
    ticket_t *ticket = node ? weft_container_of(node, ticket_t, by_number) : NULL;

    if (ticket && ticket->send->request.ep == ep &&
        !(ticket->asked && ((weft_request_t *)ticket->stream.internal)->cursor.left))
        return ticket;
    weft_ep_violation(ep, "an answer that no tagged message awaits");
    return NULL;
}

void weft_on_tag_done(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    ticket_t *ticket = find_ticket(ep, data, length);

    (void)arg;
    if (!ticket)
        return;
    ticket->refused = weft_load64(data, 1) != 0;
    redeem(ticket, 0);
    weft_tags_ep_settle(ep);
}

static void streamed(weft_op_t *op, int status)
{
    (void)status; /* a failure ends the endpoint, and so reaches the send */
    weft_tl_complete(&weft_container_of(op, ticket_t, stream)->send->request.completion, 0);
}

static int step_stream(weft_request_t *stream)
{
    const weft_cursor_t *cursor = &stream->cursor;
    weft_ep_t *ep = stream->ep;

    if (!stream->started && ep->device->caps & WEFT_CAP_ZCOPY &&
        cursor->left >= ep->worker->zcopy_min && cursor->left <= cursor->iov->iov_len)
        stream->pin =
            weft_pin(ep->worker->context, ep->device, cursor->iov->iov_base, cursor->left, 0);
    stream->started = true;
    return weft_send_rest(stream, WEFT_ID_TAG_DATA);
}

void weft_on_tag_ask(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    static const weft_request_kind_t kind = {.step = step_stream, .carries_data = true};
    ticket_t *ticket = find_ticket(ep, data, length);
    weft_request_t *offer, *stream;
    uint64_t wanted;

    (void)arg;
    if (!ticket)
        return;
    offer = &ticket->send->request;
    wanted = weft_load64(data, 1);
    ep->offers_declined |= wanted >= WEFT_TAG_DECLINED;
    wanted &= ~WEFT_TAG_DECLINED;
    if (offer->id != WEFT_ID_TAG_DATA || ticket->asked || wanted > offer->cursor.left) {
        weft_ep_violation(ep, "a request for data that was not offered");
        return;
    }
    weft_unpin(offer->pin);
    offer->pin = NULL;
    ticket->stream.done = streamed;
    stream = weft_request_init(&ticket->stream, ep, &kind, 0);
    stream->cursor = (weft_cursor_t){offer->cursor.iov, 0, wanted};
    ticket->asked = true;
    /* A card may hold the buffer for longer than TAG_DONE takes to come. */
    offer->completion.parts += weft_request_submit(stream) == WEFT_PENDING;
}

/* ---- Sends that are queued, gathered, long or synchronous ---- */

static int send_offer(send_t *send, uint64_t *head)
{
    weft_request_t *request = &send->request;
    const weft_cursor_t *cursor = &request->cursor;
    weft_ep_t *ep = request->ep;

    if (ep->link->iface->ops->room(ep->link))
        return -EAGAIN; /* before a registration that may fail, and be tried again */
    if (!request->pin && weft_offer_worthwhile(ep, cursor->left) &&
        cursor->left == cursor->iov->iov_len)
        request->pin = weft_offer(ep, cursor->iov->iov_base, cursor->left, send->ticket->offer);
    return ep->link->iface->ops->sendv(
        ep->link, WEFT_ID_TAG_OFFER,
        (struct iovec[]){{head, WEFT_TAG_HEAD}, {send->ticket->offer, WEFT_OFFER}},
        request->pin ? 2 : 1, WEFT_TAG_HEAD + (request->pin ? WEFT_OFFER : 0),
        request->flags & WEFT_MORE);
}

/* The protocol is chosen as late as this, when the link and the credit are known. */
static int start(send_t *send)
{
    weft_request_t *request = &send->request;
    weft_ep_t *ep = request->ep;
    size_t length = request->cursor.left;
    bool is_short =
        !request->pin && (length <= WEFT_MAX_INJECT ||
                          (length <= WEFT_TAG_MAX_EAGER && !weft_offer_worthwhile(ep, length)));
    bool eager = is_short && affords(ep, length), awaits = !eager || request->flags & WEFT_SYNC;
    uint64_t head[4] = {htole64(send->tag), htole64(send->user), htole64(length), 0};

    if (weft_request_is_behind_held(request) || (!eager && !ep->tags.offer_credit))
        return WEFT_HELD;
    /* A sender that has not polled for a while probably has credit waiting. */
    if (eager < is_short && !ep->tags.polled_for_credit) {
        ep->tags.polled_for_credit = true;
        weft_task_post(&ep->tags.retry);
        return -EAGAIN;
    }
    if (awaits && make_ticket(send))
        return -ENOMEM;
    if (awaits)
        head[3] = htole64(send->ticket->by_number.key | (eager < is_short ? WEFT_TAG_STARVED : 0));
    if (eager ? weft_send_fragment(request, WEFT_ID_TAG_FIRST, head, sizeof(head))
              : send_offer(send, head))
        return -EAGAIN;
    if (awaits)
        issue(send->ticket);
    ep->tags.credit -= eager ? (int64_t)length + WEFT_TAG_OVERHEAD : 0;
    ep->tags.offer_credit -= !eager;
    ep->offers_sent += !eager;
    request->id = eager ? WEFT_ID_TAG_NEXT : WEFT_ID_TAG_DATA;
    request->started = true;
    return 0;
}

static int step(weft_request_t *request)
{
    int status = request->started ? 0 : start((send_t *)request);

    return status || request->id == WEFT_ID_TAG_DATA ? status
                                                     : weft_send_rest(request, WEFT_ID_TAG_NEXT);
}

static int finish(weft_request_t *request, int status)
{
    ticket_t *ticket = ((send_t *)request)->ticket;

    if (!status && ticket && ticket->refused)
        status = weft_fail(-ESHUTDOWN, "%s closed its endpoint before it had received a message",
                           request->ep->peer);
    if (!status && request->pin)
        request->ep->zcopy_bytes += request->cursor.left;
    free(ticket);
    return status;
}

/* `iov` is NULL for the one piece `data`. */
static __attribute__((noinline)) int submit(weft_ep_t *ep, uint64_t tag, uint64_t user,
                                            const struct iovec *iov, struct iovec data,
                                            uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kind = {.step = step, .finish = finish, .carries_data = true};
    send_t *send;

    if (weft_request_check(op, flags, WEFT_MORE | WEFT_SYNC))
        return -EINVAL;
    send = (send_t *)weft_request_init(op, ep, &kind, flags);
    send->request.buffer = data;
    send->request.cursor = (weft_cursor_t){iov ? iov : &send->request.buffer, 0, data.iov_len};
    send->tag = tag;
    send->user = user;
    send->ticket = NULL;
    return weft_request_submit(&send->request);
}

static __attribute__((noinline)) int send_any(weft_ep_t *ep, uint64_t tag, uint64_t user,
                                              const void *data, size_t length, uint32_t flags,
                                              weft_op_t *op)
{
    if (goes_whole(ep, length, flags) && send_whole(ep, tag, user, data, length, flags) == 0)
        return 0;
    return submit(ep, tag, user, NULL, (struct iovec){(void *)data, length}, flags, op);
}

/* What a refusal would need is kept beside the segment, which costs less than saving registers. */
int weft_tag_send(weft_ep_t *ep, uint64_t tag, uint64_t user, const void *data, size_t length,
                  uint32_t flags, weft_op_t *op)
{
    struct {
        uint64_t segment[1 + WEFT_SHORT_COPY / 8];
        weft_ep_t *ep;
        const void *data;
        size_t length;
    } call;
    int64_t credit = ep->tags.credit - (int64_t)length - WEFT_TAG_OVERHEAD;

    if (__builtin_expect(
            (user | flags) || length > WEFT_SHORT_COPY || !ep->inject_limit || credit < 0, 0))
        return send_any(ep, tag, user, data, length, flags, op);
    ep->tags.credit = credit;
    call.segment[0] = htole64(tag);
    call.ep = ep;
    call.data = data;
    call.length = length;
    weft_copy_short((uint8_t *)(call.segment + 1), data, length);
    if (__builtin_expect(ep->send(ep->link, WEFT_ID_TAG, call.segment, 8 + length, 0) == 0, 1))
        return 0;
    call.ep->tags.credit += (int64_t)call.length + WEFT_TAG_OVERHEAD;
    return submit(call.ep, le64toh(call.segment[0]), 0, NULL,
                  (struct iovec){(void *)call.data, call.length}, 0, op);
}

int weft_tag_sendv(weft_ep_t *ep, uint64_t tag, uint64_t user, const struct iovec *iov,
                   size_t count, uint32_t flags, weft_op_t *op)
{
    size_t length = 0;

    if (count <= 1)
        return weft_tag_send(ep, tag, user, count ? iov->iov_base : NULL, count ? iov->iov_len : 0,
                             flags, op);
    for (size_t i = 0; i < count; i++)
        if (__builtin_add_overflow(length, iov[i].iov_len, &length))
            return weft_fail(-EMSGSIZE, "the lengths of a message's %zu pieces overflow", count);
    return submit(ep, tag, user, iov, (struct iovec){NULL, length}, flags, op);
}
