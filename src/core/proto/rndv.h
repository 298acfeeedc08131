/*
 * The rendezvous: a message's data stays with its sender until the receiver has a place for it.
 *
 *   sender                           receiver
 *     RTS  ------------------------>   matches it, perhaps much later
 *          <-- reads it in place ---   if the RTS has a key, and that is the faster way; or else
 *          <------------------------   CTS
 *     DATA ------------------------>
 *          <------------------------   FIN
 *
 * The RTS belongs to the protocol above: that one's header, then length (8) and request id (8). If
 * the buffer can be read in place, its address (8) and one key follow: a memory id (8) and the
 * transport's own part (24). If it is lent for striping, the address is followed by the loan's
 * id (8) and any number of keys.
 *
 * If it is on a GPU that the receiver's may reach, a share (ipc.h) and its number of pieces (8)
 * follow instead. With more than one, the receiver first has their list streamed to it: an
 * address (8) and a length (8) for each.
 */
#ifndef WEFT_CORE_RNDV_H
#define WEFT_CORE_RNDV_H

#include "core/proto/ipc.h"
#include "core/proto/recv.h"

enum {
    WEFT_ID_CTS = 152,  /* request id (8), how much to send (8), a weft_wish_t (8) */
    WEFT_ID_RNDV_DATA,  /* data, for the oldest CTS that has not had all of its own */
    WEFT_ID_RNDV_ABORT, /* that one gets no more: the sender could not pack it */
    WEFT_ID_FIN,        /* request id (8), a verdict (8) */
    WEFT_ID_WITHDRAW,   /* request id (8): the sender wants that message back; see offer.h */
};

typedef enum weft_wish {
    WEFT_WANTS_DATA,
    WEFT_NEVER_READS, /* the same, and it can never read in place */
    WEFT_WANTS_LIST,
} weft_wish_t;

typedef enum weft_verdict {
    WEFT_TAKEN,
    WEFT_CLOSING, /* its receiver is */
    WEFT_WITHDRAWN,
    WEFT_REFUSED, /* by the application */
} weft_verdict_t;

enum {
    WEFT_RTS = 16,
    WEFT_RTS_KEY = 8 + WEFT_TL_KEY,
    WEFT_KEYED_RTS = WEFT_RTS + 8 + WEFT_RTS_KEY,
    WEFT_LENT_RTS = WEFT_RTS + 16,
    WEFT_SHARED_RTS = WEFT_RTS + WEFT_SHARE + 8,
    WEFT_MAX_SHARED_PIECES = 1 << 20,
    WEFT_MAX_RTS = WEFT_LENT_RTS + 8 * WEFT_RTS_KEY,
};

/* How much of an RTS is worth keeping. */
static inline size_t weft_rts_size(size_t size)
{
    return size < WEFT_MAX_RTS ? size : (size_t)WEFT_MAX_RTS;
}

/* ---- rndv_send.c ---- */

typedef enum weft_rndv_phase {
    WEFT_NO_RTS,
    WEFT_RTS_SENT,
    WEFT_STREAMING,
    WEFT_STREAMED,
} weft_rndv_phase_t;

/* A send that may await a FIN. Its request's kind has the `finish` and the `cancel` below. */
typedef struct __attribute__((may_alias)) weft_rndv_send {
    weft_request_t request;
    weft_list_t node;
    weft_hash_node_t by_id;
    weft_mem_t *loan; /* of its buffer, or NULL */
    weft_rndv_phase_t phase;
    bool ordered; /* the endpoint's later operations wait for its FIN */
    bool awaits, withdrawing;
    bool shared, listed; /* its RTS has a share; and the list of its pieces has been asked for */
    weft_verdict_t verdict;
} weft_rndv_send_t;

static inline weft_rndv_send_t *weft_rndv_send_init(weft_op_t *op, weft_ep_t *ep,
                                                    const weft_request_kind_t *kind, uint32_t flags)
{
    weft_rndv_send_t *send = (weft_rndv_send_t *)weft_request_init(op, ep, kind, flags);

    send->loan = NULL;
    send->phase = WEFT_NO_RTS;
    send->ordered = send->awaits = send->withdrawing = send->shared = send->listed = false;
    send->verdict = WEFT_TAKEN;
    return send;
}

/* The shortest message that its receiver would read in place (WEFT_RNDV_MIN), or SIZE_MAX. */
size_t weft_rndv_min(weft_ep_t *ep);

/* The same for a buffer on a GPU, for which staging costs more than a round trip does. */
size_t weft_rndv_min_on_gpu(weft_ep_t *ep);

static inline size_t weft_rndv_min_of(const weft_request_t *request)
{
    return (weft_cursor_is_on_gpu(&request->cursor) ? weft_rndv_min_on_gpu
                                                    : weft_rndv_min)(request->ep);
}

/* Takes the result of submitting a send on a GPU. If that waits to be staged, it starts on that. */
int weft_rndv_prefetch(weft_rndv_send_t *send, int status);

/* Says whether the peer has turned out to be unable to read in place. */
bool weft_rndv_is_unreadable(weft_ep_t *ep);

/* Lets the peer read the buffer, if that is worthwhile. Says whether it has; an RTS must follow. */
bool weft_rndv_expose(weft_rndv_send_t *send);

/* Sends the RTS, and awaits the FIN: 0 or -EAGAIN. */
int weft_rndv_start(weft_rndv_send_t *send, uint32_t id, struct iovec header);

/* For an eager send that must learn of its match: the id that weft_rndv_await() will give it. */
uint64_t weft_rndv_next_id(weft_ep_t *ep);
void weft_rndv_await(weft_rndv_send_t *send);

int weft_rndv_finish(weft_request_t *request, int status);
int weft_rndv_cancel(weft_request_t *request, weft_cancel_t how);

/* ---- rndv_recv.c ---- */

/*
 * Gets as much of a message as a receive wants, given the RTS after its header, which is at least
 * WEFT_RTS bytes. It has the results of weft_recv_finish().
 */
int weft_rndv_receive(weft_ep_t *ep, weft_recv_t *recv, const void *rts, size_t size);

/* Sends the FIN for a message that has needed no data, or that nobody will receive. */
void weft_rndv_answer(weft_ep_t *ep, uint64_t request_id, weft_verdict_t verdict);

/* Says whether the receiver times reading against streaming: see read_choice.h. */
static inline bool weft_rndv_is_timed(weft_ep_t *ep)
{
    return !(ep->lane.device->caps & WEFT_CAP_HOSTS) && ep->worker->rndv_min == WEFT_AUTO;
}

#endif
