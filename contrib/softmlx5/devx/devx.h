/* DevX: firmware commands that applications write themselves, and the objects that they make. */
#ifndef SM_DEVX_H
#define SM_DEVX_H

#include "kernel/verbs.h"
#include "rc_mlx5/prm.h"

#include <rdma/mlx5_user_ioctl_cmds.h>

enum { SM_FIRST_EVENT_QUEUE = 0x10, SM_RING_ALIGNMENT = 64 };

/* Like a call's handler, that of a command returns 0 or a positive errno. */
struct sm_command {
    struct sm_call *call;
    struct sm_card *card;
    struct sm_object *object; /* the one that it names, or has made */
    size_t size;
    uint8_t in[PRM_QUEUE_BYTES];
    uint8_t out[PRM_CAPS_BYTES];
};

typedef int sm_command_handler(struct sm_command *command);

/* These are laid out as their verbs counterparts, so that either kind of queue can use the other.
 */
extern const struct sm_object_type sm_devx_cq_type, sm_devx_srq_type, sm_devx_qp_type,
    sm_counter_type;

/* ---- commands.c ---- */

/* Fails a command as the firmware does. Its syndromes are opaque; ours is a hash of `why`. */
int sm_refuse(struct sm_command *command, enum prm_status status, const char *why);

/* Refuses an object that the command's device context lacks, which may be NULL; or else uses it. */
bool sm_command_uses(struct sm_command *command, struct sm_object *object);

/* These find what a command names, use it, and return NULL if there is no such thing. */
struct sm_uar *sm_command_uar(struct sm_command *command, uint32_t page);
struct sm_pd_object *sm_command_pd(struct sm_command *command, uint32_t number);

/* ---- umem.c ---- */

struct sm_place {
    struct sm_memory *memory;
    uint64_t address;
};

/* Finds `length` bytes of a UMEM and uses it. Returns false unless they are there, and aligned. */
bool sm_command_place(struct sm_command *command, uint32_t umem, uint64_t offset, uint64_t length,
                      uint32_t alignment, bool write, struct sm_place *place);

/* ---- events.c ---- */

/* Ends the DevX subscriptions among these listeners. Their unread events stay. */
void sm_devx_unsubscribe(struct sm_list *listeners);

/* Finds the channel for answers that an attribute names, with a new reference. */
int sm_answer_channel(struct sm_call *call, uint16_t id, struct sm_channel **channel);

/* caps.c */
sm_command_handler sm_fw_query_caps, sm_fw_query_vport, sm_fw_query_lag;
/* queues.c */
sm_command_handler sm_fw_create_cq, sm_fw_create_rmp;
/* counter.c */
sm_command_handler sm_fw_create_counter, sm_fw_query_counter;
/* qp.c */
sm_command_handler sm_fw_create_qp, sm_fw_create_dct;
/* qp_states.c */
sm_command_handler sm_fw_modify_qp, sm_fw_query_qp;

#endif
