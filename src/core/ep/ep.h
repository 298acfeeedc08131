/*
 * An endpoint: one peer, the lanes to it, and what waits for them. The protocols' state follows it.
 *
 * Any call may end an endpoint, but only its task frees it and runs the callbacks that follow
 * from the ending. So code that has called a callback may still look at the endpoint.
 */
#ifndef WEFT_CORE_EP_H
#define WEFT_CORE_EP_H

#include "core/ep/worker.h"

/* The endpoint layer's own segments, each with its fields and their sizes. */
enum {
    WEFT_ID_BYE = WEFT_AM_IDS, /* segments received (8), a refusal (1); a link's last segment */
    WEFT_ID_FAULT,             /* a sentence: the limit for which the link ends */
    WEFT_ID_SYNC,    /* asks for a REPLY with the refusal (1) of an earlier request, or 0 */
    WEFT_ID_REPLY,   /* data, for the oldest request that has not had all of its own */
    WEFT_ID_REFUSAL, /* a refusal (1), in place of a REPLY or of the rest of one */
    WEFT_ID_LEAVE,   /* the application has closed this side alone */

    /* Those of a bond, which are not numbered. */
    WEFT_ID_ASK = 192, /* segments received (8); it asks for an ACK */
    WEFT_ID_ACK,       /* segments received (8) */
    WEFT_ID_PART,      /* an id (4), a length (4), the next data of that segment, sent again */
};

typedef enum weft_ep_state {
    WEFT_EP_IDLE,       /* no link yet */
    WEFT_EP_MEETING,    /* nor has it the peer's address, which is on its way */
    WEFT_EP_CONNECTING, /* it has started the handshake */
    WEFT_EP_INCOMING,   /* a peer has; the application does not know of it */
    WEFT_EP_OPEN,
    WEFT_EP_ENDED, /* its links are closed, or closing */
} weft_ep_state_t;

/* The ordered path to the peer. lane.h has its operations. */
typedef struct weft_lane {
    int (*send)(weft_tl_link_t *link, uint32_t id, const void *data, size_t length, uint32_t flags);
    weft_tl_link_t *link;
    const weft_tl_ops_t *ops; /* its transport's, or those of a bond around them */
    /* Where segments arrive, if not on `link`: its other end, when the peer is this very worker; or
     * the link that a bond is giving up. */
    weft_tl_link_t *echo;
    const weft_tl_device_t *device;
    uint64_t sent, received; /* to be added to the link's counts */
    uint64_t kept;           /* segments that the link has delivered, and that wait as chores */
    uint64_t bytes;
    uint32_t moves; /* to another link */
} weft_lane_t;

/* The requests that wait; see request.h. Each list is in order, and passes those after it. */
typedef struct weft_queues {
    weft_list_t replies; /* short answers to the peer, and the data that it gets */
    weft_list_t bulk;    /* the data of rendezvous */
    weft_list_t held;    /* set aside by their protocol */
    weft_list_t sends;   /* all else */
    weft_list_t waiting; /* for a REPLY */
    weft_list_t batched; /* for the transport to hand over their last segments */
    uint32_t reply_count, free_reply_count, waiting_count;
    uint32_t on_gpu;   /* puts and gets that a GPU may be copying; a flush waits for them */
    bool paused;       /* nothing leaves `held` or `sends` */
    bool moving;       /* nothing leaves at all, as the lane is changing its link */
    bool refusing;     /* a protocol has refused an inject, and will have the endpoint pumped */
    uint32_t open;     /* all that have not completed */
    uint32_t unsent;   /* those whose data would be lost if the endpoint ended now */
    weft_chore_t pump; /* for those that the background thread has had to leave */
} weft_queues_t;

/* How much of what was sent is known to have arrived, in segments of the ordered lane. */
typedef struct weft_ledger {
    uint64_t data_end;    /* up to the last data segment before `control_end` */
    uint64_t control_end; /* up to the last control segment */
    uint64_t asked;       /* the data that a SYNC has followed */
    uint64_t confirmed;
    uint64_t rma_posted, rma_flushed; /* operations that the transport does in its own time */
    uint64_t rma_end;                 /* the segments before the last of those */
    uint64_t put_at;   /* the time of the first put since the last SYNC, on a lane that batches */
    bool unapplied;    /* a request that awaits no reply has gone since the last SYNC */
    bool flushes_puts; /* the last SYNC came soon after the first such put */
    bool lost;         /* an operation had not left when the endpoint ended */
    uint8_t refused;   /* such a request, until a flush or the close reports it */
    uint8_t refusing;  /* one of the peer's, until a REPLY or the BYE has told it */
} weft_ledger_t;

