/*
 * What the reliable-connected transports share. A thin layer on top posts and polls.
 *
 * A link is one RC queue pair, unless the layer brings `qp_ops` of its own. A segment is one send
 * with immediate data, into the worker's shared receive queue. The immediate is little-endian: the
 * id (8 bits), a grant (2), and the connection id by which the receiver knows the link (22). A
 * sender may be one window of segments ahead of its receiver, who grants quarters of it as it
 * delivers them.
 */
#ifndef WEFT_RC_RC_H
#define WEFT_RC_RC_H

#include "ib/ib.h"

enum {
    WEFT_RC_SEGMENT = 8192 + 64, /* an odd number of cache lines, so buffers share no cache set */
    WEFT_RC_MAX_INLINE = 220,    /* what fills a 256-byte queue entry, the size of a BlueFlame */
    WEFT_RC_GRANT_SHIFT = 8,
    WEFT_RC_CONN_ID_SHIFT = 10,
    WEFT_RC_ID_GRANT = WEFT_TL_IDS - 1, /* a send that is only a grant, and needs none itself */
    WEFT_RC_POLL_BATCH = 16,            /* receives in one poll, so that sends do not starve */
    WEFT_RC_MAX_NUMBER = 0xffffff,      /* a queue's number and a PSN have 24 bits */
    WEFT_RC_CONN_IDS = 1 << (32 - WEFT_RC_CONN_ID_SHIFT),
};

typedef struct weft_rc_iface weft_rc_iface_t;
typedef struct weft_rc_link weft_rc_link_t;
typedef struct weft_rc_peer weft_rc_peer_t;

/* An interface's address, unpacked. */
typedef struct weft_rc_address {
    uint64_t name; /* random */
    weft_ib_place_t place;
    uint32_t datagram_qp;
    uint32_t window, max_segment;
    uint8_t max_reads; /* that it serves at once for one link */
    uint64_t pids;     /* as in weft_host_t */
    uint32_t pid;
    uint64_t memory;
    uint64_t flush_address; /* a word that may be read, to push earlier writes into memory */
    uint32_t flush_rkey;
    uint64_t xrc_domain; /* these two are 0 without XRC */
    uint32_t xrc_srq;
} weft_rc_address_t;

enum { WEFT_RC_ADDRESS_LENGTH = 88 };

/* What one side of a link tells the other. */
typedef struct weft_rc_end {
    uint32_t qp_num, psn;
    union {
        uint32_t conn_id;
        uint32_t recv_qp_num; /* in JOIN and JOINED */
    };
    uint32_t ece; /* congestion-control options: the active side's offer, or what the reply takes */
    uint32_t serial;  /* counts the queue pairs of a link that may have one after another */
    uint32_t stopped; /* the serial of an earlier one that it asks about, or 0 */
} weft_rc_end_t;

typedef enum weft_rc_opcode {
    WEFT_RC_NOP, /* completes after all before it */
    WEFT_RC_SEND,
    WEFT_RC_WRITE,
    WEFT_RC_READ,
    WEFT_RC_ATOMIC,
} weft_rc_opcode_t;

/* One send-queue entry. */
typedef struct weft_rc_work {
    weft_rc_opcode_t opcode;
    bool signal, fence, more;
    uint32_t imm;
    uint32_t length;
    const struct iovec *iov; /* data to put inside the entry; if NULL, `local` and `lkey` */
    size_t count;
    void *local;
    uint32_t lkey, rkey;
    uint64_t address;
    const weft_atomic_t *atomic;
} weft_rc_work_t;

/* What is to be done when an entry completes. */
typedef struct weft_rc_record {
    weft_list_t node;
    uint32_t end;    /* the link's `head` after the entry */
    uint8_t *bounce; /* it owns one for good, or none */
    weft_tl_completion_t *completion;
    void *copy_to; /* from the bounce buffer */
    uint32_t length;
    bool big_endian;                     /* it is a 32-bit atomic's reply */
    bool atomic, misaligned, unentitled; /* to explain a refusal */
} weft_rc_record_t;

