/* Posting and polling through libibverbs, as far as rc_verbs and xrc do it alike. */
#ifndef WEFT_RC_VERBS_H
#define WEFT_RC_VERBS_H

#include <endian.h>

#include "rc/rc.h"

typedef struct weft_verbs_iface {
    weft_rc_iface_t rc;
    /* Receives that wait to be posted together. */
    uint32_t refills;
    struct ibv_recv_wr refill[WEFT_RC_POLL_BATCH];
    struct ibv_sge refill_piece[WEFT_RC_POLL_BATCH];
    /* Verbs cannot peek, so what `arm` finds is kept for the next progress. */
    int rx_found, tx_found;
    struct ibv_wc rx[WEFT_RC_POLL_BATCH], tx[WEFT_RC_POLL_BATCH];
} weft_verbs_iface_t;

static inline weft_verbs_iface_t *weft_verbs_iface(weft_rc_iface_t *rc)
{
    return weft_container_of(rc, weft_verbs_iface_t, rc);
}

/* ---- verbs.c; the first three are as in weft_rc_layer_t ---- */

struct ibv_cq *weft_verbs_create_cq(weft_rc_iface_t *rc, uint32_t entries);
int weft_verbs_start(weft_rc_iface_t *rc);
int weft_verbs_arm(weft_rc_iface_t *rc);
int weft_verbs_post_refills(weft_verbs_iface_t *iface);

/* ---- Sending ---- */

static inline void weft_verbs_set_operation(struct ibv_send_wr *wr, const weft_rc_work_t *work)
{
    const weft_atomic_t *atomic = work->atomic;

    if (work->opcode == WEFT_RC_SEND) {
        wr->opcode = IBV_WR_SEND_WITH_IMM;
        wr->imm_data = htole32(work->imm);
    } else if (work->opcode == WEFT_RC_ATOMIC) {
        bool add = atomic->op == WEFT_ATOMIC_ADD;

        wr->opcode = add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
        wr->wr.atomic.remote_addr = work->address;
        wr->wr.atomic.compare_add = add ? atomic->value : atomic->compare;
        wr->wr.atomic.swap = atomic->value;
        wr->wr.atomic.rkey = work->rkey;
    } else {
        /* Verbs has no NOP. A write of no bytes needs no key, and does as little. */
        wr->opcode = work->opcode == WEFT_RC_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
        wr->wr.rdma.remote_addr = work->address;
        wr->wr.rdma.rkey = work->rkey;
    }
}

/* Describes `work`. Inline data in several pieces goes to `gathered`. */
static inline void weft_verbs_describe(const weft_rc_work_t *work, struct ibv_send_wr *wr,
                                       struct ibv_sge *piece, uint8_t gathered[WEFT_RC_MAX_INLINE])
{
    *piece = (struct ibv_sge){(uintptr_t)work->local, work->length, work->lkey};
    *wr = (struct ibv_send_wr){
        .sg_list = piece,
        .num_sge = work->length != 0,
        .send_flags = (work->signal ? IBV_SEND_SIGNALED : 0) | (work->fence ? IBV_SEND_FENCE : 0) |
                      (work->iov ? IBV_SEND_INLINE : 0),
    };

    if (work->iov && work->count == 1) {
        piece->addr = (uintptr_t)work->iov->iov_base;
    } else if (work->iov) {
        weft_gather(gathered, work->iov, work->count);
        piece->addr = (uintptr_t)gathered;
    }
    weft_verbs_set_operation(wr, work);
}

/* ---- Polling ---- */

/* Small queues are refilled at once, as they cannot spare a batch. */
static inline int weft_verbs_refill(weft_verbs_iface_t *iface, uint64_t buffer)
{
    iface->refill[iface->refills].wr_id = iface->refill_piece[iface->refills].addr = buffer;
    return ++iface->refills == WEFT_RC_POLL_BATCH || iface->rc.rx_count < 4 * WEFT_RC_POLL_BATCH
               ? weft_verbs_post_refills(iface)
               : 0;
}

static inline int weft_verbs_poll(weft_verbs_iface_t *iface, struct ibv_cq *cq, struct ibv_wc *wcs,
                                  int *found)
{
    int count = *found ? *found : ibv_poll_cq(cq, WEFT_RC_POLL_BATCH, wcs);

    *found = 0;
    if (__builtin_expect(count >= 0, 1))
        return count;
    weft_rc_break_iface(&iface->rc, -EIO, "a completion queue cannot be read");
    return 0;
}

static inline bool weft_verbs_is_segment(const struct ibv_wc *wc)
{
    return wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV &&
           wc->wc_flags & IBV_WC_WITH_IMM;
}

/* Fills iface->tx, and returns the count. */
static inline int weft_verbs_poll_sends(weft_verbs_iface_t *iface)
{
    if (iface->rc.spare_room == WEFT_RC_CQ_ROOM / 2 && !iface->tx_found)
        return 0;
    return weft_verbs_poll(iface, iface->rc.tx_cq, iface->tx, &iface->tx_found);
}

#endif
