/* An endpoint's peer, and the table by which a new connection finds the endpoint that it is for. */
#ifndef WEFT_CORE_PEERS_H
#define WEFT_CORE_PEERS_H

#include "core/wireup/address.h"
#include "core/wireup/route.h"

/* A connection whose ticket is 0 may serve any endpoint for its peer. A listener's are above this.
 */
enum { WEFT_SEPARATE_TICKET = 1 };

typedef struct weft_wireup {
    weft_ep_t *ep;
    uint64_t peer_id, ticket;
    uint64_t lanes; /* the last word of its HELLO's head: see handshake.h */
    weft_route_t route;
    char *first_label; /* its `peer` before the address was known, which a caller may still hold */
    uint32_t attempt;  /* numbers the connection; 0 once it is one that the peer made */
    uint8_t owes;      /* a bit for each segment of the handshake that has yet to go */
    bool yielded;      /* an incoming link that has had YIELD */
    bool leader;       /* of its bond */
    /* It pairs a connecting endpoint with the incoming one that it holds. */
    struct weft_wireup *crossing;
    weft_hash_node_t by_peer;
    weft_hash_node_t by_lanes; /* both sides know that ticket, and their side endpoints show it */
} weft_wireup_t;

extern weft_protocol_t weft_peers_protocol;

static inline weft_wireup_t *weft_wireup(weft_ep_t *ep)
{
    return (weft_wireup_t *)weft_ep_state(ep, &weft_peers_protocol);
}

/* Gives an endpoint its peer's address, once. */
int weft_peer_set(weft_ep_t *ep, const void *bytes, const weft_address_t *address);

/* The same from an incoming endpoint that is about to hand over its link, unless `own` has it. */
void weft_peer_take(weft_wireup_t *own, weft_wireup_t *incoming);

/* Lets a connection or a claim find the endpoint in its present state, unless it has a ticket. */
void weft_peer_enlist(weft_wireup_t *own);
void weft_peer_unlist(weft_wireup_t *own);

/* The oldest such endpoint for a peer, or the next one after `after`. */
weft_wireup_t *weft_peer_find(weft_worker_t *worker, uint64_t peer_id, weft_ep_state_t state,
                              const weft_wireup_t *after);

/* Gives an endpoint a new ticket, by which one connection finds it. */
int weft_peer_issue_ticket(weft_wireup_t *own);
weft_wireup_t *weft_peer_find_ticket(weft_worker_t *worker, uint64_t ticket);

/* Makes an open endpoint that Weft made for this peer the application's; NULL if there is none. */
weft_ep_t *weft_peer_claim(weft_worker_t *worker, uint64_t peer_id);

#endif