/* How links get their queue pairs. Unless noted, each call runs on the worker, unlocked. */
typedef struct weft_rc_qp_ops {
    /* Sets iface->srq; or makes all the queues, if the layer has no `create_cq`. */
    int (*open)(weft_rc_iface_t *iface);
    /* Precedes the end of the queues, even if `open` failed or was not reached. May be NULL. */
    void (*stop)(weft_rc_iface_t *iface);
    /* Follows the end of the queues, likewise. May be NULL. */
    void (*close)(weft_rc_iface_t *iface);
    /* May change link->depth. If it fails, it leaves nothing to destroy. */
    int (*create)(weft_rc_link_t *link);
    /* link->far is known. */
    int (*connect)(weft_rc_link_t *link);
    /* Sets link->last_wqe, now or with a post of its task, once the card has let go of the link. */
    void (*drain)(weft_rc_link_t *link);
    void (*destroy)(weft_rc_link_t *link);

    /* The rest is for a layer whose links share queue pairs, and is NULL for others. */

    /* Says whether an entry may be posted. If not, it wakes the link when one may. */
    bool (*has_room)(weft_rc_link_t *link);
    /* Take the notices of these names, on the event thread and under the dispatcher's lock. */
    void (*join)(weft_rc_link_t *link, const weft_rc_end_t *end);
    void (*joined)(weft_rc_link_t *link, const weft_rc_end_t *end);
} weft_rc_qp_ops_t;

/* An RC queue pair for each link. */
extern const weft_rc_qp_ops_t weft_rc_own_qps;

typedef struct weft_rc_layer {
    const weft_rc_qp_ops_t *qp_ops;
    size_t iface_size, link_size; /* of its structs, which start with the shared ones */
    uint32_t max_units;           /* the most of a send queue's depth that one entry takes */
    bool wants_qp_ex;             /* it would like ibv_qp_to_qp_ex() to work */
    int (*send)(weft_tl_link_t *link, uint32_t id, const void *data, size_t length, uint32_t flags);
    int (*progress)(weft_tl_iface_t *iface);

    /* These two are NULL if the queues are not those of libibverbs. */
    struct ibv_cq *(*create_cq)(weft_rc_iface_t *iface, uint32_t entries);
    /* The queues exist: posts the receive buffers. */
    int (*start)(weft_rc_iface_t *iface);
    /* The link has its queue pair. May be NULL, or change link->depth. */
    int (*adopt)(weft_rc_link_t *link);
    /* Posts at link->head, for which there is room, and returns the units taken. */
    uint32_t (*post)(weft_rc_link_t *link, const weft_rc_work_t *work);
    /* Asks both completion queues for an event; -EBUSY if either has a completion. */
    int (*arm)(weft_rc_iface_t *iface);
    /* These two may be NULL. */
    int (*sendv)(weft_tl_link_t *link, uint32_t id, const struct iovec *iov, size_t count,
                 size_t length, uint32_t flags);
    void (*recall)(weft_tl_link_t *link, weft_tl_show_t show, void *arg);
} weft_rc_layer_t;

typedef enum weft_rc_state {
    WEFT_RC_REQUESTED,  /* a peer has asked to connect, and the worker has not looked yet */
    WEFT_RC_CONNECTING, /* it waits for the peer's reply */
    WEFT_RC_READY,
    WEFT_RC_LINGERING, /* closed; what was sent may still arrive */
    WEFT_RC_DRAINING,  /* its queue pair is in the error state, until LAST_WQE_REACHED */
} weft_rc_state_t;

/* A link's wait for the events of a queue pair that is its own. */
typedef struct weft_rc_qp_watch {
    weft_rc_link_t *link;
    weft_waiter_t on_last_wqe, on_error;
} weft_rc_qp_watch_t;

