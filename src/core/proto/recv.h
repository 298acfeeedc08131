/* A receive that has its message: where the eager protocol and the rendezvous put the data. */
#ifndef WEFT_CORE_RECV_H
#define WEFT_CORE_RECV_H

#include "core/ep/ep.h"
#include "core/mem/buffer.h"

typedef struct weft_recv weft_recv_t;

struct __attribute__((may_alias)) weft_recv {
    weft_cursor_t cursor; /* as much of the message as is wanted, and has yet to come */
    weft_worker_t *worker;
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

/* For a direct receive of the next bytes; NULL if they must go through weft_recv_fill(). */
static inline void *weft_recv_place(const weft_recv_t *recv, size_t length)
{
    return recv && !recv->movable ? weft_cursor_place(&recv->cursor, length) : NULL;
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

#endif
