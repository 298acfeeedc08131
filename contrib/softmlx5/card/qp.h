/* Queue pairs: their state, and the card's copy of their send queues. */
#ifndef SM_QP_H
#define SM_QP_H

#include "card/raw.h"

/* The two halves of DC. To verbs, both are IBV_QPT_DRIVER. */
#define SM_QPT_DCI IBV_QPT_DRIVER
#define SM_QPT_DCT ((enum ibv_qp_type)(IBV_QPT_DRIVER - 1))

/* Where packets go. */
struct sm_path {
    uint16_t lid;
    uint8_t gid[16];
    bool global;
    uint8_t source_gid_index, service_level, traffic_class, hop_limit;
    uint32_t flow_label;
};

/* What a modify command sets. A reset clears it. */
struct sm_qp_settings {
    struct sm_path path;
    uint32_t peer, qkey, access;
    uint32_t send_psn, receive_psn;
    uint8_t mtu, timeout, retry_count, rnr_retry, min_rnr_timer;
    uint8_t initiator_depth, responder_depth;
    uint8_t pkey_index, counter_set;
    uint8_t affinity; /* its port of a bond, from 1; or 0 */
    uint32_t ece;
    bool plain_atomics_only;
};

/* Indices count 64-byte blocks, and wrap at 16 bits. */
struct sm_sq {
    struct sm_memory *memory, *record_memory; /* the second may be left out if it is the first */
    uint64_t ring, record;
    uint32_t size; /* 0 means that there is no queue */
    bool no_record;

    uint8_t *copy;
    uint16_t fetched, executed;
    uint16_t reported; /* the end of the last entry that had a completion */
    uint16_t newly_fetched;
    bool broken;
};

struct sm_qp {
    /* Set by the creator, as are the first parts of the two queues. */
    struct sm_card *card;
    enum ibv_qp_type type;
    uint32_t pd, xrcd, user_index;
    bool scatter_requests, scatter_replies; /* into completions, when they fit */
    bool devx;
    uint64_t dc_key; /* that a DCT asks of each request */
    struct sm_uar *uar;
    struct sm_cq *send_cq, *receive_cq;
    struct sm_srq *srq;
    struct sm_sq sq;
    struct sm_rq rq;
    struct sm_raw raw;

    uint32_t number;
    enum ibv_qp_state state;
    struct sm_qp_settings settings;
    uint32_t retries, rnr_retries; /* of the entry at the head */
    uint64_t arrives_at;           /* of that entry, once it has its time on the links; or 0 */
    uint64_t busy_since;           /* it has had something to send all along */
    bool established, owes_last_wqe, retry_exceeded;
    uint64_t flush_interval;
    struct sm_timer timer; /* while it runs, the QP waits */
    struct sm_timer last_wqe_timer;
    struct sm_list listeners, card_link, uar_link, run_link;
};

/* Returns false if no number is left. Numbers are unique in the fabric. */
bool sm_qp_add(struct sm_qp *qp);
void sm_qp_remove(struct sm_qp *qp);
struct sm_qp *sm_qp_find(uint32_t number);

/* The flush that follows an error waits for sm_qps_run, so any code may call these. */
void sm_qp_set_state(struct sm_qp *qp, enum ibv_qp_state state);
void sm_qp_fail_with(struct sm_qp *qp, enum ibv_event_type event);
/* Ends any wait, and gives the QP a turn. */
void sm_qp_wake(struct sm_qp *qp);
/* Gives each QP that has work one turn. Returns true if work is left. */
bool sm_qps_run(void);

/* Whether the send queue is looked at in this state. */
bool sm_qp_takes_doorbells(const struct sm_qp *qp);
/* Copies in the entries that the doorbell record announces. */
void sm_sq_fetch(struct sm_qp *qp, uint16_t record);
/* Reads from the copy, across the ring's end. */
void sm_sq_read(const struct sm_sq *sq, uint16_t index, void *bytes, uint32_t blocks);

/* Starts a completion. `counter` names the entry. */
void sm_qp_cqe(const struct sm_qp *qp, uint8_t opcode, uint16_t counter, struct sm_cqe *cqe);

#endif
