/* A receive that has its message: where the eager protocol and the rendezvous put the data. */
#ifndef WEFT_CORE_RECV_H
#define WEFT_CORE_RECV_H

#include "core/ep/ep.h"
#include "core/ep/op.h"
#include "core/mem/buffer.h"

typedef struct weft_recv weft_recv_t;

struct __attribute__((may_alias)) weft_recv {
    weft_cursor_t cursor; /* as much of the message as is wanted, and has yet to come */
    weft_worker_t *worker;
    weft_ep_t *from; /* of an application's receive, while more is to come from there */
    /* It follows a call that returned WEFT_PENDING, with the last error set for a failure. */
    void (*done)(weft_recv_t *recv, int status);
    bool awaited; /* by the application, so an orderly close waits for it too */
    bool movable; /* its buffer may change between two parts of one segment */
    struct weft_detour *detour;
    weft_list_t node;
    uint64_t request_id; /* by which its sender awaits a FIN */
};

/* The cursor is the caller's to set. */
static inline void weft_recv_init(weft_recv_t *recv, weft_worker_t *worker,
                                  void (*done)(weft_recv_t *recv, int status), bool awaited)
{
    recv->worker = worker;
    recv->done = done;
    recv->awaited = awaited;
    recv->movable = false;
    recv->detour = NULL;
}

/* Takes the next bytes of its message, and drops those that it does not want. */
void weft_recv_fill(weft_recv_t *recv, const void *data, size_t length);

void *weft_recv_place_for_gpu(weft_recv_t *recv, size_t length);

/* For a direct receive of the next bytes; NULL if they must go through weft_recv_fill(). */
static inline void *weft_recv_place(weft_recv_t *recv, size_t length)
{
    if (!recv || recv->movable)
        return NULL;
    return weft_cursor_is_on_gpu(&recv->cursor) ? weft_recv_place_for_gpu(recv, length)
                                                : weft_cursor_place(&recv->cursor, length);
}

/* Says whether there is one, and only the application's thread may fill it. */
static inline bool weft_recv_is_bound(const weft_recv_t *recv)
{
    return recv && (recv->detour || weft_cursor_is_bound(&recv->cursor));
}

/* No more will come. Returns its status; or WEFT_PENDING, and `done` then follows. */
int weft_recv_finish(weft_recv_t *recv, int status);

/* The same, where `done` is due in any case. */
static inline void weft_recv_complete(weft_recv_t *recv, int status)
{
    status = weft_recv_finish(recv, status);
    if (status != WEFT_PENDING)
        recv->done(recv, status);
}

/* The status of one whose sender could not pack the rest. */
int weft_recv_aborted(const weft_ep_t *from);

/* One of the application's, at the start of its weft_op_t. */
typedef struct __attribute__((may_alias)) weft_recv_op {
    weft_op_head_t head;
    union {
        weft_recv_t recv;
        struct { /* once the background thread has completed it */
            weft_chore_t chore;
            int status;
            char *why;
        } ended;
    };
    size_t room;
    uint64_t length; /* of its message */
} weft_recv_op_t;

/* Gives it a message, of which it then wants what fits. Its worker and its cursor are set. */
void weft_recv_op_match(weft_recv_op_t *op, weft_ep_t *from, uint64_t length);

/* The result of the call that has started it, given that of the protocol. */
int weft_recv_op_result(weft_recv_op_t *op, int status);

static inline void weft_recv_op_report(weft_recv_op_t *recv, int status)
{
    weft_op_t *op = weft_container_of(recv, weft_op_t, internal);

    weft_op_head_end(&recv->head);
    op->done(op, status);
}

#endif
