/* The handshake that connects an endpoint to its peer. */
#ifndef WEFT_CORE_HANDSHAKE_H
#define WEFT_CORE_HANDSHAKE_H

#include "core/wireup/peers.h"

/* In the order in which they go. */
enum {
    WEFT_ID_HELLO = 136, /* the other side's id (8), ticket (8), attempt (4), this side's address */
    WEFT_ID_YIELD,       /* this side holds a link from the other, and would use that */
    WEFT_ID_CROSSED,     /* so it shall: this link is closed */
    WEFT_ID_ACCEPT,      /* the link is open */
};

extern const weft_connector_t weft_connector;

#endif
