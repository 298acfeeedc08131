/*
 * xrc: the links to all workers of one XRC domain share a send queue pair, their *trunk*.
 *
 * A trunk leads to one receive queue pair in that domain, its *inlet*, and each entry names the
 * shared receive queue that it is for. A link posts only after it has *joined*: its peer has made
 * or opened the inlet, and holds it for as long as the link lasts. So the inlet outlives its maker.
 *
 * JOIN gives the send queue pair's number, PSN and serial, and as its tag the inlet's number, or 0
 * to ask for a new one. JOINED repeats the serial, and has the inlet's number or a refusal as its
 * tag. Its PSN is the one at which the link's previous inlet stopped.
 */
#ifndef WEFT_XRC_XRC_H
#define WEFT_XRC_XRC_H

#include "rc/private.h"
#include "rc/verbs.h"

/* These are on the wire, and are no queue pair's number. */
enum { WEFT_XRC_GONE = WEFT_RC_MAX_NUMBER + 1, WEFT_XRC_REFUSED };

enum { WEFT_XRC_NO_PSN = WEFT_RC_MAX_NUMBER + 1 };

typedef struct weft_xrc_iface weft_xrc_iface_t;

/* It belongs to the dispatcher's lock. */
typedef struct weft_xrc_inlet {
    weft_list_t node;
    struct ibv_qp *qp;      /* NULL if it could not be had */
    bool kept;              /* another worker made it, and `qp` is the keeper's */
    struct ibv_qp *next_qp; /* while the keeper is being replaced */
    uint32_t number, serial;
    size_t links;
} weft_xrc_inlet_t;

typedef struct weft_xrc_trunk {
    weft_xrc_iface_t *iface;
    weft_rc_address_t address; /* of the first peer; only what all in its domain share is used */
    weft_hash_node_t by_domain;
    weft_list_t links;
    uint32_t room;               /* entries; those that wait to be posted again count as taken */
    weft_list_t starved, served; /* links that want room, and had none or some of the last */

    struct ibv_qp *qp; /* NULL if no link has a use for one */
    weft_rc_end_t end; /* as in JOIN */
    uint32_t posted;
    uint32_t done_psn; /* that of the first entry which has not completed */
    bool evicting; /* it was stopped on purpose, and its completions will tell how far it came */
    uint64_t ask_at, ask_interval; /* the next repeat of JOIN, or 0 */
    weft_waiter_t on_error;

    /* Guarded by the dispatcher's lock. */
    weft_timer_t timer;
    weft_list_t news_node;
} weft_xrc_trunk_t;

typedef struct weft_xrc_link {
    weft_rc_link_t rc;
    weft_list_t trunk_node, room_node;
    weft_list_t entries; /* unfinished, oldest first */
    uint32_t posted;     /* how many of them the card has */
    bool asked, joined;  /* as to the trunk's present queue pair */
    bool served;
    bool halted;  /* it posts nothing more */
    bool evicted; /* its entries may be posted again only if the inlet stopped at `evicted_psn` */
    uint32_t evicted_psn;
    uint8_t misses;    /* inlets in a row that its peer found gone */
    uint64_t evict_at; /* 0 unless it is draining */

    /* Shared with the event thread, under the dispatcher's lock. */
    weft_xrc_trunk_t *trunk;
    weft_rc_end_t answer;    /* the latest JOINED; its tag is 0 once it has been taken */
    weft_xrc_inlet_t *inlet; /* of the peer's trunk */
    uint32_t previous_psn;   /* for JOINED */
} weft_xrc_link_t;

/* All that it takes to post an entry again. */
typedef struct weft_xrc_entry {
    weft_list_t node;
    weft_xrc_link_t *link;
    uint64_t id; /* of its work request, or 0 if the card does not have it */
    uint32_t end;
    weft_rc_work_t work;
    weft_atomic_t atomic;
    struct iovec piece;
    uint8_t data[WEFT_RC_MAX_INLINE];
} weft_xrc_entry_t;

/* A device context that only holds other workers' inlets. */
typedef struct weft_xrc_keeper {
    struct ibv_context *verbs;
    struct ibv_xrcd *xrcd;
    size_t used, unused; /* its handles */
} weft_xrc_keeper_t;

