/* An active message in the hands of a receiver, and one that it has kept. */
#ifndef WEFT_CORE_AM_MESSAGE_H
#define WEFT_CORE_AM_MESSAGE_H

#include "core/ep/ep.h"

typedef struct weft_receiver {
    weft_am_receiver_t run;
    void *arg;
} weft_receiver_t;

/* Runs a receiver. A message without data has an RTS, which is at least WEFT_RTS bytes. */
void weft_am_deliver(const weft_receiver_t *receiver, const weft_am_t *am, struct iovec rts);

#endif
