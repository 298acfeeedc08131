/* A receive, which is kept in the caller's weft_op_t, a message that waits, and how they meet. */
#ifndef WEFT_CORE_TAG_RECV_H
#define WEFT_CORE_TAG_RECV_H

#include "core/request.h"

struct __attribute__((may_alias)) weft_tag_recv {
    weft_cursor_t cursor; /* the room that is left; once matched, the data that is to come */
    weft_tag_info_t *info;
    struct iovec buffer;  /* its first piece */
    const void *kind;     /* a mark while it can be cancelled */
    weft_posted_t posted; /* once it is matched, its node is free for other lists */
    weft_worker_t *worker;
    size_t room;
    uint64_t length, ticket; /* of its message */
};

_Static_assert(sizeof(weft_tag_recv_t) <= sizeof(((weft_op_t *)0)->internal), "it fits in an op");
_Static_assert(offsetof(weft_tag_recv_t, kind) == offsetof(weft_request_t, kind),
               "weft_op_cancel() tells the two apart by this field");

/* A message that has arrived before its receive. */
struct weft_msg {
    weft_arrival_t arrival;  /* once it is claimed, its node is on that list */
    weft_list_t source_node; /* in its endpoint, while it has one */
    weft_worker_t *worker;
    uint64_t user, length;
    uint64_t ticket; /* 0 if the sender awaits no answer */
    size_t size;     /* of `data` */
    int status;      /* why its data will never come, or 0 */
    bool offered;
    _Alignas(8) uint8_t data[]; /* the message, or how to read it in place */
};

/* What the head of a message says. */
typedef struct weft_tag_head {
    uint64_t tag, user, length, ticket;
} weft_tag_head_t;

static inline weft_tag_recv_t *weft_tag_recv_of(weft_list_t *node)
{
    return weft_container_of(node, weft_tag_recv_t, posted.node);
}

static inline void weft_tag_recv_done(weft_tag_recv_t *recv, int status)
{
    weft_op_t *op = weft_container_of(recv, weft_op_t, internal);

    op->done(op, status);
}

/* ---- tag_recv.c ---- */

/* Gives a receive its message, of which it then expects as much as it has room for. */
void weft_tag_recv_match(weft_tag_recv_t *recv, weft_ep_t *from, const weft_tag_head_t *head);

/* Takes the next bytes of its message, and drops those for which it has no room. */
void weft_tag_recv_fill(weft_tag_recv_t *recv, const void *data, size_t length);

/* The status of a receive that has all it expects: 0, or -EMSGSIZE. */
int weft_tag_recv_status(const weft_tag_recv_t *recv);

/* A message with room for `size` bytes, which waits in the worker's queue. NULL ends `from`. */
weft_msg_t *weft_msg_add(weft_ep_t *from, const weft_tag_head_t *head, size_t size, bool offered);

/* Frees one that is on no list. */
void weft_msg_free(weft_msg_t *msg);

/* ---- tag_arrive.c ---- */

/* Gets the data of an offer that the receive has matched. The result is that of a public call. */
int weft_tag_fetch(weft_tag_recv_t *recv, weft_ep_t *ep, const void *how, size_t length);

#endif
