/*
 * A block cache: what its server and its client say to each other.
 *
 * A client stores a block with an active message, whose data the server fetches straight into its
 * region. To read, it asks where some blocks lie, and then takes them all with one vector get.
 * A block never changes or moves once it is stored, so that needs no lock.
 */
#ifndef CACHE_H
#define CACHE_H

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/weft.h>

enum { BLOCK = 16 << 10, MAX_KEYS = 64 };

/* The ids of the messages. Keys and addresses are uint64_t, and no key is 0. */
enum {
    STORE,  /* the header is a key, and the data its block */
    LOOKUP, /* the header is up to MAX_KEYS keys */
    PLACES, /* the header is their addresses, 0 for a miss, and the data is the region's key */
};

static const char password[] = "block-cache-1"; /* a caller's private data */

static inline int check(int status)
{
    if (status < 0) {
        fprintf(stderr, "cache: %s\n", weft_last_error());
        exit(1);
    }
    return status;
}

static inline void progress_or_sleep(weft_worker_t *worker)
{
    if (!weft_progress(worker) && weft_worker_arm(worker) == 0)
        poll(&(struct pollfd){weft_worker_fd(worker), POLLIN, 0}, 1, -1);
}

#endif
