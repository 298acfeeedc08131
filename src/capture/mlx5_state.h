/* The state of a capture on a ConnectX card's multi-packet receive queue. */
#ifndef WEFT_CAPTURE_MLX5_STATE_H
#define WEFT_CAPTURE_MLX5_STATE_H

#include <infiniband/mlx5dv.h>

#include "capture/raw.h"

/*
 * The buffer is cut into entries, and the card packs frames into the strides of one entry after
 * another. Each stride can cost a completion of 64 bytes, so smaller ones would need a larger CQ.
 */
enum {
    WEFT_LOG_STRIDE = 8,
    WEFT_MIN_LOG_STRIDES = 9, /* of an entry */
    WEFT_MAX_LOG_STRIDES = 12,
    WEFT_FRAME_SHIFT = 2, /* left free before each frame, which aligns its IP header */
};

/* A point at which the card's clock was compared with the time of day. */
typedef struct weft_clock {
    uint64_t cycles, time;
    uint64_t rate; /* nanoseconds in 2^32 cycles; 0 if the clock cannot be read */
} weft_clock_t;

typedef struct weft_striding {
    weft_receiver_t base;
    uint32_t max_payload;
    weft_clock_t clock;

    struct mlx5dv_cq cq_ring;
    uint64_t polled, fillers;

    /* The card fills entries in the order of posting, which is that of their release. */
    struct mlx5dv_rwq ring;
    uint32_t *order; /* the entry at each place of the ring */
    uint32_t posted, finished;
    uint32_t used; /* bytes of the oldest entry that is not finished */
    uint32_t entries, entry_size;
    uint32_t *holds; /* of each entry: its packets that are out */
    bool *with_card;

    weft_raw_port_t port;
    weft_steering_t steering;
    struct ibv_cq *cq;
    struct ibv_wq *wq;
    struct ibv_rwq_ind_table *table;
    struct ibv_qp *qp;
} weft_striding_t;

static inline weft_striding_t *weft_striding(weft_receiver_t *receiver)
{
    return weft_container_of(receiver, weft_striding_t, base);
}

/* ---- mlx5_poll.c ---- */

int weft_striding_receive(weft_receiver_t *receiver, weft_packet_t *packets, size_t max);
int weft_striding_release(weft_receiver_t *receiver, const weft_packet_t *packets, size_t count);
int weft_striding_arm(weft_receiver_t *receiver);
int weft_striding_count_drops(weft_receiver_t *receiver);
void weft_striding_post(weft_striding_t *self, uint32_t entry);

#endif
