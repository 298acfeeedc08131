/*
 * The credit that bounds the memory of unexpected messages, and the receiver's other answers.
 *
 * A peer's window is refilled when half of it is used, and doubles each time, while the worker
 * has memory to spare. So a busy peer is never short of credit, and an idle one ties up little.
 */
#include <errno.h>
#include <stdlib.h>

#include "core/protocol.h"
#include "core/request.h"

enum { MAX_WINDOW = 16 << 20 }; /* more than any transport has in flight */

typedef struct control {
    weft_op_t op;
    uint64_t words[2];
} control_t;

static int step_control(weft_request_t *request)
{
    return weft_ep_send_control(request->ep, request->id, request->buffer.iov_base,
                                request->buffer.iov_len);
}

static void control_sent(weft_op_t *op, int status)
{
    (void)status;
    free(op);
}

void weft_tag_control(weft_ep_t *ep, uint32_t id, uint64_t first, uint64_t second)
{
    static const weft_request_kind_t kind = {.step = step_control};
    uint64_t words[2] = {htole64(first), htole64(second)};
    weft_request_t *request;
    control_t *control;

    if (ep->state != WEFT_EP_OPEN ||
        (weft_list_empty(&ep->replies) && !weft_ep_send_control(ep, id, words, sizeof(words))))
        return;
    control = malloc(sizeof(*control));
    if (!control) {
        weft_ep_end(ep, -ENOMEM, "out of memory to answer a tagged message", false);
        return;
    }
    control->op.done = control_sent;
    memcpy(control->words, words, sizeof(words));
    request = weft_request_init(&control->op, ep, &kind, 0);
    request->id = id;
    request->buffer = (struct iovec){control->words, sizeof(words)};
    if (weft_request_submit_reply(request) != WEFT_PENDING)
        free(control);
}

static bool has_memory(const weft_worker_tags_t *all, int64_t more)
{
    return all->held + all->lent + (uint64_t)more <= all->limit;
}

void weft_tag_grant(weft_ep_t *ep)
{
    weft_worker_tags_t *all = &ep->worker->tags;
    weft_ep_tags_t *tags = &ep->tags;
    int64_t credit = tags->left + tags->window / 2;

    if (ep->state != WEFT_EP_OPEN)
        return;
    weft_list_remove(&tags->starved_node);
    if (!has_memory(all, 0)) {
        weft_list_append(&all->starved, &tags->starved_node);
        return;
    }
    /* Windows share half of the memory, and each step leaves most of the rest to other peers. */
    if (tags->window < MAX_WINDOW && has_memory(all, tags->window) &&
        all->lent + 4 * (uint64_t)tags->window <= all->limit / 2) {
        all->lent += (uint64_t)tags->window;
        tags->window *= 2;
    }
    tags->left = tags->window / 2;
    if (credit < tags->window)
        weft_tag_control(ep, WEFT_ID_TAG_CREDIT, (uint64_t)(tags->window - credit), 0);
}

void weft_tag_feed_starved(weft_worker_t *worker)
{
    weft_list_t *node;

    while (has_memory(&worker->tags, 0) && (node = weft_list_pop(&worker->tags.starved)))
        weft_tag_grant(weft_container_of(node, weft_ep_t, tags.starved_node));
}

void weft_on_tag_credit(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    uint64_t more = length < 8 ? UINT64_MAX : weft_load64(data, 0);

    (void)arg;
    ep->tags.polled_for_credit = false;
    if (more > (uint64_t)(INT64_MAX - ep->tags.credit))
        weft_ep_violation(ep, "credit that is malformed");
    else
        ep->tags.credit += (int64_t)more;
}
