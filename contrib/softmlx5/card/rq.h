/* Receive queues: a QP's own cyclic one, and the shared one, which is a linked list. */
#ifndef SM_RQ_H
#define SM_RQ_H

#include "card/cq.h"

struct sm_rq {
    /* Set by the creator. */
    struct sm_card *card;
    struct sm_memory *memory, *record_memory; /* the second may be left out if it is the first */
    uint64_t ring, record;
    uint32_t pd, size, stride; /* a size of 0 means that there is no queue */
    bool linked;               /* each entry starts with a link to the next */
    bool ignores_links;        /* and yet they are taken in the ring's order */
    bool devx;

    uint16_t posted, consumed; /* counts; the first as last read */
    uint16_t head;             /* the index of the next entry */
    bool broken;
    /* A copy of some entries, good for those that had been posted when it was made. */
    uint16_t window_start, window_count, window_posted;
    _Alignas(8) uint8_t window[2 * SM_MAX_RECEIVE_WQE];
};

/* An entry that was taken. `segments` lasts until the next is. */
struct sm_receive {
    const struct sm_rq *rq;
    uint16_t counter; /* what its completion calls it */
    uint32_t segment_count;
    const struct mlx5_wqe_data_seg *segments;
};

struct sm_srq {
    /* Set by the creator. */
    struct sm_rq rq;
    uint32_t xrcd; /* this and the next two are for XRC alone */
    struct sm_cq *cq;
    uint32_t user_index;
    uint32_t limit; /* 0 while not armed */

    uint32_t number;
    struct sm_list listeners, card_link;
};

/* Reads the doorbell record, and returns how many entries wait. */
uint32_t sm_rq_refresh(struct sm_rq *rq);
void sm_rq_reset(struct sm_rq *rq);
/* These return false if the queue is empty. */
bool sm_rq_take(struct sm_rq *rq, struct sm_receive *receive);
bool sm_srq_take(struct sm_srq *srq, struct sm_receive *receive);

/* Finds where `length` bytes go, after the first `skip`. Returns 0 or a syndrome. */
int sm_receive_buffer(const struct sm_receive *receive, uint32_t skip, uint32_t length,
                      struct sm_buffer *buffer);

/* Returns false if no number is left. */
bool sm_srq_add(struct sm_srq *srq);
void sm_srq_remove(struct sm_srq *srq);
struct sm_srq *sm_srq_find(uint32_t number);

/* In a data segment, a byte count of 0 means 2 GiB. */
static inline uint32_t sm_segment_length(const struct mlx5_wqe_data_seg *segment)
{
    uint32_t length = be32toh(segment->byte_count) & ~MLX5_INLINE_SEG;

    return length ? length : 1U << 31;
}

#endif
