/*
 * xrc: the links to all workers of one XRC domain share one *send QP*.
 *
 * It leads to one *receive QP* in that domain, and each entry names the shared receive queue that
 * it is for. A link posts only after it has *joined*: its peer has made or opened the receive QP,
 * and holds it for as long as the link lasts. So the receive QP outlives its maker.
 *
 * JOIN gives the send QP's number, PSN and serial, and the receive QP's number, or 0 to ask for a
 * new one. JOINED repeats the serial, and has the receive QP's number or a refusal. If JOIN has
 * asked about an earlier receive QP, JOINED also has the PSN at which that one stopped.
 */
#ifndef WEFT_XRC_XRC_H
#define WEFT_XRC_XRC_H

#include "rc/private.h"
#include "rc/verbs.h"

/* These are on the wire, and are no queue pair's number. */
enum { WEFT_XRC_GONE = WEFT_RC_MAX_NUMBER + 1, WEFT_XRC_REFUSED };

/* A send QP's queue is as deep as those of so many links. */
enum { WEFT_XRC_LINKS_AT_FULL_DEPTH = 2 };

enum { WEFT_XRC_NO_PSN = WEFT_RC_MAX_NUMBER + 1 };

typedef struct weft_xrc_iface weft_xrc_iface_t;

/* It belongs to the dispatcher's lock. */
typedef struct weft_xrc_recv_qp {
    weft_hash_node_t by_sender;
    uint64_t sender; /* the name of the send QP's interface */
    uint32_t serial;
    size_t links;
    struct ibv_qp *qp;
    struct ibv_qp opened; /* where `qp` points if another worker made it */
} weft_xrc_recv_qp_t;

typedef struct weft_xrc_send_qp {
    weft_xrc_iface_t *iface;
    weft_rc_address_t address; /* of the first peer; only what all in its domain share is used */
    weft_hash_node_t by_domain;
    weft_list_t links;
    weft_list_t unasked, asked;  /* links that have yet to join */
    size_t joined;               /* links that have, and have not halted */
    weft_list_t starved, served; /* links that want room, and had none or some of the last */
    weft_list_t leaving;         /* closed links whose entries the card has, oldest first */

    struct ibv_qp *qp;  /* NULL if no link has a use for one */
    weft_rc_end_t end;  /* as in JOIN */
    weft_list_t posted; /* the entries that the card has, oldest first */
    uint32_t room;      /* for more */
    uint64_t packets;   /* of all entries that this queue pair was given */
    bool aborting;   /* it was stopped on purpose, and its completions will tell how far it came */
    uint64_t ask_at; /* the next repeat of JOIN, or 0 */
    uint32_t ask_interval;
    uint64_t watch_at;  /* the next look at whether it moves, or 0 */
    uint64_t watched;   /* the id of its oldest entry at the last look */
    uint64_t pinged_at; /* when that entry's peer was asked for a sign of life, or 0 */
    weft_waiter_t on_error;

    /* Guarded by the dispatcher's lock. */
    weft_timer_t timer;
    weft_list_t news_node;
    weft_list_t answered; /* links */
} weft_xrc_send_qp_t;

/* The queue pair that was stopped while it had entries of a link. */
typedef struct weft_xrc_doubt {
    uint32_t serial;  /* 0 if there is none */
    uint32_t psn;     /* of its oldest unfinished entry */
    uint64_t packets; /* from there on */
} weft_xrc_doubt_t;

typedef struct weft_xrc_link {
    weft_rc_link_t rc;
    weft_list_t send_qp_node, join_node, room_node, leave_node;
    weft_list_t entries; /* unfinished, oldest first */
    uint32_t posted;     /* how many of them the card has */
    bool joined;         /* the present `qp` of its send QP */
    bool replaying;      /* it has entries to post again before any new one */
    bool served;
    bool halted;    /* it posts nothing more */
    uint8_t misses; /* receive QPs in a row that its peer found gone */
    weft_xrc_doubt_t doubt;
    uint64_t abort_at; /* 0 unless it is draining */

    /* Shared with the event thread, under the dispatcher's lock. */
    weft_xrc_send_qp_t *send_qp;
    weft_rc_end_t answer; /* the latest JOINED */
    weft_list_t answer_node;
    weft_xrc_recv_qp_t *recv_qp;          /* of the peer's send QP */
    uint32_t stopped_serial, stopped_psn; /* of an earlier one, for JOINED */
} weft_xrc_link_t;

