/*
 * An endpoint: one peer, and the link to it.
 *
 * Any call may end an endpoint, but only its task frees it and runs the callbacks that follow
 * from the ending. So code that has called a callback may still look at the endpoint.
 */
#ifndef WEFT_CORE_EP_H
#define WEFT_CORE_EP_H

#include "core/worker.h"

typedef enum weft_ep_state {
    WEFT_EP_IDLE,       /* no link yet */
    WEFT_EP_CONNECTING, /* it has called, and waits for ACCEPT */
    WEFT_EP_GUEST,      /* a peer has called; the application does not know of it */
    WEFT_EP_OPEN,
    WEFT_EP_ENDED, /* its links are closed, or closing */
} weft_ep_state_t;

/* The control segments that an endpoint owes, in the order that they go. */
enum {
    WEFT_OWES_HELLO = 1 << 0,
    WEFT_OWES_YIELD = 1 << 1,
    WEFT_OWES_CROSSED = 1 << 2,
    WEFT_OWES_ACCEPT = 1 << 3,
    WEFT_OWES_BYE = 1 << 4,
};

/* A pairing of one of the worker's slots with one of the entries of the peer's address. */
typedef struct weft_route {
    uint8_t slot, entry;
} weft_route_t;

/* How much of what was sent is known to have arrived, in segments of the link. */
typedef struct weft_ledger {
    uint64_t data_end;    /* up to the last data segment before `control_end` */
    uint64_t control_end; /* up to the last control segment */
    uint64_t asked;       /* the data that a SYNC has followed */
    uint64_t confirmed;
    uint64_t rma_posted, rma_flushed; /* operations that the transport does in its own time */
    uint64_t rma_end;                 /* the segments before the last of those */
    bool unapplied;                   /* a PUT or ATOMIC has gone since the last SYNC */
    bool lost;                        /* an operation had not left when the endpoint ended */
    uint8_t refusal; /* of a PUT or ATOMIC, until a flush or the close reports it */
} weft_ledger_t;

/* A message that arrives in fragments. */
typedef struct weft_assembly {
    weft_buffer_t buffer; /* none for a message that is being dropped */
    uint64_t length, filled;
    uint32_t id;
    bool open, pulling;
} weft_assembly_t;

struct weft_ep {
    /* A message shorter than its limit goes straight to `send`. They are 0 while none may. */
    size_t inject_limit, send_limit;
    int (*send)(weft_tl_link_t *link, uint32_t id, const void *data, size_t length, uint32_t flags);
    weft_tl_link_t *link;
    uint64_t serial; /* never the same twice in a process, as its address may be */
    weft_ep_tags_t tags;

    weft_worker_t *worker;
    void *user_data;
    weft_ep_state_t state;
    uint32_t owes;
    bool implicit;        /* Weft made it, and frees it */
    bool uninvited;       /* it counts towards WEFT_ACCEPT_LIMIT */
    bool closing;         /* the application has let go of it */
    bool reported;        /* its failure has been */
    bool yielded;         /* a guest that has had YIELD */
    bool offers_declined; /* the peer cannot read from this process */

    weft_list_t queue;   /* requests that wait for the link, in order */
    weft_list_t held;    /* tagged sends that wait for the receiver's credit; the rest pass them */
    weft_list_t replies; /* to the peer; they pass the queue */
    weft_list_t waiting; /* requests that wait for a reply, in order */
    uint32_t reply_count, waiting_count;
    uint8_t refusal; /* of a peer's PUT or ATOMIC, until a reply to SYNC or the BYE has told it */
    size_t requests; /* all that have not completed */
    weft_ledger_t ledger;
    weft_assembly_t assembly;

    weft_tl_link_t *echo; /* the other end of `link`, when the peer is this very worker */
    uint32_t links;       /* those that have not yet reported `closed` */
    weft_ep_t *crossing;  /* pairs a connecting endpoint with the guest that it holds */
    uint32_t attempt;
    weft_route_t route;
    weft_slot_t *loop_slot; /* the only route of a loop; else NULL */
    const weft_tl_device_t *device;
    char *detours; /* why earlier routes failed, or NULL */

