/*
 * The libfabric provider, built on Weft's public API alone.
 *
 * A domain is a Weft context, an endpoint is a worker, and each connection that an endpoint uses
 * is a peer with a Weft endpoint. One lock guards a domain and all that it holds, unless the
 * application has chosen FI_THREAD_DOMAIN and so does that itself, and there is no deputy
 * (deputy.h).
 */
#ifndef WEFT_OFI_OFI_H
#define WEFT_OFI_OFI_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>

#include <weft/tl/hash.h>
#include <weft/weft.h>

#include "ofi/address.h"
#include "ofi/key_cache.h"

enum {
    OFI_IOV_LIMIT = 4,
    OFI_QUEUE_SIZE = 1 << 20, /* completions that may be unread when a peer adds one */
    OFI_WHY = 256,            /* room for the cause of an error */
};

/* Active messages between providers. */
enum {
    OFI_AM_KEY_ASK, /* key (8) */
    OFI_AM_KEY,     /* key (8), then its packed Weft key, or nothing if there is none */
    OFI_AM_WRITTEN, /* remote CQ data (8), length (8) */
};

/* Weft's tag is the application's 62 bits, and these two. */
#define OFI_TAG_UNTAGGED (UINT64_C(1) << 63)
#define OFI_TAG_HAS_DATA (UINT64_C(1) << 62)
#define OFI_TAG_BITS (OFI_TAG_HAS_DATA - 1)

#define OFI_CONFIRMED (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)
#define OFI_TX_FLAGS \
    (FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | OFI_CONFIRMED | FI_MATCH_COMPLETE)
#define OFI_RX_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

typedef struct ofi_ep ofi_ep_t;
typedef struct ofi_peer ofi_peer_t;
typedef struct ofi_request ofi_request_t;

typedef struct ofi_fabric {
    struct fid_fabric fid;
    struct fi_provider *provider; /* for its parameters */
    size_t users;                 /* atomic */
} ofi_fabric_t;

typedef struct ofi_domain {
    struct fid_domain fid;
    ofi_fabric_t *fabric;
    weft_context_t *context;
    bool takes_gpus; /* it has FI_HMEM */
    bool locked;
    bool automatic;            /* it has FI_PROGRESS_AUTO */
    bool polled;               /* by the application, since the deputy last looked; atomic */
    struct ofi_deputy *deputy; /* or NULL */
    pthread_mutex_t lock;
    weft_list_t sleepers; /* wait objects that are armed, if there is a lock */
    int fd;               /* readable when an armed worker has work; -1 until one has slept */
    uint32_t format;      /* of addresses */
    size_t users;
    ofi_ep_t *eps;        /* those that are enabled */
    uint32_t idle, spins; /* empty polls since the last yield, and how many are allowed */
    void *regions;        /* a search tree, by key */
    uint64_t last_key;
} ofi_domain_t;

/* How threads sleep until something is added to a queue or a counter. */
typedef struct ofi_wait ofi_wait_t;
struct ofi_wait {
    ofi_domain_t *domain;
    enum fi_wait_obj kind;
    uint64_t (*count)(const ofi_wait_t *wait); /* of what has been added */
    uint64_t armed_at;                         /* that count */
    weft_list_t node;                          /* among the domain's sleepers */
    int bell;                                  /* an eventfd, or -1 if nobody may sleep */
    int fd;                                    /* for FI_GETWAIT, or -1 */
    size_t asleep;                             /* threads, in the provider's own blocking calls */
    bool signalled;                            /* atomic */
};

typedef struct ofi_av_entry {
    weft_hash_node_t by_id;
    fi_addr_t index;
    ofi_address_t address;
} ofi_av_entry_t;

typedef struct ofi_av {
    struct fid_av fid;
    ofi_domain_t *domain;
    size_t users;
    ofi_av_entry_t **entries; /* an fi_addr_t is an index; a removed one is NULL */
    weft_hash_t by_id;
    size_t count, size;
    size_t full; /* no index below this one is free */
} ofi_av_t;

typedef struct ofi_completion {
    struct fi_cq_tagged_entry entry; /* the other formats are its prefixes */
    fi_addr_t source;
    int error; /* positive, or 0 */
    size_t overflow;
    char *why; /* or NULL */
} ofi_completion_t;

typedef struct ofi_cq {
    struct fid_cq fid;
    ofi_domain_t *domain;
    ofi_completion_t *ring; /* it grows as far as local operations need */
    size_t head, tail, mask;
    size_t entry_size;
    size_t users;
    bool overrun;
    int printed; /* the status of the last error that was */
    char *why;   /* of the last error that was read */
    ofi_wait_t wait;
} ofi_cq_t;

typedef struct ofi_counter {
    struct fid_cntr fid;
    ofi_domain_t *domain;
    uint64_t value, errors;
    uint64_t seen; /* their sum, when the application last looked */
    size_t users;
    ofi_wait_t wait;
} ofi_counter_t;

/* Requests in order. */
typedef struct ofi_queue {
    ofi_request_t *first, *last;
} ofi_queue_t;