/* All that it takes to post an entry again. */
typedef struct weft_xrc_entry {
    weft_list_t node, posted_node;
    weft_xrc_link_t *link;
    uint64_t id;    /* of its work request, or 0 if the card does not have it */
    uint64_t start; /* its send QP's `packets` before it */
    uint64_t reach; /* it is done if the receive QP took this many of the packets in doubt; or 0 */
    uint32_t end;
    weft_rc_work_t work;
    weft_atomic_t atomic;
    struct iovec piece;
    uint8_t data[WEFT_RC_MAX_INLINE];
} weft_xrc_entry_t;

/* What the worker has done about its receive queue since the event thread last looked. */
typedef enum weft_xrc_pace { WEFT_XRC_ABSENT, WEFT_XRC_BEHIND, WEFT_XRC_CAUGHT_UP } weft_xrc_pace_t;

/* The segments that the event thread has taken for a worker that is busy. */
typedef struct weft_xrc_overflow {
    /* It also guards the receive queues. The event thread only tries it, as it holds the
     * dispatcher's lock, which the worker may take inside this one. */
    pthread_mutex_t lock;
    weft_list_t segments;
    size_t count;
    weft_xrc_pace_t pace;

    /* Guarded by the dispatcher's lock. */
    weft_ib_srq_watch_t watch;
    weft_timer_t timer;
} weft_xrc_overflow_t;

struct weft_xrc_iface {
    weft_verbs_iface_t verbs;
    weft_xrc_entry_t *entries; /* WEFT_RC_CQ_ROOM of them, which bounds the unfinished ones */
    uint32_t entries_touched;
    weft_list_t free_entries;
    uint64_t posts;
    weft_hash_t send_qps;
    uint32_t serial;
    int file;
    struct ibv_xrcd *xrcd;
    uint32_t driver; /* the kernel's number for the card's driver, once `domain_handle` is open */
    uint32_t domain_handle;
    weft_task_t task;
    weft_xrc_overflow_t overflow;

    /* Guarded by the dispatcher's lock. */
    bool has_news;    /* progress also reads it atomically, as a hint */
    weft_list_t news; /* send QPs to look at */
    weft_hash_t recv_qps;
    size_t link_count;
};

static inline weft_xrc_iface_t *weft_xrc_iface(weft_rc_iface_t *rc)
{
    return weft_container_of(rc, weft_xrc_iface_t, verbs.rc);
}

static inline weft_xrc_link_t *weft_xrc_link(weft_rc_link_t *rc)
{
    return weft_container_of(rc, weft_xrc_link_t, rc);
}

static inline weft_xrc_link_t *weft_xrc_link_at(weft_list_t *send_qp_node)
{
    return weft_container_of(send_qp_node, weft_xrc_link_t, send_qp_node);
}

static inline weft_xrc_entry_t *weft_xrc_entry_at(weft_list_t *posted_node)
{
    return weft_container_of(posted_node, weft_xrc_entry_t, posted_node);
}

static inline weft_env_t *weft_xrc_env(const weft_xrc_iface_t *iface)
{
    return weft_rc_env(&iface->verbs.rc);
}

static inline void weft_xrc_entry_free(weft_xrc_entry_t *entry)
{
    weft_list_remove(&entry->node);
    /* In front, for the cache. */
    weft_list_append(entry->link->send_qp->iface->free_entries.next, &entry->node);
}

static inline void weft_xrc_entry_take_back(weft_xrc_entry_t *entry)
{
    entry->id = 0;
    weft_list_remove(&entry->posted_node);
    entry->link->send_qp->room++;
    entry->link->posted--;
}

/* Each file calls only those before it. */

/* ---- handle.c; each that can fail returns 0 or an errno ---- */

/* The second does nothing unless the first has succeeded. */
int weft_xrc_handles_open(weft_xrc_iface_t *iface);
void weft_xrc_handles_close(weft_xrc_iface_t *iface);

/* Under the dispatcher's lock. No call of libibverbs may be given such a `qp`. */
int weft_xrc_handle_open(weft_xrc_iface_t *iface, uint32_t number, struct ibv_qp *qp);
void weft_xrc_handle_close(weft_xrc_iface_t *iface, struct ibv_qp *qp);

/* Sets the state, the peer's number and the expected PSN, of that kind of `qp` or any other. */
int weft_xrc_handle_query(weft_xrc_iface_t *iface, const struct ibv_qp *qp,
                          struct ibv_qp_attr *attr);

/* ---- domain.c ---- */

/* Opens the domain and makes the shared receive queue in it. Close it even if this fails. */
int weft_xrc_domain_open(weft_xrc_iface_t *iface);
void weft_xrc_domain_close(weft_xrc_iface_t *iface);