    int status; /* what ended it */
    char *why;
    uint64_t sent, received; /* once the link is gone */
    uint64_t zcopy_bytes, offers_sent, offers_received, queued, unexpected;
    weft_op_t *close_op;
    int close_status;

    uint64_t peer_id;
    char *peer; /* "host:pid" */
    uint8_t *address;
    size_t address_length;
    char *choice; /* the `why` of weft_ep_query() */

    weft_list_t node;
    weft_list_t used_node; /* while it is on no list, every send takes the slow path */
    weft_hash_node_t by_peer;
    weft_task_t task;
    weft_op_t closer; /* the flush of an orderly close */
};

extern const weft_tl_upcalls_t weft_upcalls;

/* ---- ep.c ---- */

weft_ep_t *weft_ep_new(weft_worker_t *worker, weft_ep_state_t state);
int weft_ep_set_peer(weft_ep_t *ep, const void *bytes, const weft_address_t *address);

/* Makes `link` the endpoint's, which it may not have been before. */
void weft_ep_take_link(weft_ep_t *ep, weft_tl_link_t *link);

/* Closes its links. */
void weft_ep_drop_links(weft_ep_t *ep, bool linger);

/* Ends it for a reason, unless it has ended. Its task fails its requests and reports it. */
void weft_ep_end(weft_ep_t *ep, int status, const char *why, bool linger);

/* Ends it because the peer sent `what`. */
void weft_ep_violation(weft_ep_t *ep, const char *what);

/* Ends it because the peer has passed one of this side's limits, and tells the peer. */
void weft_ep_refuse(weft_ep_t *ep, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets weft_last_error() to the cause of its end, and returns the status. */
int weft_ep_error(const weft_ep_t *ep);

/* ---- assemble.c ---- */

/* Gives up the message that is arriving, if there is one. */
void weft_assembly_end(weft_ep_t *ep);

/* ---- stats.c ---- */

void weft_ep_name_protocol(const weft_ep_t *ep, char text[WEFT_TL_WHY]);

/* Prints the counters of an endpoint that has ended, if WEFT_STATS asks for that. */
void weft_ep_print_stats(weft_ep_t *ep);

/* ---- route.c ---- */

/* Moves ep->route on to the first that reaches the peer. An error says why none does. */
int weft_route_find(weft_ep_t *ep);

/* Starts a link on ep->route. */
int weft_route_connect(weft_ep_t *ep, weft_tl_link_t **link);

/* Notes that ep->route has failed, and finds the next. */
int weft_route_next(weft_ep_t *ep, const char *why);

/* Says why ep->device was chosen; NULL if out of memory. */
char *weft_route_explain(weft_ep_t *ep);

/* ---- connect.c ---- */

void weft_connect(weft_ep_t *ep);
void weft_connect_failed(weft_ep_t *ep, int status, const char *why);

/* Sends the control segments of the handshake that it owes: 0 or -EAGAIN. */
int weft_connect_pump(weft_ep_t *ep);

/* Lets an endpoint that is not open, or is implicit, be found in its present state. */
void weft_connect_enlist(weft_ep_t *ep);

/* The oldest of those for a peer, or the next one after `after`. */
weft_ep_t *weft_connect_find(weft_worker_t *worker, uint64_t peer_id, weft_ep_state_t state,
                             const weft_ep_t *after);

/* Takes an endpoint that is ending or closing out of all pairing. */
void weft_connect_withdraw(weft_ep_t *ep);

/* ---- close.c ---- */

/* WEFT_CLOSE_FORCE; it also hurries an orderly close. */
void weft_ep_abort(weft_ep_t *ep);

/* Sends BYE and ends the endpoint, unless the link has no room. */
void weft_ep_say_bye(weft_ep_t *ep);

/* ---- flush.c ---- */

/* Sends a segment whose loss would lose nothing of the application's. */
int weft_ep_send_control(weft_ep_t *ep, uint32_t id, const void *data, size_t length);

/* Sends a SYNC, for whose reply the caller then waits: 0 or -EAGAIN. */
int weft_ep_sync(weft_ep_t *ep);

/* The segments up to the last that carried the application's data. */
uint64_t weft_ep_data_end(const weft_ep_t *ep);

/* Says whether all that the application gave to an ended endpoint is known to have arrived. */
bool weft_ep_settled(const weft_ep_t *ep);

#endif
