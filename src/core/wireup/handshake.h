/* Wire-up: an endpoint's peer, and the handshake that connects the two. */
#ifndef WEFT_CORE_HANDSHAKE_H
#define WEFT_CORE_HANDSHAKE_H

#include "core/wireup/address.h"
#include "core/wireup/route.h"

/* In the order in which they go. */
enum {
    WEFT_ID_HELLO = 136, /* the other side's worker id (8), attempt (4), this side's address */
    WEFT_ID_YIELD,       /* this side holds a link from the other, and would use that */
    WEFT_ID_CROSSED,     /* so it shall: this link is closed */
    WEFT_ID_ACCEPT,      /* the link is open */
};

typedef struct weft_wireup {
    weft_ep_t *ep;
    uint64_t peer_id;
    weft_route_t route;
    uint32_t attempt; /* numbers the connection; 0 once it is one that the peer made */
    uint32_t owes;    /* a bit for each of those segments that has yet to go */
    bool yielded;     /* an incoming link that has had YIELD */
    struct weft_wireup
        *crossing; /* pairs a connecting endpoint with the incoming one that it holds */
    weft_hash_node_t by_peer;
} weft_wireup_t;

extern weft_protocol_t weft_wireup_protocol;
extern const weft_connector_t weft_connector;

static inline weft_wireup_t *weft_wireup(weft_ep_t *ep)
{
    return (weft_wireup_t *)weft_ep_state(ep, &weft_wireup_protocol);
}

/* Names a new endpoint's peer, and lets a connection from that peer find it. */
int weft_wireup_set_peer(weft_ep_t *ep, const void *bytes, const weft_address_t *address);

/* Makes an open endpoint that Weft made for this peer the application's; NULL if there is none. */
weft_ep_t *weft_wireup_claim(weft_worker_t *worker, uint64_t peer_id);

#endif
