/*
 * The credit that bounds the memory of unexpected messages, and the receiver's other answers.
 *
 * A peer's window is refilled when half of it is used, and doubles each time, while the worker
 * has memory to spare. So a busy peer is never short of credit, and an idle one ties up little.
 *
 * Offers come in a window of a fixed size. Once many wait, the peers that have the most of them get
 * no refill, unless a receive or a probe could be waiting for one of their later messages: holding
 * those back could deadlock a legal MPI program.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/protocol.h"
#include "core/request.h"

enum {
    MAX_WINDOW = 16 << 20,      /* more than any transport has in flight */
    OFFER_SHARE = 4,            /* of WEFT_TAG_MEMORY, from which on offers are held back */
    PEER_ALLOWANCE = 256 << 10, /* more than the first credit and a window of offers come to */
    MAX_CREDITS_QUEUED = 1024,  /* a peer that waits for its credit causes only a few */
};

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
    const weft_request_t *request = (weft_request_t *)op->internal;

    (void)status;
    request->ep->tags.credits_queued -= request->id == WEFT_ID_TAG_CREDIT;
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
    if (ep->tags.credits_queued == MAX_CREDITS_QUEUED) {
        weft_ep_violation(ep, "tagged messages on credit that it has not read");
        return;
    }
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
    ep->tags.credits_queued += id == WEFT_ID_TAG_CREDIT;
    if (weft_request_submit_reply(request) != WEFT_PENDING)
        control_sent(&control->op, 0);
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

static void refill_offers(weft_ep_t *ep, bool demanded)
{
    weft_worker_tags_t *all = &ep->worker->tags;
    weft_ep_tags_t *tags = &ep->tags;
    bool heavy = tags->offers >= WEFT_TAG_OFFER_WINDOW / 2;
    bool crowded = all->offers >= all->max_offers ||
                   all->offers * WEFT_TAG_OVERHEAD >= all->limit / OFFER_SHARE;

    weft_list_remove(&tags->held_back_node);
    if (heavy && crowded && !demanded && !weft_posted_awaits(&all->posted, ep)) {
        weft_list_append(&all->held_back, &tags->held_back_node);
    } else if (heavy && all->offers >= all->max_offers) {
        weft_ep_refuse(ep,
                       "%" PRIu64 " tagged messages wait for their receives, and their receiver "
                       "wants yet another: receive them sooner, or raise its WEFT_TAG_OFFERS",
                       all->offers);
    } else {
        uint32_t more = WEFT_TAG_OFFER_WINDOW - tags->offers_left;

        tags->offers_left = WEFT_TAG_OFFER_WINDOW;
        weft_tag_control(ep, WEFT_ID_TAG_CREDIT, 0, more);
    }
}

void weft_tag_grant_offers(weft_ep_t *ep)
{
    if (ep->tags.offers_left <= WEFT_TAG_OFFER_WINDOW / 2)
        refill_offers(ep, false);
}

void weft_tag_demand_offers(weft_worker_t *worker, weft_ep_t *from)
{
    weft_list_t *node;

    if (from && !weft_list_empty(&from->tags.held_back_node))
        refill_offers(from, true);
    while (!from && (node = weft_list_pop(&worker->tags.held_back)))
        refill_offers(weft_container_of(node, weft_ep_t, tags.held_back_node), true);
}

/* Credit keeps live peers below this. But messages outlive their endpoints, and new ones get more.
 */
bool weft_tag_admit(weft_ep_t *ep)
{
    const weft_worker_tags_t *all = &ep->worker->tags;

    if (all->held + all->offers * WEFT_TAG_OVERHEAD <= all->limit +
                                                           2 * all->max_offers * WEFT_TAG_OVERHEAD +
                                                           ep->worker->ep_count * PEER_ALLOWANCE)
        return true;
    weft_ep_refuse(ep,
                   "a worker is full of tagged messages from endpoints that have ended: receive "
                   "them, or raise its WEFT_TAG_MEMORY");
    return false;
}

void weft_on_tag_credit(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    uint64_t bytes = length < 16 ? UINT64_MAX : weft_load64(data, 0);

    (void)arg;
    if (bytes > (uint64_t)(INT64_MAX - ep->tags.credit)) {
        weft_ep_violation(ep, "credit that is malformed");
        return;
    }
    ep->tags.polled_for_credit &= !bytes;
    ep->tags.credit += (int64_t)bytes;
    ep->tags.offer_credit += weft_load64(data, 1);
    if (!weft_list_empty(&ep->held))
        weft_ep_pump(ep);
}
