/* A send queue entry on its way: decoded, carried to its responder, and completed. */
#ifndef SM_WORK_H
#define SM_WORK_H

#include "card/qp.h"

/* An outcome is 0, a completion's syndrome, or one of these. */
enum { SM_NOT_READY = -1, SM_LOST = -2, SM_UNDER_WAY = -3 };

enum sm_operation { SM_DO_NOTHING, SM_DO_SEND, SM_DO_WRITE, SM_DO_READ, SM_DO_ATOMIC };

/* The plain operations are the masked ones with full masks and no boundary. */
struct sm_atomic {
    bool adds;
    uint32_t size;
    uint64_t operand, compare;
    uint64_t swap_mask, compare_mask;
    uint64_t boundaries; /* the bits out of which no carry passes */
};

struct sm_work {
    struct sm_qp *qp;
    uint32_t blocks;
    uint8_t opcode, flags;
    enum sm_operation operation;
    bool has_immediate;
    __be32 immediate;
    struct sm_path path;
    uint32_t target, qkey, srq; /* the last two for UD and XRC */
    uint64_t dc_key;
    uint64_t remote_address;
    uint32_t rkey;
    struct sm_atomic atomic;
    bool refuses_reply; /* a local key is bad; as on Soft-RoCE, the request goes out all the same */
    struct sm_buffer local;
    struct sm_cqe *reply_cqe; /* if set, a reply goes here and not to `local` */
    uint8_t rnr_timer;        /* set with SM_NOT_READY */
    _Alignas(8) uint8_t bytes[SM_MAX_SEND_WQE];
};

/* The length of an entry, from its first eight bytes. At least 1. */
uint32_t sm_wqe_blocks(const struct mlx5_wqe_ctrl_seg *control);
/* Reads the entry at the head: its bytes, blocks, opcode and flags. */
void sm_work_read(struct sm_work *work, struct sm_qp *qp);
/* Fills in the rest. Returns 0 or a syndrome. */
int sm_work_decode(struct sm_work *work);

/* Executes some entries. Returns true if more could be. */
bool sm_requester_run(struct sm_qp *qp);
void sm_requester_flush(struct sm_qp *qp);

/* For how much longer the work is on its way, between cards that have a link rate. */
uint64_t sm_wire_delay(const struct sm_work *work);
/* Returns the QP that the work reaches and that can receive, or NULL. */
struct sm_qp *sm_route(const struct sm_work *work);
/* Acts as the responder of a reliable connection, and returns the outcome. */
int sm_respond(struct sm_work *work);
void sm_deliver_datagram(const struct sm_work *work);
/* Starts the completion of a receive. */
void sm_receive_cqe(const struct sm_work *work, const struct sm_qp *qp, uint16_t counter,
                    struct sm_cqe *cqe);
/* Turns that into an error completion. */
void sm_receive_cqe_fail(struct sm_cqe *cqe, int syndrome);

#endif
