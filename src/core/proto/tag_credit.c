/*
 * Grants credit for eager bytes, and for RTSs.
 *
 * A peer's window of bytes is refilled when half of it is used, and doubles each time, while the
 * worker has memory to spare. So a busy peer never lacks credit, and an idle one ties up little.
 *
 * RTSs come in a window of a fixed size. Once many wait, the peers that have the most of them get
 * no refill, unless a receive or a probe could be waiting for one of their later messages: holding
 * those back could deadlock a legal MPI program.
 */
#include "core/proto/tag_credit.h"

#include <inttypes.h>

#include "core/ep/reply.h"

enum {
    MAX_WINDOW = 16 << 20,      /* more than any transport has in flight */
    RTS_SHARE = 4,              /* of WEFT_TAG_MEMORY, from which on peers are held back */
    PEER_ALLOWANCE = 256 << 10, /* more than the first credit and a window of RTSs come to */
};

static void send_credit(weft_ep_t *ep, uint64_t bytes, uint64_t rts_count)
{
    uint64_t words[] = {htole64(bytes), htole64(rts_count)};

    weft_reply(ep, WEFT_ID_TAG_CREDIT, words, sizeof(words));
}

static bool has_memory(const weft_tag_worker_t *all, int64_t more)
{
    return all->held + all->lent + (uint64_t)more <= all->limit;
}

void weft_tag_grant(weft_ep_t *ep)
{
    weft_tag_worker_t *all = weft_tag_worker(ep->worker);
    weft_tag_ep_t *tags = weft_tag_ep(ep);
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
        send_credit(ep, (uint64_t)(tags->window - credit), 0);
}

void weft_tag_feed_starved(weft_worker_t *worker)
{
    weft_list_t *node;

    while (has_memory(weft_tag_worker(worker), 0) &&
           (node = weft_list_pop(&weft_tag_worker(worker)->starved)))
        weft_tag_grant(weft_ep_of_tag(weft_container_of(node, weft_tag_ep_t, starved_node)));
}

static void refill_rts(weft_ep_t *ep, bool demanded)
{
    weft_tag_worker_t *all = weft_tag_worker(ep->worker);
    weft_tag_ep_t *tags = weft_tag_ep(ep);
    bool heavy = tags->rts_waiting >= WEFT_TAG_RTS_WINDOW / 2;
    bool crowded = all->rts_waiting >= all->rts_limit ||
                   all->rts_waiting * WEFT_TAG_OVERHEAD >= all->limit / RTS_SHARE;

    weft_list_remove(&tags->held_back_node);
    if (heavy && crowded && !demanded && !weft_posted_awaits(&all->posted, ep)) {
        weft_list_append(&all->held_back, &tags->held_back_node);
    } else if (heavy && all->rts_waiting >= all->rts_limit) {
        weft_ep_refuse(ep,
                       "%" PRIu64 " tagged messages wait for their receives, and their receiver "
                       "wants yet another: receive them sooner, or raise its WEFT_TAG_RTS_LIMIT",
                       all->rts_waiting);
    } else {
        uint32_t more = WEFT_TAG_RTS_WINDOW - tags->rts_left;

        tags->rts_left = WEFT_TAG_RTS_WINDOW;
        send_credit(ep, 0, more);
    }
}

void weft_tag_grant_rts(weft_ep_t *ep)
{
    if (weft_tag_ep(ep)->rts_left <= WEFT_TAG_RTS_WINDOW / 2)
        refill_rts(ep, false);
}

void weft_tag_demand(weft_worker_t *worker, weft_ep_t *from)
{
    weft_list_t *node;

    if (from && !weft_list_empty(&weft_tag_ep(from)->held_back_node))
        refill_rts(from, true);
    while (!from && (node = weft_list_pop(&weft_tag_worker(worker)->held_back)))
        refill_rts(weft_ep_of_tag(weft_container_of(node, weft_tag_ep_t, held_back_node)), true);
}

/* Credit keeps live peers below this. But messages outlive their endpoints, and new ones get more.
 */
bool weft_tag_admit(weft_ep_t *ep)
{
    const weft_tag_worker_t *all = weft_tag_worker(ep->worker);

    if (all->held + all->rts_waiting * WEFT_TAG_OVERHEAD <=
        all->limit + 2 * all->rts_limit * WEFT_TAG_OVERHEAD + ep->worker->ep_count * PEER_ALLOWANCE)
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
    if (bytes > (uint64_t)(INT64_MAX - weft_tag_ep(ep)->credit)) {
        weft_ep_violation(ep, "credit that is malformed");
        return;
    }
    weft_tag_ep(ep)->polled_for_credit &= !bytes;
    weft_tag_ep(ep)->credit += (int64_t)bytes;
    weft_tag_ep(ep)->rts_credit += weft_load64(data, 1);
    if (!weft_list_empty(&ep->queues.held))
        weft_ep_pump(ep);
}
