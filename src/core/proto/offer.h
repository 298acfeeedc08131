/* An offer: a message that has come, whose sender awaits a FIN and may still withdraw it. */
#ifndef WEFT_CORE_OFFER_H
#define WEFT_CORE_OFFER_H

#include "core/ep/ep.h"

typedef struct weft_offer {
    weft_hash_node_t node;
    weft_ep_t *from;                  /* NULL once it cannot be withdrawn */
    void (*withdrawn)(void *message); /* its FIN has gone */
    void *message;
} weft_offer_t;

void weft_offer_open(weft_offer_t *offer, weft_ep_t *from, uint64_t request_id,
                     void (*withdrawn)(void *message), void *message);

/* Puts it out of its sender's reach, unless it is so. */
void weft_offer_close(weft_offer_t *offer);

#endif
