/* The uverbs objects, and the handlers of their commands. */
#ifndef SM_VERBS_H
#define SM_VERBS_H

#include "card/qp.h"
#include "kernel/call.h"

#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/mlx5-abi.h>

/* Of a doorbell record, which is aligned to it. */
enum { SM_RECORD_SIZE = 8 };

struct sm_pd_object {
    struct sm_object object;
    uint32_t number;
};

struct sm_cq_object {
    struct sm_object object;
    struct sm_listener completions;
    struct sm_cq cq;
};

struct sm_srq_object {
    struct sm_object object;
    struct sm_srq srq;
};

/* An XRC receive QP can have a handle in each process of its domain. */
struct sm_shared_qp {
    uint32_t handles;
    bool signal_all;
    struct ib_uverbs_qp_cap capacity;
    struct sm_qp qp;
};

struct sm_qp_object {
    struct sm_object object;
    struct sm_shared_qp *shared;
};

extern const struct sm_object_type sm_pd_type, sm_uar_type, sm_cq_type, sm_srq_type, sm_qp_type,
    sm_xrcd_type;

/* NULL if there is none of that number. `object` gets its page. */
struct sm_uar *sm_uar_find(const struct sm_call *call, uint32_t number, struct sm_object **object);
uint32_t sm_xrcd_number(const struct sm_object *xrcd);
/* Returns 0 if packets can be sent this way, or an errno. */
int sm_check_path(struct sm_card *card, uint8_t port, const struct sm_path *path);

/* Fills in `memory`, one of an object's `dmabufs`, from a descriptor of the caller's. */
int sm_dmabuf(const struct sm_call *call, int number, uint64_t offset, uint64_t length,
              struct sm_memory *memory);

/* A queue's rings and doorbell record. Newer libraries may give each as part of a dma-buf. */
struct sm_rings {
    uint16_t id, record_id; /* the attributes that would do so */
    uint64_t start, record, length;
    bool write;
    struct sm_memory *memory, *record_memory;
};

/* Sets the two memories, and changes an address that is in a dma-buf to its offset. */
int sm_place_rings(const struct sm_call *call, struct sm_object *object, struct sm_rings *rings);

typedef int sm_handler(struct sm_call *call);

/* device.c */
sm_handler sm_get_context, sm_query_context, sm_alloc_async_events, sm_query_device,
    sm_query_device_ex, sm_query_port, sm_query_gid_entry, sm_query_gid_table;
/* pages.c */
sm_handler sm_alloc_uar, sm_free_uar;
/* domain.c */
sm_handler sm_alloc_pd, sm_query_pd, sm_dealloc_pd, sm_open_xrcd, sm_close_xrcd, sm_create_ah,
    sm_destroy_ah;
/* region.c */
sm_handler sm_reg_mr, sm_reg_dmabuf_mr, sm_query_mr, sm_dereg_mr, sm_advise_mr;
/* queues.c */
sm_handler sm_create_comp_channel, sm_create_cq, sm_destroy_cq, sm_create_srq, sm_modify_srq,
    sm_query_srq, sm_destroy_srq;
/* qp_create.c */
sm_handler sm_create_qp, sm_open_qp, sm_write_destroy_qp, sm_destroy_qp;
/* qp_modify.c */
sm_handler sm_modify_qp, sm_query_qp;
/* ../devx/ */
sm_handler sm_devx_general, sm_devx_create, sm_devx_modify, sm_devx_query, sm_devx_query_async,
    sm_devx_destroy, sm_devx_query_eqn, sm_devx_reg_umem, sm_devx_dereg_umem, sm_devx_alloc_events,
    sm_devx_alloc_answers, sm_devx_subscribe;

#endif
