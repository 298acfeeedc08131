/* Takes entries from receive queues. Posting rings no doorbell, so records are read on demand. */
#include "card/rq.h"
#include "base/table.h"
#include "base/util.h"
#include "card/key.h"

#include <inttypes.h>

static struct sm_table srqs = {.first = 0x40, .last = SM_24_BITS};

static uint16_t waiting(const struct sm_rq *rq)
{
    return rq->posted - rq->consumed;
}

uint32_t sm_rq_refresh(struct sm_rq *rq)
{
    __be32 record;
    uint16_t count;

    if (!rq->size || rq->broken ||
        sm_dma_fetch(rq->record_memory, rq->record, &record, sizeof(record)))
        return 0;
    count = be32toh(record) - rq->consumed;
    if (count > rq->size || count < waiting(rq)) {
        sm_misuse(rq->card,
                  "the doorbell record of the %s at %#" PRIx64 " went from %u to %u, with %u "
                  "consumed and room for %u",
                  rq->linked ? "SRQ" : "receive queue", rq->ring, rq->posted,
                  be32toh(record) & UINT16_MAX, rq->consumed, rq->size);
        rq->broken = true;
        return 0;
    }
    rq->posted = be32toh(record);
    return count;
}

void sm_rq_reset(struct sm_rq *rq)
{
    rq->posted = rq->consumed = rq->head = rq->window_posted = rq->window_count = 0;
    rq->broken = false;
}

static const uint8_t *fetch_head(struct sm_rq *rq)
{
    if (rq->consumed == rq->window_posted || rq->head < rq->window_start ||
        rq->head >= rq->window_start + rq->window_count) {
        rq->window_start = rq->head;
        rq->window_count = sm_min(sizeof(rq->window) / rq->stride, rq->size - rq->head);
        rq->window_posted = rq->posted;
        if (sm_dma_fetch(rq->memory, rq->ring + (uint64_t)rq->head * rq->stride, rq->window,
                         (size_t)rq->window_count * rq->stride)) {
            rq->broken = true;
            return NULL;
        }
    }
    return rq->window + (size_t)(rq->head - rq->window_start) * rq->stride;
}

static void follow_link(struct sm_rq *rq, const struct mlx5_wqe_srq_next_seg *link)
{
    uint16_t next = be16toh(link->next_wqe_index);

    if (next >= rq->size || (next == rq->head && waiting(rq))) {
        sm_misuse(rq->card, "entry %u of the SRQ at %#" PRIx64 " links to entry %u, of %u",
                  rq->head, rq->ring, next, rq->size);
        rq->broken = true;
    }
    rq->head = next;
}

bool sm_rq_take(struct sm_rq *rq, struct sm_receive *receive)
{
    const uint8_t *entry;

    if (rq->broken || (!waiting(rq) && !sm_rq_refresh(rq)))
        return false;
    entry = fetch_head(rq);
    if (!entry)
        return false;
    receive->rq = rq;
    receive->counter = rq->linked && !rq->ignores_links ? rq->head : rq->consumed;
    receive->segments = (const struct mlx5_wqe_data_seg *)entry + rq->linked;
    receive->segment_count = rq->stride / sizeof(*receive->segments) - rq->linked;
    rq->memory->bus->receives++;
    rq->memory->bus->bytes_read += rq->stride;
    rq->consumed++;
    if (rq->linked && !rq->ignores_links)
        follow_link(rq, (const struct mlx5_wqe_srq_next_seg *)entry);
    else
        rq->head = rq->consumed & (rq->size - 1);
    return true;
}

bool sm_srq_take(struct sm_srq *srq, struct sm_receive *receive)
{
    if (!sm_rq_take(&srq->rq, receive))
        return false;
    if (waiting(&srq->rq) < srq->limit && sm_rq_refresh(&srq->rq) < srq->limit) {
        srq->limit = 0;
        sm_raise(&srq->listeners, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return true;
}

int sm_receive_buffer(const struct sm_receive *receive, uint32_t skip, uint32_t length,
                      struct sm_buffer *buffer)
{
    const struct sm_rq *rq = receive->rq;
    uint64_t room = 0;
    uint32_t count = 0;

    while (count < receive->segment_count &&
           receive->segments[count].lkey != htobe32(MLX5_INVALID_LKEY))
        room += sm_segment_length(&receive->segments[count++]);
    if (room < (uint64_t)skip + length)
        return sm_explain(rq->card, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
                          "%u bytes arrived for a receive of %" PRIu64, skip + length, room);

    sm_buffer_init(buffer);
    for (const struct mlx5_wqe_data_seg *segment = receive->segments; buffer->length < length;
         segment++) {
        uint32_t skipped = sm_min(skip, sm_segment_length(segment));
        struct sm_range range = {
            .key = be32toh(segment->lkey),
            .length = sm_min(sm_segment_length(segment) - skipped, length - buffer->length),
            .iova = be64toh(segment->addr) + skipped};

        skip -= skipped;
        if (range.length &&
            !sm_key_translate(rq->card, rq->pd, IBV_ACCESS_LOCAL_WRITE | sm_by(rq->devx), range,
                              buffer))
            return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    }
    return 0;
}

bool sm_srq_add(struct sm_srq *srq)
{
    srq->number = sm_table_add(&srqs, srq);
    if (!srq->number)
        return false;
    if (!srq->rq.record_memory)
        srq->rq.record_memory = srq->rq.memory;
    sm_list_init(&srq->listeners);
    sm_list_append(&srq->rq.card->srqs, &srq->card_link);
    srq->rq.card->counters[SM_SRQS]++;
    return true;
}

void sm_srq_remove(struct sm_srq *srq)
{
    if (srq->cq)
        sm_cq_release_late(srq->cq);
    sm_list_remove(&srq->card_link);
    sm_table_remove(&srqs, srq->number);
    srq->rq.card->counters[SM_SRQS]--;
}

struct sm_srq *sm_srq_find(uint32_t number)
{
    return sm_table_find(&srqs, number);
}
