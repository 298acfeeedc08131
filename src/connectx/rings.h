/* The queues of a ConnectX card, which rc_mlx5 and dc_mlx5 work themselves, whoever made them. */
#ifndef WEFT_CONNECTX_RINGS_H
#define WEFT_CONNECTX_RINGS_H

#include <infiniband/mlx5dv.h>

#include "ib/barrier.h"
#include "rc/rc.h"

enum {
    WEFT_MLX5_BLOCK = MLX5_SEND_WQE_BB, /* the unit of a send queue */
    WEFT_MLX5_MAX_BLOCKS = 5,           /* an RDMA write with the most inline data */
};

typedef struct weft_mlx5_cq {
    struct mlx5_cqe64 *entries;
    uint32_t next, count;
    __be32 *record; /* the doorbell record: consumer index, then arming */
    void *uar;
    uint32_t number;
} weft_mlx5_cq_t;

/* The receive entries are a list. Entry i has buffer i for good, and the last one is spare. */
typedef struct weft_mlx5_srq {
    uint8_t *entries;
    uint32_t stride;
    uint16_t posted;
    struct mlx5_wqe_srq_next_seg *last;
    __be32 *record;
} weft_mlx5_srq_t;

typedef struct weft_mlx5_sq {
    uint8_t *blocks;
    uint32_t mask;
    uint32_t qp_field; /* the QP number, as it stands in a control segment */
    __be32 *record;
    uint8_t *doorbell;
    uint32_t blueflame; /* the size of each half of that register; 0 to ring it plainly */
    bool recorded;      /* the card reads `record`; otherwise nothing does */
} weft_mlx5_sq_t;

typedef struct weft_mlx5_link {
    weft_rc_link_t rc;
    weft_mlx5_sq_t sq;
} weft_mlx5_link_t;

typedef struct weft_mlx5_iface {
    weft_rc_iface_t rc;
    weft_mlx5_cq_t rx, tx;
    weft_mlx5_srq_t srq;
    uint32_t half;            /* the offset of the BlueFlame half in turn, for all its links */
    weft_mlx5_link_t *unrung; /* the link whose doorbell WEFT_MORE has put off */
    const void *unrung_entry;
} weft_mlx5_iface_t;

static inline weft_mlx5_link_t *weft_mlx5_link(weft_rc_link_t *link)
{
    return weft_container_of(link, weft_mlx5_link_t, rc);
}

static inline weft_mlx5_iface_t *weft_mlx5_iface(weft_tl_iface_t *iface)
{
    return weft_container_of(iface, weft_mlx5_iface_t, rc.tl);
}

static inline uint8_t *weft_mlx5_block(const weft_mlx5_link_t *link, uint32_t position)
{
    return link->sq.blocks + (size_t)(position & link->sq.mask) * WEFT_MLX5_BLOCK;
}

/* ---- recall.c ---- */

/* For a link whose send queue is its own. */
void weft_mlx5_recall(weft_tl_link_t *tl, weft_tl_show_t show, void *arg);

/* ---- send.c ---- */

int weft_mlx5_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                   uint32_t flags);
int weft_mlx5_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                    size_t length, uint32_t flags);
/* The first of those, for an interface whose links do without a doorbell record where they can. */
int weft_mlx5_send_unrecorded(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                              uint32_t flags);
uint32_t weft_mlx5_post(weft_rc_link_t *rc, const weft_rc_work_t *work);

/* The same with the first `path_size` bytes of an address vector, which each entry of DC has. */
uint32_t weft_mlx5_post_to(weft_rc_link_t *rc, const weft_rc_work_t *work,
                           const struct mlx5_wqe_av *path, uint32_t path_size);

/* Rings for the entry of `blocks` that starts at `head`, or puts that off. */
void weft_mlx5_ring(weft_mlx5_link_t *link, uint32_t head, uint32_t blocks, bool more);

/* Rings the doorbell of iface->unrung. */
void weft_mlx5_ring_late(weft_mlx5_iface_t *iface);

/* ---- poll.c ---- */

/* Takes over a new shared receive queue, and posts every buffer but the spare. */
void weft_mlx5_srq_start(weft_mlx5_iface_t *iface, uint8_t *entries, uint32_t stride,
                         __be32 *record);

int weft_mlx5_progress(weft_tl_iface_t *tl);
int weft_mlx5_arm(weft_rc_iface_t *rc);

/* ---- paging.c ---- */

extern const weft_tl_setting_t weft_mlx5_paging_settings[];

/* Says whether a transport's IBV_ODP_SUPPORT_* bits cover every operation. */
bool weft_mlx5_pages_all(const weft_ib_card_t *card, uint32_t caps);

/* 0 if the card pages for the transports of verbs, else an error that says what it lacks. */
int weft_mlx5_check_paging(const weft_ib_card_t *card);

/* ---- from_verbs.c ---- */

/* Declines a device whose rings Weft cannot work. */
int weft_mlx5_check_device(const weft_tl_device_t *device);

/* These two are as in weft_rc_layer_t, for the queues that libmlx5 makes. */
struct ibv_cq *weft_mlx5_create_cq(weft_rc_iface_t *rc, uint32_t entries);
int weft_mlx5_start(weft_rc_iface_t *rc);

/* Takes over the send queue of such a queue pair. */
int weft_mlx5_take_sq(const weft_rc_iface_t *rc, struct ibv_qp *qp, weft_mlx5_sq_t *sq);

#endif
