/* Reads completions from their rings, gives receive buffers back, and arms the queues. */
#include <endian.h>
#include <errno.h>

#include "connectx/rings.h"

enum { INDEX_MASK = 0xffffff, OPCODE_SHIFT = 4 };

/* The next completion, if the card has written it. Its owner bit flips with each lap. */
static inline struct mlx5_cqe64 *peek(const weft_mlx5_cq_t *cq)
{
    struct mlx5_cqe64 *cqe = &cq->entries[cq->next & (cq->count - 1)];
    uint8_t op_own = *(volatile uint8_t *)&cqe->op_own;

    if ((op_own & MLX5_CQE_OWNER_MASK) != !!(cq->next & cq->count))
        return NULL;
    udma_from_device_barrier(); /* the owner bit, before the rest and the buffer */
    return cqe;
}

static inline void release_slots(const weft_mlx5_cq_t *cq)
{
    udma_release_barrier();
    *(volatile __be32 *)cq->record = htobe32(cq->next & INDEX_MASK);
}

static inline uint32_t qp_number(const struct mlx5_cqe64 *cqe)
{
    return be32toh(cqe->sop_drop_qpn) & INDEX_MASK;
}

static enum ibv_wc_status status_of(const struct mlx5_cqe64 *cqe)
{
    static const uint8_t statuses[] = {
        [MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR] = IBV_WC_LOC_LEN_ERR,
        [MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR] = IBV_WC_LOC_QP_OP_ERR,
        [MLX5_CQE_SYNDROME_LOCAL_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
        [MLX5_CQE_SYNDROME_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
        [MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_OP_ERR] = IBV_WC_REM_OP_ERR,
        [MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = IBV_WC_RETRY_EXC_ERR,
        [MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = IBV_WC_RNR_RETRY_EXC_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR] = IBV_WC_REM_ABORT_ERR,
    };
    uint8_t opcode = cqe->op_own >> OPCODE_SHIFT;
    uint8_t syndrome = ((const struct mlx5_err_cqe *)cqe)->syndrome;

    if (opcode != MLX5_CQE_REQ_ERR && opcode != MLX5_CQE_RESP_ERR)
        return IBV_WC_BAD_RESP_ERR; /* the peer sent what Weft never does */
    return syndrome < sizeof(statuses) && statuses[syndrome] ? statuses[syndrome]
                                                             : IBV_WC_GENERAL_ERR;
}

/* ---- Receives ---- */

void weft_mlx5_srq_start(weft_mlx5_iface_t *iface, uint8_t *entries, uint32_t stride,
                         __be32 *record)
{
    const weft_rc_iface_t *rc = &iface->rc;
    weft_mlx5_srq_t *srq = &iface->srq;

    *srq = (weft_mlx5_srq_t){entries, stride, (uint16_t)(rc->rx_count - 1), NULL, record};
    for (size_t i = 0; i < rc->rx_count; i++) {
        struct mlx5_wqe_data_seg *pieces;

        srq->last = (struct mlx5_wqe_srq_next_seg *)(void *)(entries + i * stride);
        srq->last->next_wqe_index = htobe16((uint16_t)((i + 1) % rc->rx_count));
        pieces = (struct mlx5_wqe_data_seg *)(srq->last + 1);
        mlx5dv_set_data_seg(pieces, WEFT_RC_SEGMENT, rc->lkey,
                            (uintptr_t)(rc->rx_buffers + i * WEFT_RC_SEGMENT));
        if (stride > sizeof(*srq->last) + sizeof(*pieces))
            mlx5dv_set_data_seg(pieces + 1, 0, MLX5_INVALID_LKEY, 0);
    }
    udma_to_device_barrier();
    *(volatile __be32 *)record = htobe32(srq->posted);
}

static __attribute__((noinline, cold)) void take_bad_receive(weft_mlx5_iface_t *iface,
                                                             const struct mlx5_cqe64 *cqe)
{
    weft_rc_link_t *link = weft_rc_find(&iface->rc, qp_number(cqe));

    if (link)
        weft_rc_completed_badly(link, false, 0, status_of(cqe));
}

static inline void take_receive(weft_mlx5_iface_t *iface, const struct mlx5_cqe64 *cqe)
{
    weft_mlx5_srq_t *srq = &iface->srq;
    size_t index = be16toh(cqe->wqe_counter) & (iface->rc.rx_count - 1);
    /* Short data comes inside the completion, whose slot is released only after the handler. */
    const void *data = cqe->op_own & MLX5_INLINE_SCATTER_32
                           ? (const void *)cqe
                           : iface->rc.rx_buffers + index * WEFT_RC_SEGMENT;

    if (__builtin_expect(cqe->op_own >> OPCODE_SHIFT == MLX5_CQE_RESP_SEND_IMM, 1))
        weft_rc_received(&iface->rc, qp_number(cqe), le32toh(cqe->imm_inval_pkey), data,
                         be32toh(cqe->byte_cnt));
    else
        take_bad_receive(iface, cqe);
    srq->last->next_wqe_index = htobe16((uint16_t)index);
    srq->last = (struct mlx5_wqe_srq_next_seg *)(void *)(srq->entries + index * srq->stride);
}

static __attribute__((noinline)) int poll_receives(weft_mlx5_iface_t *iface, struct mlx5_cqe64 *cqe)
{
    int count = 0;

    do {
        iface->rx.next++;
        take_receive(iface, cqe);
    } while (++count < WEFT_RC_POLL_BATCH && (cqe = peek(&iface->rx)));
    release_slots(&iface->rx); /* its barrier also puts the list before the record below */
    iface->srq.posted = (uint16_t)(iface->srq.posted + count);
    *(volatile __be32 *)iface->srq.record = htobe32(iface->srq.posted);
    return count;
}

/* ---- Sends ---- */

static void take_send(weft_rc_link_t *rc, const struct mlx5_cqe64 *cqe)
{
    /* The completion names the entry's first block, in 16 bits. The entry still has its size. */
    uint32_t start = rc->tail + (uint16_t)(be16toh(cqe->wqe_counter) - rc->tail);
    const struct mlx5_wqe_ctrl_seg *control = (void *)weft_mlx5_block(weft_mlx5_link(rc), start);
    uint32_t end = start + ((be32toh(control->qpn_ds) & 0x3f) + 3) / 4;

    if (cqe->op_own >> OPCODE_SHIFT == MLX5_CQE_REQ)
        weft_rc_completed(rc, end);
    else
        weft_rc_completed_badly(rc, true, end, status_of(cqe));
}

static __attribute__((noinline)) int poll_sends(weft_mlx5_iface_t *iface, struct mlx5_cqe64 *cqe)
{
    int count = 0;

    do {
        weft_rc_link_t *link = weft_rc_find(&iface->rc, qp_number(cqe));

        iface->tx.next++;
        if (link)
            take_send(link, cqe);
    } while (++count < WEFT_RC_POLL_BATCH && (cqe = peek(&iface->tx)));
    release_slots(&iface->tx);
    return count;
}

int weft_mlx5_progress(weft_tl_iface_t *tl)
{
    weft_mlx5_iface_t *iface = weft_mlx5_iface(tl);
    struct mlx5_cqe64 *cqe = peek(&iface->rx);
    int count = cqe ? poll_receives(iface, cqe) : 0;

    cqe = peek(&iface->tx);
    if (cqe)
        count += poll_sends(iface, cqe);
    if (__builtin_expect(!weft_list_empty(&iface->rc.waking), 0))
        count += weft_rc_wake(&iface->rc);
    if (__builtin_expect(iface->unrung != NULL, 0))
        weft_mlx5_ring_late(iface);
    return count;
}

/* ---- Sleeping ---- */

/* libmlx5 could do this only with its own consumer index, which stopped when Weft took the ring. */
static void arm_cq(const weft_mlx5_cq_t *cq, uint32_t events)
{
    uint32_t command = (events & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (cq->next & INDEX_MASK);

    *(volatile __be32 *)&cq->record[1] = htobe32(command);
    mmio_wc_start();
    *(volatile __be64 *)(void *)((uint8_t *)cq->uar + MLX5_CQ_DOORBELL) =
        htobe64((uint64_t)command << 32 | cq->number);
    mmio_flush_writes();
}

int weft_mlx5_arm(weft_rc_iface_t *rc)
{
    weft_mlx5_iface_t *iface = weft_mlx5_iface(&rc->tl);

    if (iface->unrung)
        weft_mlx5_ring_late(iface);
    arm_cq(&iface->rx, rc->rx_events);
    arm_cq(&iface->tx, rc->tx_events);
    return peek(&iface->rx) || peek(&iface->tx) ? -EBUSY : 0;
}
