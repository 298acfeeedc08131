/* What a raw-packet QP or a work queue has beyond other QPs. */
#ifndef SM_RAW_H
#define SM_RAW_H

#include "card/rq.h"

enum {
    SM_MIN_FRAME = 60, /* without the CRC; shorter ones are padded */
    SM_MAX_FRAME = 10000,
    SM_HASH_KEY_SIZE = 40,
    SM_MAX_LOG_TABLE_SIZE = 11,
    SM_MIN_LOG_STRIDE_SIZE = 6,
    SM_MAX_LOG_STRIDE_SIZE = 13,
    SM_MIN_LOG_STRIDES = 9,
    SM_MAX_LOG_STRIDES = 16,
};

struct sm_qp;
struct sm_work;

/* A receive queue whose entries each take many packets. */
struct sm_striding {
    uint32_t size, count; /* of the strides of an entry; a count of 0 means an ordinary queue */
    uint32_t shift;       /* the bytes left free before each frame */

    uint32_t left; /* strides of the open entry; 0 if none is open */
    uint16_t counter;
    struct mlx5_wqe_data_seg segment;
};

/* How a hash QP spreads frames over work queues. */
struct sm_hash {
    struct sm_qp **queues; /* NULL for other QPs */
    uint32_t queue_count;
    uint64_t fields; /* enum mlx5_rx_hash_fields */
    uint8_t key[SM_HASH_KEY_SIZE];
};

struct sm_raw {
    const void *domain; /* the context; it does not hear its own frames, unless it asks to */
    bool hears_own_unicast, hears_own_multicast;
    bool is_work_queue;
    struct sm_striding striding;
    struct sm_hash hash;
};

/* Puts a decoded send on the wire, which joins all Ethernet ports of the fabric. */
void sm_send_frame(const struct sm_work *work);
/* Places a frame in the receive queue of a QP or work queue, or counts it as dropped. */
void sm_receive_frame(struct sm_qp *qp, const uint8_t *frame, uint32_t length);

#endif
