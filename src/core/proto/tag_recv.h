/* A tagged receive, which is kept in the caller's weft_op_t. */
#ifndef WEFT_CORE_TAG_RECV_H
#define WEFT_CORE_TAG_RECV_H

#include "core/proto/tag_message.h"

typedef struct __attribute__((may_alias)) weft_tag_recv {
    weft_recv_op_t op; /* until it is matched, only the head and the cursor are set */
    weft_tag_info_t *info;
    size_t plain_room; /* the length of its buffer if that is plain bytes; else 0 */
    weft_posted_t posted;
} weft_tag_recv_t;

/* Gives a receive its message, of which it then wants as much as it has room for. */
void weft_tag_recv_match(weft_tag_recv_t *recv, weft_ep_t *from, const weft_tag_head_t *head);

/* Takes an op off the list of those that wait, if it is such a receive, and says whether it was. */
bool weft_tag_recv_unpost(weft_op_t *op);

/* Fails the receives that name an endpoint, which has ended. */
void weft_tag_recvs_fail(weft_ep_t *ep);

/* Cancels all that wait. Their callbacks follow in the worker's task. */
void weft_tag_recvs_cancel(weft_worker_t *worker);
void weft_tag_report_cancelled(weft_task_t *task);

#endif
