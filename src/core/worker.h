/* A worker: one thread's interfaces, endpoints and callback queue. */
#ifndef WEFT_CORE_WORKER_H
#define WEFT_CORE_WORKER_H

#include "base/queue.h"
#include "core/address.h"
#include "core/buffer.h"
#include "core/context.h"
#include "core/tag.h"

enum { WEFT_MAX_SLOTS = 12 };

/* An open interface. */
typedef struct weft_slot {
    weft_tl_iface_t *iface;
    size_t links;    /* that the core holds */
    weft_ep_t *loop; /* to the worker itself, for its peers' atomics on this card; or NULL */
} weft_slot_t;

typedef struct weft_poller {
    int (*progress)(weft_tl_iface_t *iface);
    weft_tl_iface_t *iface;
} weft_poller_t;

struct weft_worker {
    bool in_progress;
    bool ending;
    uint32_t poller_count;
    weft_poller_t pollers[WEFT_MAX_SLOTS]; /* the interfaces that have links */
    weft_queue_t queue;
    weft_worker_tags_t tags;

    weft_tl_worker_t tl;
    weft_context_t *context;
    weft_list_t node; /* in the context */
    size_t slot_count;
    weft_slot_t slots[WEFT_MAX_SLOTS]; /* best first */
    char *unopened;                    /* why some interfaces did not open, or NULL */
    int fd;                            /* -1 until it is asked for */

    weft_list_t eps;
    weft_list_t used; /* the endpoints that weft_worker_flush() has to look at */
    size_t ep_count;
    size_t uninvited, accept_limit; /* endpoints that peers have caused */
    weft_hash_t pairable; /* by peer id: endpoints that can be merged with a new connection */
    uint32_t attempts;    /* numbers the connections that it starts */
    weft_ep_error_handler_t on_error;
    void *error_arg;

    uint64_t assembling, assembly_limit; /* bytes of the active messages that are arriving */
    size_t zcopy_min;
    uint64_t rndv_min;
    weft_buffer_t spare;
    weft_list_t subscriptions;
    char protocol[WEFT_TL_WHY]; /* of the endpoint that was last queried */
    weft_packed_address_t address;
    weft_tl_handler_t handlers[WEFT_TL_IDS];
};

/* Opens the nearest device of each wire protocol and network, and packs the address. */
int weft_slots_open(weft_worker_t *worker);
void weft_slots_close(weft_worker_t *worker);

/* The worker's interface on a device. One that it has to open now is not in its address. */
int weft_slot_for(weft_worker_t *worker, const weft_tl_device_t *device, weft_slot_t **slot);

/* Adds a descriptor, unless it is -1, to the worker's own if that has been made. */
int weft_worker_join(const weft_worker_t *worker, int fd);

/* Counts a link that the core takes (+1) or loses (-1): only interfaces with links are polled. */
void weft_slot_count_link(weft_worker_t *worker, weft_tl_iface_t *iface, int change);

void weft_subscriptions_cancel(weft_worker_t *worker);

#endif