/* Sending or receiving. */
typedef struct ofi_side {
    ofi_cq_t *cq;
    uint64_t op_flags;
    uint64_t forced; /* FI_COMPLETION, unless completions are selective */
} ofi_side_t;

typedef enum ofi_kind { OFI_SEND, OFI_RECV, OFI_READ, OFI_WRITE, OFI_KINDS } ofi_kind_t;

struct ofi_ep {
    struct fid_ep fid;
    ofi_domain_t *domain;
    weft_worker_t *worker;
    weft_list_t retired;     /* peers that may no longer be needed */
    ofi_peer_t **by_address; /* NULL unless it works, and there is no other to consider */
    size_t address_count;
    ofi_request_t *spare;
    ofi_side_t tx, rx;
    ofi_counter_t *counters[OFI_KINDS];
    bool enabled, closing, directed, sourced;

    ofi_queue_t untagged; /* a multi-receive buffer, and the receives that were posted after it */
    ofi_queue_t parked;   /* receives whose source has closed */
    size_t min_multi_recv;
    size_t copies;      /* open sends that were reported done */
    size_t copy_memory; /* that they take */
    bool copies_full;   /* and that has been printed */
    uint64_t copy_time; /* when one last completed */

    uint64_t caps;
    ofi_av_t *av;
    ofi_ep_t *next;
    ofi_request_t *requests;  /* all, open or spare */
    ofi_request_t *unindexed; /* those that have been receives since the last cancel */
    weft_hash_t by_context;   /* the receives of before that, some of which have ended */
    weft_list_t peers;
    weft_hash_t by_id;
    void (*peer_added)(ofi_ep_t *ep, uint64_t id); /* receives may be waiting for it */
    weft_listener_t *listener;                     /* or NULL */
    ofi_address_t address;
};

struct ofi_request {
    weft_op_t op; /* first, so that a callback finds the request */
    ofi_ep_t *ep;
    ofi_request_t *next;     /* among the spares, or in a queue */
    ofi_request_t *previous; /* in a queue, unless it is the first */
    ofi_request_t *next_made, *next_unindexed;
    bool unindexed;
    weft_hash_node_t by_context;
    ofi_peer_t *peer;
    void *context;
    uint64_t flags; /* those of the call */
    uint64_t what;  /* those of its completion; 0 while it is spare */
    void *copy;     /* injected data, or NULL */
    struct iovec iov[OFI_IOV_LIMIT];
    size_t count;

    union {
        struct {
            weft_tag_filter_t filter;
            weft_tag_info_t info;
            ofi_queue_t *queue; /* where it waits; NULL once Weft has it */
            uint64_t source_id; /* while it waits in a queue, if it has a source */
            weft_msg_t *msg;    /* that it has claimed */
            fi_addr_t source;   /* of that message */
        } recv;
        struct {
            uint64_t address, length;
            uint64_t notice[2];
            ofi_key_t *key; /* NULL if it touches no memory */
            size_t step;
            weft_atomic_t atomic;
        } rma;
    };
};

extern struct fi_provider ofi_provider;

static inline void ofi_lock(ofi_domain_t *domain)
{
    if (__builtin_expect(domain->locked, 0))
        pthread_mutex_lock(&domain->lock);
}

/* Wakes the threads that would miss what this one has done. */
void ofi_wake_sleepers(ofi_domain_t *domain);

static inline void ofi_unlock(ofi_domain_t *domain)
{
    if (__builtin_expect(domain->locked, 0)) {
        if (!weft_list_empty(&domain->sleepers))
            ofi_wake_sleepers(domain);
        pthread_mutex_unlock(&domain->lock);
    }
}

static inline void ofi_enqueue(ofi_queue_t *queue, ofi_request_t *request)
{
    request->next = NULL;
    request->previous = queue->last;
    *(queue->first ? &queue->last->next : &queue->first) = request;
    queue->last = request;
}

/* ---- info.c ---- */

int ofi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                const struct fi_info *hints, struct fi_info **result);

/* ---- common.c ---- */

/* Prints why a call failed, as libfabric's error codes have no room for that. Returns `status`. */
int ofi_complain(int status, const char *why);

/* The members of a struct fi_ops that an object has no use for. */
int ofi_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int ofi_no_control(struct fid *fid, int command, void *arg);
int ofi_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

/* Counts an object that the domain holds. */
void ofi_domain_hold(ofi_domain_t *domain);

/* Stops counting it, unless it has `*users`: that gives -FI_EBUSY. */
int ofi_domain_release(ofi_domain_t *domain, const size_t *users);

/* ---- domain.c ---- */

int ofi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                    void *context);

/* ---- eq.c ---- */

int ofi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
                void *context);
int ofi_eq_trywait(struct fid *fid);

/* ---- service.c ---- */

/* Gives an endpoint the address that it reports, and listens at `source` if need be. */
int ofi_service_open(ofi_ep_t *ep, const void *source, size_t length);

extern struct fi_ops_cm ofi_cm_ops;

/* ---- av.c, cq.c, counter.c, poll.c, ep.c ---- */

int ofi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
                void *context);
int ofi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
                void *context);
int ofi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
                     void *context);
int ofi_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result);
int ofi_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
                void *context);