struct weft_xrc_iface {
    weft_verbs_iface_t verbs;
    weft_xrc_entry_t *entries; /* WEFT_RC_CQ_ROOM of them, which bounds the unfinished ones */
    uint32_t entries_touched;
    weft_list_t free_entries;
    uint64_t posts;
    weft_hash_t trunks;
    uint32_t serial;
    int file;
    struct ibv_xrcd *xrcd;
    weft_task_t task;

    /* Guarded by the dispatcher's lock. */
    bool has_news;    /* progress also reads it atomically, as a hint */
    weft_list_t news; /* trunks to look at */
    weft_list_t inlets, spent_inlets;
    weft_xrc_keeper_t keeper;
};

static inline weft_xrc_iface_t *weft_xrc_iface(weft_rc_iface_t *rc)
{
    return weft_container_of(rc, weft_xrc_iface_t, verbs.rc);
}

static inline weft_xrc_link_t *weft_xrc_link(weft_rc_link_t *rc)
{
    return weft_container_of(rc, weft_xrc_link_t, rc);
}

static inline weft_xrc_link_t *weft_xrc_link_at(weft_list_t *trunk_node)
{
    return weft_container_of(trunk_node, weft_xrc_link_t, trunk_node);
}

static inline weft_env_t *weft_xrc_env(const weft_xrc_iface_t *iface)
{
    return weft_rc_env(&iface->verbs.rc);
}

/* ---- domain.c ---- */

/* Opens the domain and makes the shared receive queue in it. Close it even if this fails. */
int weft_xrc_domain_open(weft_xrc_iface_t *iface);
void weft_xrc_domain_close(weft_xrc_iface_t *iface);

/* Opens the same domain in any context of the card. */
struct ibv_xrcd *weft_xrc_domain_in(const weft_xrc_iface_t *iface, struct ibv_context *verbs);

/* ---- inlet.c ---- */

/* These two run under the dispatcher's lock. */
void weft_xrc_join(weft_rc_link_t *rc, const weft_rc_end_t *end);
void weft_xrc_inlet_release(weft_xrc_link_t *link);

/* Gives back the inlets that no link holds. On the worker, unlocked. */
void weft_xrc_inlets_sweep(weft_xrc_iface_t *iface);

/* ---- trunk.c; the first four are as in weft_rc_carrier_t ---- */

int weft_xrc_create(weft_rc_link_t *rc);
int weft_xrc_connect(weft_rc_link_t *rc);
void weft_xrc_drain(weft_rc_link_t *rc);
void weft_xrc_destroy(weft_rc_link_t *rc);

/* Adds a trunk to iface->news. From any thread. */
void weft_xrc_review_later(weft_xrc_trunk_t *trunk);

/* Looks at the trunks in iface->news. */
void weft_xrc_take_news(weft_xrc_iface_t *iface);

/* The oldest entry that the card had of a trunk has failed. It is this link's. */
void weft_xrc_recover(weft_xrc_link_t *link, uint32_t end, enum ibv_wc_status status);

void weft_xrc_fail(weft_xrc_link_t *link, int status, const char *why);
void weft_xrc_replace_qp(weft_xrc_trunk_t *trunk);
void weft_xrc_evict(weft_xrc_trunk_t *trunk);

/* ---- join.c ---- */

/* Sends the JOINs that are due, and sets trunk->ask_at. */
void weft_xrc_ask(weft_xrc_trunk_t *trunk, uint64_t now);

/* The first keeps an answer on the event thread, for the second to take on the worker. */
void weft_xrc_joined(weft_rc_link_t *rc, const weft_rc_end_t *end);
void weft_xrc_take_answers(weft_xrc_trunk_t *trunk);

/* ---- send.c ---- */

bool weft_xrc_has_room(weft_rc_link_t *rc);
uint32_t weft_xrc_post(weft_rc_link_t *rc, const weft_rc_work_t *work);
void weft_xrc_complete(weft_xrc_iface_t *iface, const struct ibv_wc *wc);

/* The trunk's queue pair is gone, and with it the card's hold on the link's entries. */
void weft_xrc_recall(weft_xrc_link_t *link);

/* Posts the entries that were recalled. */
void weft_xrc_replay(weft_xrc_link_t *link);

/* Ends the link's posting, and drops the entries that the card does not have. */
void weft_xrc_halt(weft_xrc_link_t *link);

#endif