struct weft_rc_link {
    weft_tl_link_t tl;
    /* Positions in the send queue, in the layer's units. Until `head` reaches `limit`, a one-unit
     * send has a credit and room, and owes no grant, fence or signal. */
    uint32_t head, limit;
    uint32_t imm;      /* the peer's connection id, in place */
    uint32_t tail;     /* all before it has completed */
    uint64_t rx_key;   /* see weft_rc_received(); WEFT_RC_NO_KEY while it delivers nothing */
    uint64_t grant_at; /* tl.received at which the next quarter is owed, or it stops dozing */

    uint32_t signalled; /* the `head` after the last entry that asked for a completion */
    uint32_t depth;
    uint64_t credit_end;  /* tl.sent may rise to this */
    uint16_t owed;        /* quarters */
    uint16_t until_grant; /* while it dozes: the segments before the next is owed */
    uint16_t bounces, unsignalled_bounces;
    weft_list_t records;
    bool usable;    /* it is ready, and neither broken nor closed */
    bool blocked;   /* the core awaits `writable` */
    bool fence;     /* rides on the next entry */
    bool hurried;   /* each entry off the fast path asks for a completion */
    bool unflushed; /* a write may not have reached the peer's memory */
    bool one_way;   /* its window is small, and it sent next to nothing in the last quarter */
    uint8_t sent_at_quarter; /* the low bits of tl.sent, at the end of that */
    weft_list_t wake_node;
    weft_hash_node_t by_qp;

    struct ibv_qp *qp;
    weft_rc_state_t state;
    bool created, connected, failed, last_wqe;
    weft_task_t task;

    /* Shared with the event thread, under the dispatcher's lock. */
    weft_rc_peer_t *peer;
    bool active;      /* this side has sent the REQUEST */
    bool may_decline; /* so it has said there */
    bool calling;     /* it counts in its interface's `calls` */
    uint32_t request; /* the active side's number for the link */
    weft_rc_end_t local, remote;
    bool answered;     /* the reply has been received, or sent */
    bool expired;      /* `timer` has, for the step that it bounds */
    uint8_t certainty; /* of the cause below: a surer one replaces it */
    bool doubtful;     /* the report waits for a surer cause, until the timer expires */
    int status;        /* why it broke, or 0 */
    char *why;
    weft_timer_t timer;
    uint32_t retry_time;
    uint32_t traffic; /* the segments and grants that had arrived when the worker last looked */
    weft_list_t peer_node, call_node;
    weft_hash_node_t by_request;
};

/* The unreliable queue pair over which links are made. It belongs to the dispatcher's lock. */
typedef struct weft_rc_datagrams weft_rc_datagrams_t;

enum { WEFT_RC_WATCHERS = 5 };

typedef struct weft_rc_watcher {
    weft_waiter_t waiter;
    weft_rc_iface_t *iface;
} weft_rc_watcher_t;

/* The watch for receive buffers that Soft-RoCE never gives back. */
typedef struct weft_rc_loss {
    uint64_t mark;  /* what starts each buffer when it is posted; 0 on other devices */
    bool suspected; /* all were taken, and none has been posted since */
    weft_timer_t timer;
    weft_task_t task;
} weft_rc_loss_t;

struct weft_rc_iface {
    weft_tl_iface_t tl;
    /* Completion-queue room is charged for every unit, since after an error all entries complete.
     * This is the room above half. At or below 0 every entry asks for a completion, so room that
     * idle links hold can never starve the others. */
    int32_t spare_room;
    uint32_t conn_id_mask;
    weft_rc_link_t **by_conn_id;
    uint8_t *rx_buffers;
    weft_list_t waking; /* links that may have room again, in turn */

    weft_tl_ops_t ops;
    const weft_rc_layer_t *layer;
    weft_ib_port_t port;
    weft_rc_address_t address;
    uint32_t rx_count, tx_count, tx_depth, max_inline;
    uint32_t lkey;     /* of all buffers */
    uint64_t *scratch; /* takes what is read only for its effect */
    weft_list_t free_bounces, free_records;
    uint32_t free_bounce_count, free_record_count;
    weft_rc_record_t *records;
    weft_hash_t by_qp;
    uint32_t next_conn_id, conn_id_count;
    weft_rc_loss_t loss;
    uint64_t budget;
    char budget_text[128];
    bool last_qp_extended; /* many drivers' other queue pairs are unsafe for ibv_qp_to_qp_ex() */

