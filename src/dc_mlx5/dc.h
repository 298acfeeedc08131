/*
 * dc_mlx5: links that have no queue pair of their own.
 *
 * An interface receives on one *target* (DCT), and sends through a few *initiators* (DCIs), whose
 * entries each name their target. An initiator has one *holder* at a time, which uses it as an RC
 * link does its queue pair. So an error on it concerns that link alone. It changes hands only when
 * all its entries have completed, which keeps each link's order.
 *
 * In the handshake, a link's `qp_num` is that of its target. A target's key is its interface's
 * name.
 */
#ifndef WEFT_DC_MLX5_DC_H
#define WEFT_DC_MLX5_DC_H

#include "connectx/rings.h"
#include "rc/private.h"

enum {
    WEFT_DC_SHORT_PATH = 16, /* of an address vector: enough within an InfiniBand subnet */
    WEFT_DC_MAX_BLOCKS = 4,
    WEFT_DC_MAX_INLINE = 172, /* what fills those in an RDMA write with a whole address vector */
};

typedef struct weft_dc_iface weft_dc_iface_t;
typedef struct weft_dc_link weft_dc_link_t;

typedef struct weft_dc_initiator {
    weft_list_t node;
    weft_dc_link_t *holder;
    uint32_t head;       /* while it has no holder */
    uint32_t turn_start; /* the holder's `head` when its turn began */
    bool stopped;        /* it serves nobody before it has been reset and started */
    weft_mlx5_sq_t sq;
    struct mlx5_wqe_av path; /* to its holder's peer */
    struct ibv_qp *qp;
    weft_dc_iface_t *iface;
    weft_waiter_t on_error;
} weft_dc_initiator_t;

struct weft_dc_link {
    weft_mlx5_link_t mlx5;          /* its `sq` and its positions are those of its initiator */
    const struct mlx5_wqe_av *way;  /* that of the peer's address handle, once it is connected */
    weft_dc_initiator_t *initiator; /* or NULL */
    weft_list_t turn_node;
};

struct weft_dc_iface {
    weft_mlx5_iface_t mlx5;
    weft_list_t waiting;    /* links that want a turn, in order */
    weft_list_t initiators; /* those without a holder, then the others as they got theirs */
    uint32_t initiator_count, max_initiators;
    uint32_t depth;     /* of each, in blocks */
    uint32_t path_size; /* what its entries have of an address vector */
    struct ibv_qp *target;
    weft_task_t restart;
};

static inline weft_dc_iface_t *weft_dc_iface(weft_tl_iface_t *iface)
{
    return weft_container_of(iface, weft_dc_iface_t, mlx5.rc.tl);
}

static inline weft_dc_link_t *weft_dc_link(weft_rc_link_t *link)
{
    return weft_container_of(link, weft_dc_link_t, mlx5.rc);
}

static inline weft_dc_initiator_t *weft_dc_initiator_at(weft_list_t *node)
{
    return weft_container_of(node, weft_dc_initiator_t, node);
}

/* Each file calls only those before it. */

/* ---- target.c ---- */

/* Makes a target that is ready to receive, or returns NULL with errno set. */
struct ibv_qp *weft_dc_target_make(const weft_ib_port_t *port, struct ibv_cq *cq,
                                   struct ibv_srq *srq, uint64_t key);

/* Says whether the port can have a target, by making one. */
bool weft_dc_is_offered(const weft_ib_port_t *port);

/* ---- initiator.c ---- */

/* Adds one to the interface, with no holder. */
int weft_dc_initiator_add(weft_dc_iface_t *iface);
void weft_dc_initiator_free(weft_dc_initiator_t *initiator);

/* Has the card give up its entries. */
void weft_dc_initiator_stop(weft_dc_initiator_t *initiator);

/* After this the card touches none of its buffers. It has no holder, and serves again once
 * iface->restart has run; or else it is freed. */
void weft_dc_initiator_reset(weft_dc_initiator_t *initiator);

/* The task iface->restart. */
void weft_dc_initiators_restart(weft_task_t *task);

/* ---- turns.c ---- */

/* Leads the initiator of a link that is connected to its peer. */
void weft_dc_aim(weft_dc_link_t *link);

void weft_dc_lend(weft_dc_initiator_t *initiator, weft_dc_link_t *link);
void weft_dc_take_back(weft_dc_initiator_t *initiator);

/* As in weft_rc_qp_ops_t. On true, the link holds an initiator. */
bool weft_dc_has_room(weft_rc_link_t *rc);

/* Gives waiting links their turns, and returns how many. */
int weft_dc_give_turns(weft_dc_iface_t *iface);

/* ---- send.c ---- */

/* The `send` of an interface whose entries have a short address vector, and a whole one. */
int weft_dc_send_near(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                      uint32_t flags);
int weft_dc_send_far(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                     uint32_t flags);
uint32_t weft_dc_post(weft_rc_link_t *rc, const weft_rc_work_t *work);

/* ---- link.c; as in weft_rc_qp_ops_t ---- */

int weft_dc_create(weft_rc_link_t *rc);
int weft_dc_connect(weft_rc_link_t *rc);
void weft_dc_drain(weft_rc_link_t *rc);
void weft_dc_destroy(weft_rc_link_t *rc);

#endif
