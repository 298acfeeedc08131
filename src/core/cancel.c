/* Cancels operations, at once or at their deadlines. Each kind of operation knows how. */
#include <errno.h>
#include <stdlib.h>

#include "core/ep/op.h"
#include "core/ep/worker.h"
#include "core/proto/tag_recv.h"

enum { GRACE = 1000000000 }; /* nanoseconds for a peer or a card to let go of a buffer */

/* It stands in for the op's callback, so that operations without one pay nothing. */
typedef struct deadline {
    weft_op_t *op;
    weft_worker_t *worker;
    void (*done)(weft_op_t *op, int status);
    void *arg;
    weft_timer_t timer;
    weft_task_t task;
    bool passed;
} deadline_t;

static weft_worker_t *worker_of(weft_op_t *op)
{
    const weft_op_head_t *head = weft_op_head(op);

    return __atomic_load_n(&head->cancel, __ATOMIC_RELAXED) ? head->worker : NULL;
}

static int cancel(weft_op_t *op, weft_cancel_t how)
{
    return weft_op_head(op)->cancel ? weft_op_head(op)->cancel(op, how) : -EBUSY;
}

int weft_op_cancel(weft_op_t *op)
{
    weft_worker_t *worker = worker_of(op);

    if (!worker)
        return -EBUSY;
    WEFT_ENTER(worker);
    return cancel(op, WEFT_CANCEL_HARMLESSLY);
}

static void stop(deadline_t *deadline)
{
    weft_timer_stop(deadline->worker->tl.env, &deadline->timer);
    weft_task_cancel(&deadline->task);
}

static void drop_deadline(weft_op_t *op)
{
    deadline_t *deadline = op->arg;

    stop(deadline);
    op->done = deadline->done;
    op->arg = deadline->arg;
    free(deadline);
}

static void ended(weft_op_t *op, int status)
{
    if (((deadline_t *)op->arg)->passed && status == -ECANCELED)
        status = weft_fail(-ETIMEDOUT, "the operation has passed its deadline");
    drop_deadline(op);
    op->done(op, status);
}

int weft_tag_withdraw(weft_op_t *op)
{
    weft_worker_t *worker = worker_of(op);

    if (!worker)
        return -EBUSY;
    WEFT_ENTER(worker);
    if (!weft_tag_recv_unpost(op))
        return -EBUSY;
    if (op->done == ended)
        drop_deadline(op);
    return 0;
}

static void enforce(weft_task_t *task)
{
    deadline_t *deadline = weft_container_of(task, deadline_t, task);
    bool again = deadline->passed;

    deadline->passed = true;
    if (cancel(deadline->op, again ? WEFT_CANCEL_BY_FORCE : WEFT_CANCEL_MIDWAY) && !again)
        weft_timer_start(deadline->worker->tl.env, &deadline->timer, GRACE);
}

static void expired(weft_timer_t *timer)
{
    weft_task_post(&weft_container_of(timer, deadline_t, timer)->task);
}

static int set_deadline(weft_worker_t *worker, weft_op_t *op, uint64_t nanoseconds)
{
    bool first = op->done != ended;
    deadline_t *deadline = first ? malloc(sizeof(*deadline)) : op->arg;

    if (!deadline)
        return weft_fail(-ENOMEM, "out of memory for a deadline");
    if (first) {
        *deadline = (deadline_t){op, worker, op->done, .arg = op->arg};
        weft_timer_init(&deadline->timer, expired);
        weft_task_init_callback(&deadline->task, &worker->queue, enforce);
        op->done = ended;
        op->arg = deadline;
    }
    if (deadline->passed)
        return 0;
    stop(deadline);
    if (nanoseconds)
        weft_timer_start(worker->tl.env, &deadline->timer,
                         nanoseconds < INT64_MAX ? nanoseconds : INT64_MAX);
    else
        weft_task_post(&deadline->task);
    return 0;
}

int weft_op_deadline(weft_op_t *op, uint64_t nanoseconds)
{
    weft_worker_t *worker = op ? worker_of(op) : NULL;

    if (worker) {
        WEFT_ENTER(worker);
        if (weft_op_head(op)->cancel)
            return set_deadline(worker, op, nanoseconds);
    }
    return weft_fail(-EALREADY, "only an open operation takes a deadline: set it after a call that "
                                "has returned WEFT_PENDING, and before the callback");
}