    weft_ib_buffer_t memory;
    struct ibv_mr *mr, *flush_mr;
    struct ibv_td *td;
    struct ibv_pd *qp_pd; /* a parent domain with `td` if there is one: its doorbell is unshared */
    struct ibv_comp_channel *channel;
    struct ibv_cq *rx_cq, *tx_cq;
    uint32_t rx_events, tx_events;
    struct ibv_srq *srq;
    uint64_t rx_cq_name, tx_cq_name, srq_name; /* the resources of their events */
    weft_rc_watcher_t watchers[WEFT_RC_WATCHERS];

    /* Guarded by the dispatcher's lock. */
    weft_rc_datagrams_t *datagrams;
    weft_list_t peers;
    weft_hash_t peers_by_name, by_request;
    uint32_t last_request;
    uint32_t waiting_requests; /* links in WEFT_RC_REQUESTED */
    weft_list_t callers;       /* links whose first REQUEST has yet to go */
    uint32_t calls;
    weft_timer_t tick;
    weft_list_t watched, resting; /* each peer is on one of these, in the order of their turns */
    size_t watched_count;
    uint32_t round; /* of pings */
    size_t batches_left;
    uint64_t batch_time;
    int status; /* why it is of no more use, or 0 */
    char why[WEFT_TL_WHY];
};

enum {
    WEFT_RC_CQ_ROOM = 2048,      /* units, for all of an interface's sends */
    WEFT_RC_PLAIN_RECORDS = 256, /* those without a bounce buffer */
};

/* A poll gives a buffer back before the slot of its completion, hence twice the buffers. */
static inline uint32_t weft_rc_rx_completions(const weft_rc_iface_t *iface)
{
    return 2 * iface->rx_count;
}

static inline weft_rc_link_t *weft_rc_link(weft_tl_link_t *link)
{
    return weft_container_of(link, weft_rc_link_t, tl);
}

static inline weft_rc_iface_t *weft_rc_iface(weft_tl_iface_t *iface)
{
    return weft_container_of(iface, weft_rc_iface_t, tl);
}

static inline weft_env_t *weft_rc_env(const weft_rc_iface_t *iface)
{
    return iface->tl.worker->env;
}

static inline bool weft_rc_shares_qps(const weft_rc_iface_t *iface)
{
    return iface->layer->qp_ops->has_room;
}

/* It follows the layer's struct, unless queue pairs are shared. */
static inline weft_rc_qp_watch_t *weft_rc_qp_watch(weft_rc_link_t *link)
{
    return (weft_rc_qp_watch_t *)(void *)((char *)link +
                                          weft_rc_iface(link->tl.iface)->layer->link_size);
}

/* ---- For the layers ---- */

/* Fills in what holds for every layer, or declines a card that lacks something. A layer that
 * works the card's own rings has all its atomics, and can keep them in shared memory. */
int weft_rc_adopt_device(weft_tl_device_t *device, bool own_rings);
int weft_rc_open(const weft_rc_layer_t *layer, weft_tl_worker_t *worker,
                 const weft_tl_device_t *device, weft_tl_iface_t **iface);

/* Says whether a send of so many units may be posted with no more ado than weft_rc_count_plain().
 */
static inline bool weft_rc_may_send_plain(const weft_rc_link_t *link, uint32_t units)
{
    return (units == 1 ? link->head != link->limit : link->limit - link->head >= units) &&
           weft_rc_iface(link->tl.iface)->spare_room > 0;
}

static inline void weft_rc_count_plain(weft_rc_link_t *link, uint32_t units)
{
    link->head += units;
    link->tl.sent++;
    weft_rc_iface(link->tl.iface)->spare_room -= (int32_t)units;
}