int ofi_cq_trywait(ofi_cq_t *cq);
int ofi_counter_trywait(ofi_counter_t *counter);

/* NULL if there is none. */
static inline ofi_av_entry_t *ofi_av_at(const ofi_av_t *av, fi_addr_t address)
{
    return address < av->count ? av->entries[address] : NULL;
}

/* The oldest entry with an id, or the next one after `after`; NULL if there is none. */
static inline ofi_av_entry_t *ofi_av_find(const ofi_av_t *av, uint64_t id,
                                          const ofi_av_entry_t *after)
{
    weft_hash_node_t *node = weft_hash_find(&av->by_id, id, after ? &after->by_id : NULL);

    return node ? weft_container_of(node, ofi_av_entry_t, by_id) : NULL;
}

bool ofi_cq_grow(ofi_cq_t *cq);

/* Adds a completion, and returns it for the caller to add an error to. NULL is an overrun. */
static inline ofi_completion_t *ofi_cq_add(ofi_cq_t *cq, struct fi_cq_tagged_entry entry)
{
    ofi_completion_t *completion;

    if (__builtin_expect(cq->tail - cq->head > cq->mask, 0) && !ofi_cq_grow(cq))
        return NULL;
    completion = &cq->ring[cq->tail++ & cq->mask];
    completion->entry = entry;
    completion->source = FI_ADDR_NOTAVAIL;
    completion->error = 0;
    return completion;
}

/* Adds the completion of an operation that has failed, with weft_last_error() as its cause. */
void ofi_cq_fail(ofi_cq_t *cq, struct fi_cq_tagged_entry entry, int status, size_t overflow);

/* ---- request.c ---- */

bool ofi_request_make(ofi_ep_t *ep);

/* NULL if out of memory. */
static inline ofi_request_t *ofi_request_get(ofi_ep_t *ep, uint64_t what, uint64_t flags,
                                             void *context)
{
    ofi_request_t *request;

    if (__builtin_expect(!ep->spare, 0) && !ofi_request_make(ep))
        return NULL;
    request = ep->spare;
    ep->spare = request->next;
    request->what = what;
    request->flags = flags;
    request->context = context;
    return request;
}

static inline void ofi_request_put(ofi_request_t *request)
{
    if (__builtin_expect(request->copy != NULL, 0)) {
        free(request->copy);
        request->copy = NULL;
    }
    request->what = 0;
    request->next = request->ep->spare;
    request->ep->spare = request;
}

/* Takes the pieces of a send or a write, or a copy of them if it has FI_INJECT. */
int ofi_request_take_data(ofi_request_t *request, const struct iovec *iov, size_t count);

/* Counts and reports the end of a send, read or write, and frees its request. */
void ofi_request_end(ofi_request_t *request, int status);

/* The same as a callback; but first it waits for the delivery, if the flags ask for that. */
void ofi_request_sent(weft_op_t *op, int status);

/* Sends an active message from a copy. */
int ofi_tell(ofi_ep_t *ep, ofi_peer_t *peer, uint32_t id, const void *data, size_t length);

/* ---- send.c, inject.c and recv.c: `tag` has OFI_TAG_UNTAGGED for the calls of fi_msg(3) ---- */

ssize_t ofi_send(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t tag, uint64_t flags);
ssize_t ofi_inject(ofi_ep_t *ep, const void *data, size_t length, fi_addr_t address, uint64_t tag,
                   uint64_t user);
ssize_t ofi_recv(ofi_ep_t *ep, const struct fi_msg_tagged *msg, uint64_t what, uint64_t flags);
ssize_t ofi_cancel(fid_t fid, void *context);

/* Waits for the injects that went from copies, before a close. It unlocks meanwhile. */
void ofi_injects_await(ofi_ep_t *ep);

/* Posts the receives that were parked for an id. */
void ofi_recv_resume(ofi_ep_t *ep, uint64_t id);

/* ---- peek.c ---- */

/* If `silent`, the source has closed and nothing of it is left. */
int ofi_peek(ofi_ep_t *ep, const weft_tag_filter_t *filter, bool silent, void *context,
             uint64_t flags);

/* Takes the request that a peek with FI_CLAIM has left in a context; NULL if there is none. */
ofi_request_t *ofi_peek_claimed(void *context);

static inline struct fi_cq_tagged_entry ofi_recv_entry(void *context, uint64_t what,
                                                       const weft_tag_info_t *info)
{
    return (struct fi_cq_tagged_entry){
        .op_context = context,
        .flags = what | (info->tag & OFI_TAG_HAS_DATA ? FI_REMOTE_CQ_DATA : 0),
        .len = info->length,
        .data = info->user,
        .tag = info->tag & OFI_TAG_BITS,
    };
}

/* ---- The tables of calls.c, rma.c, atomic.c and region.c ---- */

extern struct fi_ops_msg ofi_msg_ops;
extern struct fi_ops_tagged ofi_tagged_ops;
extern struct fi_ops_rma ofi_rma_ops;
extern struct fi_ops_atomic ofi_atomic_ops;
extern struct fi_ops_mr ofi_mr_ops;

#endif
