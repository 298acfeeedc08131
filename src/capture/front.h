/* What a capture and a sender share: a site, the choice of back end, and the card's events. */
#ifndef WEFT_CAPTURE_FRONT_H
#define WEFT_CAPTURE_FRONT_H

#include "base/env.h"
#include "base/queue.h"
#include "base/text.h"
#include "capture/backend.h"

typedef struct weft_front weft_front_t;

typedef struct weft_alarm {
    weft_waiter_t waiter;
    weft_front_t *front;
} weft_alarm_t;

struct weft_front {
    weft_queue_t queue;
    int failure; /* once set, it stays */
    weft_site_t site;
    const char *backend;
    weft_alarm_t alarms[2];
    /* Its own, and with it its own context on the card, which does not hear the frames it sends. */
    weft_env_t env;
    char why[WEFT_MAX_ERROR], failure_text[WEFT_MAX_ERROR];
};

/* Takes a zeroed front. It leaves nothing to destroy if it fails. */
int weft_front_init(weft_front_t *front, const char *interface, const char *const *endpoints,
                    const char *const *settings);
void weft_front_destroy(weft_front_t *front);

/* Calls `try_open` with the back end that WEFT_CAPTURE names, or with each until one opens. */
int weft_front_choose(weft_front_t *front,
                      int (*try_open)(weft_front_t *front, const weft_backend_t *backend));

/* Remembers weft_last_error() as the lasting failure, and returns its status. */
int weft_front_fail(weft_front_t *front, int status);
int weft_front_report(weft_front_t *front);

/* Returns 0, or the lasting failure. */
static inline int weft_front_check(weft_front_t *front)
{
    return front->failure || weft_queue_pending(&front->queue) ? weft_front_report(front) : 0;
}

#endif