/* ---- recv_qp.c; under the dispatcher's lock ---- */

void weft_xrc_join(weft_rc_link_t *rc, const weft_rc_end_t *end);
void weft_xrc_recv_qp_release(weft_xrc_link_t *link);

/* ---- receive.c; the last two are as in weft_rc_layer_t ---- */

void weft_xrc_overflow_init(weft_xrc_iface_t *iface);
void weft_xrc_overflow_end(weft_xrc_iface_t *iface);

/* Delivers a batch, and returns its size. */
int weft_xrc_receive(weft_xrc_iface_t *iface);
int weft_xrc_start(weft_rc_iface_t *rc);
int weft_xrc_arm(weft_rc_iface_t *rc);

/* ---- schedule.c ---- */

/* Adds a send QP to iface->news. From any thread. */
void weft_xrc_review_later(weft_xrc_send_qp_t *send_qp);

uint64_t weft_xrc_abort_time(const weft_xrc_send_qp_t *send_qp);

/* Sets the send QP's timer for the first of the times that it waits for. */
void weft_xrc_schedule(weft_xrc_send_qp_t *send_qp);

/* ---- stall.c ---- */

/* Follows each post on a send QP that several links share. */
void weft_xrc_watch(weft_xrc_send_qp_t *send_qp);

/* Says whether a stopped process keeps the send QP from serving others, and sets `watch_at`. */
bool weft_xrc_is_stalled(weft_xrc_send_qp_t *send_qp, uint64_t now);

/* ---- halt.c ---- */

/* The link is to join the present `qp` of its send QP, if it is connected and has not halted. */
void weft_xrc_rejoin(weft_xrc_link_t *link);

/* Ends the link's posting, and drops the entries that the card does not have. */
void weft_xrc_halt(weft_xrc_link_t *link);
void weft_xrc_fail(weft_xrc_link_t *link, int status, const char *why);

/* The send QP's `qp` is gone, and with it the card's hold on the entries. */
void weft_xrc_recall(weft_xrc_send_qp_t *send_qp);

/* ---- send.c ---- */

bool weft_xrc_has_room(weft_rc_link_t *rc);
uint32_t weft_xrc_post(weft_rc_link_t *rc, const weft_rc_work_t *work);

/* Posts the entries that were recalled, now and as room comes. */
void weft_xrc_replay(weft_xrc_link_t *link);

/* ---- send_qp.c ---- */

int weft_xrc_make_qp(weft_xrc_send_qp_t *send_qp);
void weft_xrc_free_qp(weft_xrc_send_qp_t *send_qp);
void weft_xrc_replace_qp(weft_xrc_send_qp_t *send_qp);

/* Tells the core which queue pair the link has now. */
void weft_xrc_show_qp(weft_xrc_link_t *link);

/* ---- recover.c ---- */

/* The oldest entry that the card had of a send QP has failed. It is this link's. */
void weft_xrc_recover(weft_xrc_link_t *link, uint32_t end, enum ibv_wc_status status);

/* Take back the entries of a queue pair that does not move. Only the first waits for the card. */
void weft_xrc_abort(weft_xrc_send_qp_t *send_qp);
void weft_xrc_abort_now(weft_xrc_send_qp_t *send_qp);

/* Ends a link's doubt by the PSN at which that receive QP stopped. False if it cannot go on. */
bool weft_xrc_settle(weft_xrc_link_t *link, uint32_t psn);

/* ---- complete.c ---- */

void weft_xrc_complete(weft_xrc_iface_t *iface, const struct ibv_wc *wc);

/* ---- join.c ---- */

/* Sends the JOINs that are due, and sets send_qp->ask_at. */
void weft_xrc_ask(weft_xrc_send_qp_t *send_qp, uint64_t now);

/* The first keeps an answer on the event thread, for the second to take on the worker. */
void weft_xrc_joined(weft_rc_link_t *rc, const weft_rc_end_t *end);
void weft_xrc_take_answers(weft_xrc_send_qp_t *send_qp);

/* ---- link.c; the first four are as in weft_rc_qp_ops_t ---- */

int weft_xrc_create(weft_rc_link_t *rc);
int weft_xrc_connect(weft_rc_link_t *rc);
void weft_xrc_drain(weft_rc_link_t *rc);
void weft_xrc_destroy(weft_rc_link_t *rc);

/* Looks at the send QPs in iface->news. */
void weft_xrc_take_news(weft_xrc_iface_t *iface);

#endif
