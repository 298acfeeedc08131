/* The handshake that connects an endpoint to its peer. */
#ifndef WEFT_CORE_HANDSHAKE_H
#define WEFT_CORE_HANDSHAKE_H

#include "core/wireup/peers.h"

/* In the order in which they go. */
enum {
    /*
     * The other side's id (8), ticket (8), attempt (4), lanes (8), this side's address. "Lanes" is
     * the ticket of the bond that it offers, or 0; on a side endpoint, its slot (1) and serial (4).
     */
    WEFT_ID_HELLO = 136,
    WEFT_ID_YIELD,   /* this side holds a link from the other, and would use that */
    WEFT_ID_CROSSED, /* so it shall: this link is closed */
    WEFT_ID_ACCEPT,  /* the link is open; any byte says that it has the bond */
    WEFT_ID_GONE,    /* no endpoint has that ticket: this link is closed */
};

extern const weft_connector_t weft_connector;

#endif
