/* Carries each frame to every Ethernet port, and steers it there by the port's rules. */
#include "card/flow.h"
#include "base/util.h"
#include "card/work.h"

#include <string.h>

enum { CRC_SIZE = 4 };

/* The rules of one card stand together, in the order of their priority. */
static struct sm_list flows = {&flows, &flows};

void sm_flow_add(struct sm_flow *flow)
{
    struct sm_list *before = &flows;

    sm_list_each (node, &flows) {
        const struct sm_flow *other = sm_container(node, struct sm_flow, link);

        if (other->qp->card != flow->qp->card)
            continue;
        before = other->priority > flow->priority ? node : node->next;
        if (before == node)
            break;
    }
    sm_list_append(before, &flow->link);
    flow->qp->card->counters[SM_FLOWS]++;
}

void sm_flow_remove(struct sm_flow *flow)
{
    sm_list_remove(&flow->link);
    flow->qp->card->counters[SM_FLOWS]--;
}

static bool hears(const struct sm_qp *qp, const struct sm_qp *sender, const uint8_t *frame)
{
    return qp->raw.domain != sender->raw.domain ||
           (frame[0] & 1 ? qp->raw.hears_own_multicast : qp->raw.hears_own_unicast);
}

static void apply(const struct sm_flow *flow, const struct sm_headers *headers,
                  const uint8_t *frame, uint32_t length)
{
    const struct sm_hash *hash = &flow->qp->raw.hash;
    struct sm_qp *qp = flow->qp;

    if (flow->count) {
        flow->count->packets++;
        flow->count->bytes += length + CRC_SIZE;
    }
    if (hash->queues)
        qp = hash->queues[sm_headers_hash(headers, hash) & (hash->queue_count - 1)];
    if (!flow->drops)
        sm_receive_frame(qp, frame, length);
}

/* Rules that are alike share one entry of the card's table, and each gets a copy. */
static bool alike(const struct sm_flow *a, const struct sm_flow *b)
{
    return a->priority == b->priority && memcmp(&a->mask, &b->mask, sizeof(a->mask)) == 0;
}

static void steer(const struct sm_qp *sender, const uint8_t *frame, uint32_t length)
{
    const struct sm_flow *winner = NULL;
    struct sm_headers headers;

    sm_headers_read(&headers, frame, length);
    sm_list_each (node, &flows) {
        const struct sm_flow *flow = sm_container(node, struct sm_flow, link);

        if (!sm_card_is_up(flow->qp->card) ||
            !sm_headers_match(&headers, &flow->value, &flow->mask))
            continue;
        if (!winner || winner->qp->card != flow->qp->card)
            winner = flow;
        if (alike(flow, winner) && hears(flow->qp, sender, frame))
            apply(flow, &headers, frame, length);
    }
}

void sm_send_frame(const struct sm_work *work)
{
    struct sm_card *card = work->qp->card;
    uint8_t frame[SM_MAX_FRAME];

    memset(frame, 0, SM_MIN_FRAME);
    card->counters[SM_FRAMES]++;
    if (sm_card_is_up(card) && !sm_dma_gather(&work->local, frame))
        steer(work->qp, frame, sm_max(work->local.length, SM_MIN_FRAME));
}
