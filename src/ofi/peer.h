/* An endpoint's peers: how one is found for an operation, and what follows its end. */
#ifndef WEFT_OFI_PEER_H
#define WEFT_OFI_PEER_H

#include "ofi/ofi.h"

/* One connection. Another to the same address is another peer with the same id. */
struct ofi_peer {
    weft_ep_t *ep;
    uint64_t refused_since; /* when it began to take no injects, or 0 */
    size_t users;           /* open requests, other than receives */
    size_t quiet;           /* those of them that the application does not wait for */
    weft_hash_node_t by_id;
    weft_list_t node, retired_node;
    bool ended;
    bool quiescent; /* Weft has reported that, and so has failed the receives from it */
    bool left;      /* it ended in good order, as far as can be known */
    bool told;      /* the application needs to hear no more of its end */
    bool removed;   /* from the address vector */
    bool inbound;   /* with socket addresses, each side sends only on a connection that it made */
    bool renewed;   /* it follows one that ended */
    bool suspect;   /* it follows one that failed */
    bool lost_copy; /* and that has been printed */

    ofi_keys_t keys;
    size_t asked;        /* questions for keys that are under way */
    ofi_queue_t unkeyed; /* the first waits for its key, and the others keep their order */
};

/* An outgoing request keeps its peer until it ends. */
static inline void ofi_request_aim(ofi_request_t *request, ofi_peer_t *peer)
{
    request->peer = peer;
    peer->users++;
}

/* Finds or makes the connection on which to send to an address. */
int ofi_peer_meet(ofi_ep_t *ep, fi_addr_t address, ofi_peer_t **peer);

static inline ofi_peer_t *ofi_peer_at_hand(const ofi_ep_t *ep, fi_addr_t address)
{
    return __builtin_expect(address < ep->address_count, 1) ? ep->by_address[address] : NULL;
}

static inline int ofi_peer(ofi_ep_t *ep, fi_addr_t address, ofi_peer_t **peer)
{
    *peer = ofi_peer_at_hand(ep, address);
    return __builtin_expect(*peer != NULL, 1) ? 0 : ofi_peer_meet(ep, address, peer);
}

/* Sets filter->from for a receive from an id. WEFT_PENDING if that source has closed. */
int ofi_peer_source(ofi_ep_t *ep, uint64_t id, weft_tag_filter_t *filter);

/* Makes a peer of an endpoint that the provider owns. If out of memory it closes that instead. */
ofi_peer_t *ofi_peer_add(ofi_ep_t *ep, weft_ep_t *connection, uint64_t id, bool inbound);

/* The peer of a Weft endpoint, which is made if there is none. NULL if that fails. */
ofi_peer_t *ofi_peer_of(ofi_ep_t *ep, weft_ep_t *connection);

/* The address of a message's sender, for an endpoint that has FI_SOURCE. */
fi_addr_t ofi_peer_address(ofi_ep_t *ep, weft_ep_t *from);

/* Notes the end of its connection, if that has come, and says whether it has. */
bool ofi_peer_check(ofi_ep_t *ep, ofi_peer_t *peer);

/* The same after a failure that the application sees. Its next operation then connects anew. */
void ofi_peer_failed(ofi_ep_t *ep, ofi_peer_t *peer);

/* After a receive from it has failed: says whether that is only because it has closed. */
bool ofi_peer_left(ofi_ep_t *ep, weft_ep_t *source);

/* Follows the removal of an entry from the address vector. */
void ofi_peer_remove(ofi_ep_t *ep, const ofi_av_entry_t *entry);

/* Frees retired peers. It is not for callbacks, as their callers may be using one. */
void ofi_peers_sweep(ofi_ep_t *ep);

/* Frees them all, once the worker has gone. */
void ofi_peers_free(ofi_ep_t *ep);

#endif
