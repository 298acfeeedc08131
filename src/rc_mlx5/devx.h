/* rc_mlx5's queues when firmware commands make them, in memory that is Weft's own. */
#ifndef WEFT_RC_MLX5_DEVX_H
#define WEFT_RC_MLX5_DEVX_H

#include "connectx/rings.h"
#include "rc_mlx5/card.h"

enum { WEFT_MLX5_RECORD = 64 }; /* a doorbell record has a cache line to itself */

/* A UMEM that holds some send queues, and after them their doorbell records. */
typedef struct weft_mlx5_slab {
    weft_list_t node;
    weft_mlx5_umem_t umem;
    uint32_t count;
    uint32_t vacant; /* a bit for each */
} weft_mlx5_slab_t;

/* The place of one send queue in a slab. */
typedef struct weft_mlx5_chunk {
    weft_mlx5_slab_t *slab;
    uint32_t index;
    size_t ring, record; /* offsets in the UMEM */
} weft_mlx5_chunk_t;

typedef struct weft_mlx5_devx_link {
    weft_mlx5_link_t mlx5;
    struct mlx5dv_devx_obj *qp;
    weft_mlx5_chunk_t chunk;
    uint32_t ece; /* the options that the card offers, and later those in force */
    /* Guarded by the dispatcher's lock. */
    const char *state;           /* as the firmware last told it, or NULL */
    struct weft_mlx5_query *ask; /* the query that will tell it next, or NULL */
} weft_mlx5_devx_link_t;

typedef struct weft_mlx5_devx_iface {
    weft_mlx5_iface_t mlx5;
    weft_mlx5_card_t *card;
    struct mlx5dv_devx_uar *uar;
    uint8_t *doorbells; /* where that UAR starts */
    uint32_t blueflame; /* as in a link */
    struct mlx5dv_devx_event_channel *completions;
    weft_mlx5_umem_t rings;
    struct mlx5dv_devx_obj *rx_cq, *tx_cq, *srq;
    uint32_t srq_number;
    uint8_t counter_set;
    uint8_t affinity;  /* the bond's port of the latest queue pair, from 1; 0 without a bond */
    weft_list_t slabs; /* those with room first */
    uint32_t chunks;   /* that are taken */
} weft_mlx5_devx_iface_t;

static inline weft_mlx5_devx_link_t *weft_mlx5_devx_link(weft_rc_link_t *link)
{
    return weft_container_of(link, weft_mlx5_devx_link_t, mlx5.rc);
}

static inline weft_mlx5_devx_iface_t *weft_mlx5_devx_iface(weft_tl_iface_t *iface)
{
    return weft_container_of(iface, weft_mlx5_devx_iface_t, mlx5.rc.tl);
}

/* As libmlx5 would size it: for entries with the most inline data that a send has. */
static inline uint32_t weft_mlx5_send_blocks(const weft_mlx5_devx_iface_t *iface)
{
    return iface->mlx5.rc.tx_depth * 4;
}

/* ---- devx_queues.c ---- */

int weft_mlx5_devx_open(weft_rc_iface_t *rc);
void weft_mlx5_devx_close(weft_rc_iface_t *rc);
int weft_mlx5_devx_arm(weft_rc_iface_t *rc);

/* The ring is zeroed, and so is the record. */
int weft_mlx5_chunk_take(weft_mlx5_devx_iface_t *iface, weft_mlx5_chunk_t *chunk);
void weft_mlx5_chunk_release(weft_mlx5_devx_iface_t *iface, const weft_mlx5_chunk_t *chunk);

/* ---- devx_qp.c ---- */

extern const weft_rc_qp_ops_t weft_mlx5_devx_qps;

/* Readies a new interface for queue pairs, or says what the firmware or the kernel refuses. */
int weft_mlx5_devx_prepare(weft_mlx5_devx_iface_t *iface);

/* ---- query.c ---- */

int weft_mlx5_queries_open(weft_mlx5_card_t *card);
void weft_mlx5_queries_close(weft_mlx5_card_t *card);

int weft_mlx5_query_qp(weft_tl_link_t *tl, uint64_t request, weft_mlx5_qp_handler_t handler,
                       void *arg);
const char *weft_mlx5_qp_state(weft_tl_link_t *tl);

/* Each keeps answers that are still due from reaching what is about to end. */
void weft_mlx5_queries_forget_link(weft_mlx5_devx_link_t *link);
void weft_mlx5_queries_forget_iface(weft_mlx5_devx_iface_t *iface);

#endif
