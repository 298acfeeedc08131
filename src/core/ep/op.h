/* What every open operation has at the start of its weft_op_t, so that it can be cancelled. */
#ifndef WEFT_CORE_OP_H
#define WEFT_CORE_OP_H

#include <errno.h>

#include <weft/weft.h>

enum { WEFT_OP_ROOM = sizeof(((weft_op_t *)0)->internal) };

/* Each allows what those before it do. */
typedef enum weft_cancel {
    WEFT_CANCEL_HARMLESSLY, /* only if it has had no effect */
    WEFT_CANCEL_MIDWAY,     /* if its buffer can be taken back, and its endpoint go on */
    WEFT_CANCEL_BY_FORCE,   /* by ending its endpoint */
} weft_cancel_t;

typedef struct __attribute__((may_alias)) weft_op_head {
    /* It has the results of weft_op_cancel(), and runs no callback. NULL once the op has ended. */
    int (*cancel)(weft_op_t *op, weft_cancel_t how);
    weft_worker_t *worker;
} weft_op_head_t;

static inline weft_op_head_t *weft_op_head(weft_op_t *op)
{
    return (weft_op_head_t *)op->internal;
}

/* The `cancel` of one whose callback is due. */
static inline int weft_op_is_ending(weft_op_t *op, weft_cancel_t how)
{
    (void)op, (void)how;
    return -EBUSY;
}

/* Another thread may be reading it, to find the worker's lock. */
static inline void weft_op_head_end(weft_op_head_t *head)
{
    __atomic_store_n(&head->cancel, NULL, __ATOMIC_RELAXED);
}

#endif
