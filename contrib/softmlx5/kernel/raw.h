/* The commands and capabilities of Ethernet ports: raw-packet QPs, work queues and flow rules. */
#ifndef SM_KERNEL_RAW_H
#define SM_KERNEL_RAW_H

#include "kernel/verbs.h"

enum { SM_SELF_LOOPBACK = MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC | MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC };

/* An upcall, which a handler asks for before any other. Returns 0 or EPERM. */
int sm_need_net_raw(const struct sm_call *call);

void sm_describe_ethernet(const struct sm_card *card, struct ib_uverbs_ex_query_device_resp *core,
                          struct mlx5_ib_query_device_resp *driver);
/* The part of creating a raw-packet QP that comes before its queues. */
int sm_describe_raw_qp(struct sm_call *call, struct sm_qp *qp, uint32_t driver_flags);
/* All of creating a hash QP, which has no queues. */
int sm_describe_hash_qp(struct sm_call *call, struct sm_object *object, struct sm_qp *qp);

/* raw.c */
sm_handler sm_create_wq, sm_modify_wq, sm_destroy_wq, sm_create_wq_table, sm_destroy_wq_table;
/* flows.c */
sm_handler sm_create_flow, sm_destroy_flow, sm_create_counters, sm_read_counters,
    sm_destroy_counters;

#endif
