/* Selection: finds the best allowed transport that reaches a peer, and says why. */
#ifndef WEFT_CORE_ROUTE_H
#define WEFT_CORE_ROUTE_H

#include "base/text.h"
#include "core/ep/ep.h"
#include "core/wireup/address.h"

/* A peer's address, and how far the search through it has come. */
typedef struct weft_route {
    uint8_t *address;
    uint16_t address_length;
    uint8_t iface, entry; /* one of the worker's interfaces, and one of that address's entries */
    bool two_ended;       /* it needs a link whose other end is apart from it */
    bool declined;        /* a better way has, for its budget */
    bool timed_out;       /* one way has, so spare cards do not each add their own wait */
    bool fixed;           /* it has no other way than this one */
    const char *way;      /* of that interface's, or NULL for any */
    weft_iface_t *loop;   /* if set, the only way is from this interface to itself */
    char *detours;        /* why earlier ways failed, or NULL */
} weft_route_t;

/* The endpoint's copy has been parsed once, so this cannot fail. */
weft_address_t weft_route_address(const weft_route_t *route);

/* The first entry from `entry` on that the interface reaches. Else -1, with the last error. */
int weft_route_first_reached(weft_tl_iface_t *iface, const weft_address_t *address, size_t entry);

/* Moves on to the first way that reaches the peer, and sets the lane's device. Else says why not.
 */
int weft_route_find(weft_ep_t *ep, weft_route_t *route);

/* Starts to connect the endpoint's lane that way. */
int weft_route_connect(weft_ep_t *ep, const weft_route_t *route);

/* Notes that the way has failed, or has declined if `why` is NULL, and finds the next. */
int weft_route_next(weft_ep_t *ep, weft_route_t *route, const char *why);

/* Says why the lane's device was chosen, by this side or by the peer. */
void weft_route_explain(const weft_ep_t *ep, const weft_route_t *route, bool by_peer,
                        char text[WEFT_MAX_ERROR]);

#endif
