/* What UCP's handles point to. */
#ifndef WEFT_UCP_OBJECTS_H
#define WEFT_UCP_OBJECTS_H

#include <string.h>

#include <ucp/api/ucp.h>

#include <weft/tl/hash.h>
#include <weft/tl/log.h>
#include <weft/weft.h>

/* The ids of Weft's active messages. */
enum { UCX_ID_AM, UCX_ID_SHORT_AM, UCX_ID_STREAM };

struct ucp_context {
    weft_context_t *weft;
    size_t request_size; /* of the caller's part */
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    size_t maps; /* that have not been unmapped; any thread may change it */
    bool for_mpich;
    bool has_gpus; /* a pointer may be a GPU's */
    char name[UCP_ENTITY_NAME_MAX];
};

/* Weft's lock of a thread-safe worker also guards all of this, and its endpoints and requests. */
struct ucp_worker {
    weft_worker_t *weft;
    struct ucx_request *spare; /* the pool's free requests */
    struct ucx_request *due;   /* those that the next progress completes, newest first */
    bool threaded;
    bool ending; /* no callback runs any more */
    bool foreign_fd;
    bool paced; /* further short messages are postponed; progress reads it without the lock */
    ucs_thread_mode_t thread_mode;
    ucp_context_h context;
    struct ucx_slab *slabs;
    weft_list_t eps;
    weft_list_t unfenced;  /* endpoints with puts, gets or atomics since the last fence */
    weft_list_t readable;  /* endpoints that ucp_stream_worker_poll() is to report */
    weft_hash_t unclaimed; /* endpoints that only the peer has made yet, by the peer's id */
    weft_list_t listeners;
    struct ucx_handler *handlers; /* of active messages, by id */
    size_t handler_count;
    weft_list_t held;      /* active messages that the caller has */
    weft_list_t postponed; /* those that wait for a later progress */
    size_t am_alignment;
    uint64_t client_id;
    char name[UCP_ENTITY_NAME_MAX];
};

/* It owns its Weft endpoint, and is that one's user data. */
struct ucp_ep {
    weft_ep_t *weft;
    ucp_worker_h worker;
    weft_list_t unfenced, readable, node; /* in the worker's lists */
    weft_hash_node_t unclaimed;
    weft_list_t chunks, receives; /* of its stream; one of the two is empty */
    ucp_err_handler_cb_t on_error;
    void *user_data;
    ucs_status_t status; /* why it has ended, or UCS_OK */
    bool claimed;        /* ucp_ep_create() has returned it */
    bool shown;          /* a handler has had it to reply on */
    bool watches_peer;   /* it hears of a peer that ends in good order too */
    bool by_listener;    /* the two sides' endpoints are a pair, and end together */
    char name[UCP_ENTITY_NAME_MAX];
};

/* Copies from or to a buffer of the caller's. */
static inline int ucx_copy(ucp_context_h context, void *to, const void *from, size_t length)
{
    if (__builtin_expect(context->has_gpus, 0))
        return weft_memory_copy(context->weft, to, from, length);
    memcpy(to, from, length);
    return 0;
}

static inline void ucx_lock(ucp_worker_h worker)
{
    if (__builtin_expect(worker->threaded, 0))
        weft_worker_lock(worker->weft);
}

static inline void ucx_unlock(ucp_worker_h worker)
{
    if (__builtin_expect(worker->threaded, 0))
        weft_worker_unlock(worker->weft);
}

#endif