typedef struct weft_closer {
    weft_op_t *op; /* the application's, or NULL */
    int status;
    bool waits;           /* for a protocol that is busy */
    bool local;           /* WEFT_CLOSE_LOCAL is under way */
    bool left, peer_left; /* that side has closed alone */
    bool retiring;        /* neither side owns it any more, and so Weft is closing it */
    weft_op_t *own;       /* its flush, and then its BYE; NULL before the first close */
} weft_closer_t;

typedef struct weft_counters {
    uint64_t zcopy_bytes, rts_sent, rts_received, queued, unexpected, puts, gets, atomics;
    uint64_t failovers;
} weft_counters_t;

struct weft_ep {
    void *user_data;
    char *peer; /* "host:pid" */
    weft_list_t node;
    weft_list_t used_node; /* while it is on no list, every send takes the slow path */
    weft_queues_t queues;
    weft_ledger_t ledger;
    weft_closer_t closer;
    weft_counters_t counters;

    bool implicit;  /* Weft made it, and frees it */
    bool uninvited; /* it counts towards WEFT_ACCEPT_LIMIT */
    bool unmet;     /* a listener's, or its caller's, that has yet to open */
    bool closing;   /* the application has let go of it */
    bool silent;    /* the protocols have heard WEFT_EP_SILENT */
    bool reported;  /* its failure has been */
    bool bonded;    /* it can outlive its link: see bond.h */
    bool owes_ack;  /* the peer's bond has asked what has arrived */
    uint32_t links; /* those that have not yet reported `closed` */
    int status;     /* what ended it */
    char *why;
    weft_task_t task;
    struct weft_bond *bond; /* of one that is `bonded`, unless that is folded */
    uint64_t acked;         /* the segments that the peer of such an endpoint is known to have */
    /* If this is a side endpoint, the one that it serves, among whose `links` it counts. */
    weft_ep_t *parent;

    /* What a short message touches comes last, next to the first protocol's state. */
    weft_lane_t lane; /* the ordered one */
    weft_ep_state_t state;
    uint64_t serial; /* never the same twice in a process, as its address may be */
    weft_worker_t *worker;
    /* A message shorter than its limit goes straight to the lane. They are 0 while none may. */
    size_t inject_limit, send_limit;
};

/* Says whether the application has closed it, in either way, and the close has yet to end. */
static inline bool weft_ep_is_closed(const weft_ep_t *ep)
{
    return ep->closing || ep->closer.local;
}

/* Says whether any request waits for its turn, a close's held flush included. */
static inline bool weft_ep_has_queue(const weft_ep_t *ep)
{
    return !weft_list_empty(&ep->queues.sends) || !weft_list_empty(&ep->queues.held);
}

/* One of its open operations has ended. */
static inline void weft_ep_count_closed(weft_ep_t *ep)
{
    if (--ep->queues.open == 0 && ep->state == WEFT_EP_ENDED)
        weft_task_post(&ep->task);
}

/* Says whether its messages may stand for what a card would have done, or has refused. */
static inline bool weft_ep_stands_in(const weft_ep_t *ep)
{
    return ep->parent || ep->lane.moves;
}

static inline void *weft_ep_state(weft_ep_t *ep, const weft_protocol_t *protocol)
{
    return (char *)ep + protocol->ep_offset;
}

static inline void weft_ep_announce(weft_ep_t *ep, weft_ep_moment_t moment)
{
    const weft_protocol_table_t *table = ep->worker->table;

    for (size_t i = 0; i < table->count; i++) {
        const weft_protocol_t *row =
            table->rows[moment == WEFT_EP_FREED ? table->count - 1 - i : i];

        if (row->on_ep[moment])
            row->on_ep[moment](ep);
    }
}

#endif
