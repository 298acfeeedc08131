/* Completion queues. */
#ifndef SM_CQ_H
#define SM_CQ_H

#include "base/dma.h"
#include "base/loop.h"
#include "card/card.h"

#include <infiniband/mlx5dv.h>

struct sm_uar;

/* A 128-byte entry. A 64-byte queue takes the second half. */
struct sm_cqe {
    uint8_t spill[64];
    union {
        struct mlx5_cqe64 entry;
        struct mlx5_err_cqe error;
        uint8_t data[32];
    };
};

enum sm_arming { SM_UNARMED, SM_ARMED, SM_ARMED_SOLICITED, SM_FIRED };

struct sm_cq {
    /* Set by the creator. */
    struct sm_card *card;
    struct sm_memory *memory, *record_memory; /* the second may be left out if it is the first */
    struct sm_uar *uar;
    uint64_t ring, record;
    uint32_t size, entry_size;
    bool ignore_overrun;

    uint32_t number;
    bool broken;
    uint32_t produced, consumed; /* the second as last read */
    uint32_t last_solicited;     /* what `produced` was after it */
    enum sm_arming arming;
    uint32_t arm_request; /* the last one taken from the record */
    struct sm_list listeners, completion_listeners;
    struct sm_list card_link, uar_link;
    struct sm_list late; /* completions that an injected fault holds back */
    struct sm_timer late_timer;
};

/* Returns false if no number is left. */
bool sm_cq_add(struct sm_cq *cq);
void sm_cq_remove(struct sm_cq *cq);
struct sm_cq *sm_cq_find(uint32_t number);

/* The most that one completion can carry. */
static inline uint32_t sm_cq_data_limit(const struct sm_cq *cq)
{
    return cq->entry_size / 2;
}

/* Marks the completion as carrying `length` bytes, and returns where they go. */
void *sm_cqe_data(struct sm_cqe *cqe, uint32_t length);
void sm_cq_push(struct sm_cq *cq, const struct sm_cqe *cqe);
void sm_cq_release_late(struct sm_cq *cq);
/* Raises the error event, and fails the queue's QPs. */
void sm_cq_break(struct sm_cq *cq);

/* Acts on the second word of the doorbell record. Returns false if it was never written. */
bool sm_cq_arm(struct sm_cq *cq, uint32_t request);

#endif