/* A peer that takes nothing keeps its bounce buffers, so no link gets them all. */
static inline uint32_t weft_rc_bounce_share(const weft_rc_iface_t *iface)
{
    return iface->tx_count / 4;
}

/* Before counting such a send: a buffer for its data; or NULL if those are getting short. */
static inline uint8_t *weft_rc_plain_bounce(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    weft_rc_record_t *record;

    if (iface->free_bounce_count <= iface->tx_count / 2 ||
        link->bounces == weft_rc_bounce_share(iface) ||
        link->unsignalled_bounces + 1U >= weft_rc_bounce_share(iface) / 2)
        return NULL;
    record = weft_container_of(weft_list_pop(&iface->free_bounces), weft_rc_record_t, node);
    *record = (weft_rc_record_t){.end = link->head + 1, .bounce = record->bounce};
    weft_list_append(&link->records, &record->node);
    iface->free_bounce_count--;
    link->bounces++;
    link->unsignalled_bounces++;
    return record->bounce;
}

/* Any other send. */
int weft_rc_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                  size_t length, uint32_t flags);
int weft_rc_send(weft_tl_link_t *link, uint32_t id, const void *data, size_t length,
                 uint32_t flags);

void weft_rc_received_slowly(weft_rc_iface_t *iface, uint32_t qp_num, uint32_t imm,
                             const void *data, uint32_t length);
void weft_rc_owe_grant(weft_rc_link_t *link);

/* No segment has this key. One may have 0, where links share queue pairs. */
#define WEFT_RC_NO_KEY UINT64_MAX

static inline uint64_t weft_rc_rx_key(uint32_t qp_num, uint32_t imm)
{
    return (uint64_t)qp_num << 32 | imm >> WEFT_RC_GRANT_SHIFT;
}

static inline void weft_rc_deliver(weft_rc_link_t *link, uint32_t imm, const void *data,
                                   uint32_t length)
{
    weft_tl_deliver(&link->tl, (uint8_t)imm, data, length);
    if (__builtin_expect(link->tl.received == link->grant_at, 0))
        weft_rc_owe_grant(link);
}

/* Takes a receive. One comparison rules out a grant, a stale or false connection id, and a closed
 * link. */
static inline void weft_rc_received(weft_rc_iface_t *iface, uint32_t qp_num, uint32_t imm,
                                    const void *data, uint32_t length)
{
    weft_rc_link_t *link = iface->by_conn_id[imm >> WEFT_RC_CONN_ID_SHIFT & iface->conn_id_mask];

    if (__builtin_expect(link && link->rx_key == weft_rc_rx_key(qp_num, imm), 1))
        weft_rc_deliver(link, imm, data, length);
    else
        weft_rc_received_slowly(iface, qp_num, imm, data, length);
}

/* NULL if the queue pair is gone. */
static inline weft_rc_link_t *weft_rc_find(const weft_rc_iface_t *iface, uint32_t qp_num)
{
    weft_hash_node_t *node = weft_hash_find(&iface->by_qp, qp_num, NULL);

    return node ? weft_container_of(node, weft_rc_link_t, by_qp) : NULL;
}

/* The link's entries before `end` have completed. */
void weft_rc_completed(weft_rc_link_t *link, uint32_t end);

/* An entry has completed with an error. `end` is as above for a send, and 0 for a receive. */
void weft_rc_completed_badly(weft_rc_link_t *link, bool send, uint32_t end,
                             enum ibv_wc_status status);

/* Tells links in iface->waking that there is room. It ends each progress that has any. */
int weft_rc_wake(weft_rc_iface_t *iface);

/* Marks a link as broken, for its task to report. From any thread. The first cause stands. */
void weft_rc_break(weft_rc_link_t *link, int status, const char *why);

/* The same for every link, now and later. */
void weft_rc_break_iface(weft_rc_iface_t *iface, int status, const char *why);

/* Each component on this layer lists them, and weft_ib_settings. */
extern const weft_tl_setting_t weft_rc_settings[];

#endif
