/*
 * A dial: connects to a door, greets it, and reads its answer.
 *
 * It works on the event thread, and each call is made under the dispatcher's lock. A path that is
 * slow to answer is not given up, but the next is started beside it, and the first on which the
 * right process answers is taken.
 */
#ifndef WEFT_IP_DIAL_H
#define WEFT_IP_DIAL_H

#include <sys/uio.h>

#include <weft/tl/env.h>

#include "ip/offer.h"

enum { WEFT_MAX_ANSWER = 40 };

typedef struct weft_dial weft_dial_t;

typedef struct weft_dial_kind {
    size_t answer_length;
    int refused;         /* the status if nobody listens */
    const char *refusal; /* and what that may mean */
    /* Takes the socket and returns 0, or fails through weft_fail(). */
    int (*answered)(weft_dial_t **owner, int fd, const weft_ip_path_t *path, const uint8_t *answer);
    /* The dial is over, and `*owner` is NULL. It may run inside weft_dial_start(). */
    void (*ended)(weft_dial_t **owner, int status, const char *why);
} weft_dial_kind_t;

/* All of it is copied. */
typedef struct weft_dial_target {
    uint64_t local; /* if not 0, the Unix socket that has this number comes first */
    uint16_t port;
    const weft_ip_path_t *paths;
    uint32_t count;
} weft_dial_target_t;

/* False if out of memory. */
bool weft_dial_start(weft_dial_t **owner, weft_env_t *env, const weft_dial_kind_t *kind,
                     const weft_dial_target_t *target, struct iovec greeting);

/* Does nothing if `*owner` is NULL. */
void weft_dial_stop(weft_dial_t **owner);

#endif
