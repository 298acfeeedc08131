/* A worker: one thread's interfaces, endpoints and callbacks. The protocols' state follows it. */
#ifndef WEFT_CORE_WORKER_H
#define WEFT_CORE_WORKER_H

#include "base/queue.h"
#include "core/ep/gate.h"
#include "core/ep/protocol.h"
#include "core/mem/copier.h"
#include "core/mem/gpu.h"
#include "core/mem/scratch.h"

enum { WEFT_MAX_IFACES = 16 };

typedef struct weft_iface {
    weft_tl_iface_t *tl;
    size_t links;         /* that its worker's endpoints hold */
    weft_ep_t *loop;      /* from the worker to itself, or NULL */
    uint8_t rail;         /* as in its address */
    bool spare;           /* it is there for further lanes, as another is on the same network */
    weft_tl_ops_t bonded; /* the operations of a lane that has a bond, once there has been one */
} weft_iface_t;

typedef struct weft_poller {
    int (*progress)(weft_tl_iface_t *iface);
    weft_tl_iface_t *iface;
} weft_poller_t;

typedef struct weft_packed_address {
    size_t length, count_at;
    uint8_t bytes[WEFT_MAX_ADDRESS];
} weft_packed_address_t;

/* See chore.h. */
typedef struct weft_chore weft_chore_t;
struct weft_chore {
    weft_list_t node;
    void (*run)(weft_chore_t *chore);
};

/* See background.h. */
typedef struct weft_background {
    bool off, started; /* the dispatcher's lock guards these, and `thread` */
    bool stopping, called;
    pthread_t thread;

    /* What it has done since it last borrowed the worker. */
    bool helped; /* moved something that a peer may be waiting for */
    bool casual; /* took a message that nobody waits for */
} weft_background_t;

struct weft_worker {
    weft_gate_t gate;
    bool borrowed; /* the background thread is inside */
    bool ending;
    bool gpus;
    uint32_t poller_count;
    weft_poller_t pollers[WEFT_MAX_IFACES]; /* the interfaces that have links */
    weft_queue_t queue;

    weft_tl_worker_t tl;
    weft_context_t *context;
    const weft_protocol_table_t *table;
    weft_list_t node;  /* in the context */
    int fd;            /* -1 until it is asked for */
    uint32_t armed_at; /* 1 more than the number of polls when it was last armed */
    bool in_shared_progress;
    weft_list_t subscriptions;
    weft_background_t background;
    weft_list_t chores;
    size_t kept_bytes; /* in those */

    size_t iface_count;
    weft_iface_t ifaces[WEFT_MAX_IFACES]; /* best first */
    char *unopened;                       /* why some interfaces did not open, or NULL */
    weft_packed_address_t address;

    weft_list_t eps;
    weft_list_t used; /* the endpoints that weft_worker_flush() has to look at */
    size_t ep_count;
    size_t uninvited, accept_limit; /* endpoints that peers have caused */
    weft_ep_error_handler_t on_error;
    void *error_arg;

    uint32_t max_lanes;
    weft_list_t watched; /* the bonds that wait for their peers */
    weft_timer_t ticker; /* runs while there are any */
    bool ticking;
    weft_list_t spare_flights;
    weft_tl_link_t no_link; /* what a lane has between two links */

    size_t zcopy_min;
    uint64_t rndv_min;
    weft_scratch_t spare;
    weft_copier_t copier;
    void *stage; /* WEFT_STAGE bytes for any call that runs no callback meanwhile; or NULL */
    weft_tl_handler_t handlers[WEFT_TL_IDS];
};

/* The same as weft_has_gpus() of its context, in fewer instructions. */
static inline bool weft_worker_has_gpus(const weft_worker_t *worker)
{
    return __builtin_expect(worker->gpus, 0);
}

static inline bool weft_is_on_gpu(const weft_worker_t *worker, const void *address)
{
    return weft_worker_has_gpus(worker) && weft_gpu_owner(worker->context, address);
}

static inline bool weft_worker_in_progress(const weft_worker_t *worker)
{
    return worker->gate.shared ? worker->in_shared_progress : worker->gate.polls % 2;
}

/* For what a peer may be waiting for, and the background thread may be the one to do. */
static inline void weft_worker_note_help(weft_worker_t *worker)
{
    if (worker->borrowed)
        worker->background.helped = true;
}

static inline int weft_worker_poll(weft_worker_t *worker)
{
    int count = 0;

    for (uint32_t i = 0; i < worker->poller_count; i++)
        count += worker->pollers[i].progress(worker->pollers[i].iface);
    return count;
}

/* 0 if the descriptors of its interfaces will tell of their next work; else -EBUSY or an error. */
static inline int weft_worker_arm_ifaces(weft_worker_t *worker)
{
    for (size_t i = 0; i < worker->iface_count; i++) {
        weft_iface_t *iface = &worker->ifaces[i];
        int status = iface->tl->ops->arm(iface->tl);

        /* One without links is not polled. It is armed only to clear its descriptor. */
        if (status && iface->links)
            return status;
    }
    return 0;
}

static inline void *weft_worker_state(weft_worker_t *worker, const weft_protocol_t *protocol)
{
    return (char *)worker + protocol->worker_offset;
}

static inline void weft_worker_announce(weft_worker_t *worker, weft_worker_moment_t moment)
{
    for (size_t i = 0; i < worker->table->count; i++)
        if (worker->table->rows[i]->on_worker[moment])
            worker->table->rows[i]->on_worker[moment](worker);
}

#endif
