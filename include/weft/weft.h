/*
 * Weft's public API.
 *
 * A context belongs to a process, a worker to one thread at a time, an endpoint to one peer.
 *
 * A call returns 0 (done), WEFT_PENDING (exactly one callback follows) or a negative errno, for
 * which weft_last_error() has a sentence. Callbacks run inside weft_progress(), on the worker's
 * thread, and may send, cancel and close.
 *
 * Parameter and result structs start with their size: zero one, then set `size` to its sizeof.
 */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_context weft_context_t;
typedef struct weft_worker weft_worker_t;
typedef struct weft_ep weft_ep_t;
typedef struct weft_subscription weft_subscription_t;

enum {
    WEFT_PENDING = 1,        /* the operation's callback follows */
    WEFT_AM_IDS = 128,       /* active-message ids run from 0 to WEFT_AM_IDS - 1 */
    WEFT_MAX_INJECT = 4096,  /* the longest injected message, on every transport */
    WEFT_MAX_ADDRESS = 1024, /* the longest packed address */
};

/* Flags of sends. */
enum {
    /* Another send follows, so this one may wait for it, or for weft_progress(). */
    WEFT_MORE = 1 << 0,
};

/*
 * The storage of one operation, which the caller owns. Set `done`, and `arg` if it is of use.
 * After WEFT_PENDING, the struct and the operation's buffers and iovecs are Weft's until `done`
 * runs with 0 or a negative errno; during a failed `done`, weft_last_error() has the cause.
 */
typedef struct weft_op weft_op_t;
struct weft_op {
    void (*done)(weft_op_t *op, int status);
    void *arg;
    uint64_t internal[30];
};

/* ---- Library ---- */

/* The running library's version, as "major.minor.patch". */
const char *weft_version(void);

/* A few words for a status. */
const char *weft_strerror(int status);

/* The cause of this thread's last failure, and the remedy. -EAGAIN and -EBUSY do not set it. */
const char *weft_last_error(void);

typedef enum weft_log_level {
    WEFT_LOG_ERROR,
    WEFT_LOG_WARN,
    WEFT_LOG_INFO,
    WEFT_LOG_DEBUG,
} weft_log_level_t;

/*
 * Returns nonzero to keep the line from the handlers below and from stderr. It may run on any
 * thread, Weft's event thread included, one call at a time. It must not call Weft.
 */
typedef int (*weft_log_handler_t)(void *arg, weft_log_level_t level, const char *line);

/* Pushes a handler for the process. It sees lines up to `level`, whatever WEFT_LOG_LEVEL says. */
int weft_log_push(weft_log_level_t level, weft_log_handler_t handler, void *arg);

/* Removes the top handler, which is not running once this returns. */
int weft_log_pop(void);

typedef struct weft_params {
    size_t size;
    /* "WEFT_NAME=value" strings up to a NULL, which win over the environment. */
    const char *const *settings;
} weft_params_t;

/* Reads the settings, finds the devices and starts the event thread. `params` may be NULL. */
int weft_open(const weft_params_t *params, weft_context_t **context);

/* Destroys the context and the workers that it still has. */
void weft_close(weft_context_t *context);

/* Capabilities of a transport. */
enum {
    WEFT_CAP_PROCESSES = 1 << 0,  /* reaches other processes of this host */
    WEFT_CAP_HOSTS = 1 << 1,      /* reaches other hosts */
    WEFT_CAP_ZCOPY = 1 << 2,      /* sends from the caller's buffer without a copy */
    WEFT_CAP_EVENTS = 1 << 3,     /* its device raises the events of weft_event_subscribe() */
    WEFT_CAP_RMA = 1 << 4,        /* put and get need no progress at the target */
    WEFT_CAP_ATOMIC64 = 1 << 5,   /* its card does 64-bit add and compare-and-swap */
    WEFT_CAP_ATOMIC_ALL = 1 << 6, /* its card does every atomic operation, in both widths */
};

/* One transport on one device. The strings last as long as the context. */
typedef struct weft_transport_info {
    size_t size;
    const char *transport;
    const char *device;   /* "" if it has none, or none was found */
    const char *why;      /* when it is chosen; or, if not usable, why not */
    const char *detail;   /* the link, the GID, the addresses */
    uint64_t usable;      /* 1 or 0; the fields below hold only if 1 */
    uint64_t caps;        /* WEFT_CAP_* */
    uint64_t max_inline;  /* the longest message that travels inside a queue entry */
    uint64_t max_segment; /* the longest that travels in one piece */
    void *verbs_context;  /* struct ibv_context *, for the caller's own queues; or NULL */
    void *verbs_pd;       /* struct ibv_pd *, or NULL */
} weft_transport_info_t;

/* Describes entry `index` of the transport table, best first; -ENOENT past its end. */
int weft_transport_query(weft_context_t *context, size_t index, weft_transport_info_t *info);

typedef struct weft_setting_info {
    size_t size;
    const char *name;
    const char *value;
    const char *source; /* "default", "environment" or "program" */
    const char *help;
} weft_setting_info_t;

/* Describes setting `index`; -ENOENT past the last. */
int weft_setting_query(weft_context_t *context, size_t index, weft_setting_info_t *info);

/* ---- Workers ---- */

/*
 * Runs once when an endpoint stops working, after its open operations have completed.
 * `status` is -ESHUTDOWN if the peer closed it in good order, -ECONNRESET if the peer died or
 * dropped it, -ETIMEDOUT if the peer went silent; `why` is a sentence.
 */
typedef void (*weft_ep_error_t)(void *arg, weft_ep_t *ep, int status, const char *why);

typedef struct weft_worker_params {
    size_t size;
    weft_ep_error_t on_error; /* for all its endpoints; without one, failures are logged */
    void *error_arg;
} weft_worker_params_t;

/* Makes a worker on the card and memory nearest the calling thread. `params` may be NULL. */
int weft_worker_create(weft_context_t *context, const weft_worker_params_t *params,
                       weft_worker_t **worker);

/*
 * Closes its endpoints as WEFT_CLOSE_FORCE does, running progress until the callbacks of their
 * open operations have run. Not for use in a callback.
 */
void weft_worker_destroy(weft_worker_t *worker);

/* The bytes by which any peer reaches this worker. They last as long as it does. */
int weft_worker_address(weft_worker_t *worker, const void **address, size_t *length);

/* Moves messages and runs callbacks. Returns 0 if there was nothing to do, else more than 0. */
int weft_progress(weft_worker_t *worker);

/* weft_ep_flush() on every working endpoint. The status is the first failure among them. */
int weft_worker_flush(weft_worker_t *worker, weft_op_t *op);

/* A descriptor for poll or epoll, which turns readable when an armed worker has work. */
int weft_worker_fd(weft_worker_t *worker);

/*
 * Prepares to sleep on the descriptor. Returns 0 if it is safe to sleep, or -EBUSY if there is
 * work: call weft_progress() and try again. Any other call on the worker undoes it.
 */
int weft_worker_arm(weft_worker_t *worker);

/* Wakes the worker, or makes its next weft_worker_arm() return -EBUSY. Safe from any thread. */
int weft_worker_signal(weft_worker_t *worker);

/* ---- Endpoints ---- */

typedef struct weft_ep_params {
    size_t size;
    const void *address; /* the peer's weft_worker_address() */
    size_t address_length;
    void *user_data; /* for weft_ep_user_data() */
} weft_ep_params_t;

/*
 * Makes an endpoint on the best allowed transport that reaches the peer. It connects on first
 * use, which needs weft_progress() on both sides. The peer need not make one; if it does, the
 * two share one connection.
 *
 * Messages from a peer for which there is no endpoint arrive on one that Weft makes. It can be
 * used like any other, and Weft frees it once its failure has been reported. To own it instead,
 * call this function with the peer's address, which then returns that same endpoint.
 */
int weft_ep_create(weft_worker_t *worker, const weft_ep_params_t *params, weft_ep_t **ep);

enum {
    /* Cancel open operations (-ECANCELED). Ends within twice WEFT_CLOSE_TIMEOUT. */
    WEFT_CLOSE_FORCE = 1 << 0,
};

/*
 * Flushes the endpoint and frees it. No handler or error callback runs for it after this call,
 * and it must not be used again. `op` may be NULL, and the close then goes on unreported.
 */
int weft_ep_close(weft_ep_t *ep, uint32_t flags, weft_op_t *op);

/* Completes when every earlier operation has, and its data is in the peer's memory. */
int weft_ep_flush(weft_ep_t *ep, weft_op_t *op);

/* Completes when there is room to inject again. */
int weft_ep_notify_writable(weft_ep_t *ep, weft_op_t *op);

/* The `user_data` of weft_ep_create(); NULL for an endpoint that Weft made. */
void *weft_ep_user_data(const weft_ep_t *ep);

/* The pointers last until the next call on the endpoint's worker. */
typedef struct weft_ep_info {
    size_t size;
    const char *transport;
    const char *device;
    const char *why;  /* why this transport, and no better one */
    const char *peer; /* "host:pid" */
    const void *peer_address;
    size_t peer_address_length;
    int32_t status;         /* 0, or the error that ended it */
    uint32_t qp_num;        /* its RDMA queue pair while it has one, or 0 */
    uint64_t segments_sent; /* on its connection, control messages included */
    uint64_t segments_received;
    uint64_t zcopy_bytes; /* sent straight from the caller's buffers */
} weft_ep_info_t;

int weft_ep_query(weft_ep_t *ep, weft_ep_info_t *info);

/* ---- Active messages: those of one endpoint arrive whole, once, in the order sent ---- */

/* `data` is aligned to 8 bytes, and is valid until the handler returns. */
typedef void (*weft_am_handler_t)(void *arg, weft_ep_t *from, const void *data, size_t length);

/* Sets the handler of `id`, or removes it (NULL). A message with no handler is logged. */
int weft_am_handler_set(weft_worker_t *worker, uint32_t id, weft_am_handler_t handler, void *arg);

/* Sends up to WEFT_MAX_INJECT bytes now, or returns -EAGAIN: call weft_progress() and retry. */
int weft_am_inject(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags);

/* Sends a message of any size, waiting in line if need be. Done means the buffer is free. */
int weft_am_send(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags,
                 weft_op_t *op);

/* The same, for one message gathered from `count` pieces. */
int weft_am_sendv(weft_ep_t *ep, uint32_t id, const struct iovec *iov, size_t count, uint32_t flags,
                  weft_op_t *op);

/* ---- Remote memory ---- */

/* What peers may do to a region. */
enum {
    WEFT_ACCESS_READ = 1 << 0,
    WEFT_ACCESS_WRITE = 1 << 1,
    WEFT_ACCESS_ATOMIC = 1 << 2,
};

typedef enum weft_atomic_op {
    WEFT_ATOMIC_ADD,
    WEFT_ATOMIC_AND,
    WEFT_ATOMIC_OR,
    WEFT_ATOMIC_XOR,
    WEFT_ATOMIC_SWAP,
    WEFT_ATOMIC_CAS, /* stores `value` if the word equals `compare` */
} weft_atomic_op_t;

typedef struct weft_atomic {
    weft_atomic_op_t op;
    uint32_t width; /* 4 or 8 bytes, to which the word is aligned */
    uint64_t value;
    uint64_t compare;
} weft_atomic_t;

/* ---- Device events ---- */

/* Each with what its `resource` is. */
typedef enum weft_event_type {
    WEFT_EVENT_LAST_WQE_REACHED, /* a QP number */
    WEFT_EVENT_QP_ERROR,         /* a QP number */
    WEFT_EVENT_CQ_ERROR,         /* the address of a struct ibv_cq */
    WEFT_EVENT_SRQ_LIMIT,        /* the address of a struct ibv_srq */
    WEFT_EVENT_SRQ_ERROR,        /* the address of a struct ibv_srq */
    WEFT_EVENT_PORT_DOWN,        /* a port number */
    WEFT_EVENT_PORT_UP,          /* a port number */
    WEFT_EVENT_GID_CHANGE,       /* a port number */
    WEFT_EVENT_DEVICE_FATAL,     /* 0; it also goes to every other subscriber of the device */
} weft_event_type_t;

#define WEFT_ANY_RESOURCE UINT64_MAX

typedef struct weft_event {
    weft_event_type_t type;
    const char *device; /* "mlx5_0" */
    uint64_t resource;
} weft_event_t;

typedef void (*weft_event_handler_t)(void *arg, const weft_event_t *event);

enum {
    WEFT_EVENT_REPEAT = 1 << 0, /* run for every such event, not just the first */
};

typedef struct weft_event_params {
    size_t size;
    weft_event_type_t type;
    uint32_t flags;
    const char *device; /* "mlx5_0" or "mlx5_0:1"; NULL for any */
    uint64_t resource;  /* or WEFT_ANY_RESOURCE */
    weft_event_handler_t handler;
    void *arg;
} weft_event_params_t;

/*
 * Runs the handler once, inside the worker's progress, whether the event came before this call
 * or comes after it. An event is remembered until weft_event_forget(); port down and port up
 * each replace the other. The subscription lasts until it is cancelled or the worker ends.
 */
int weft_event_subscribe(weft_worker_t *worker, const weft_event_params_t *params,
                         weft_subscription_t **subscription);

/* Frees a subscription, whose handler does not run after this, even if it was due. */
void weft_event_cancel(weft_subscription_t *subscription);

/* Forgets a past event. Call it on destroying or resetting a queue: numbers are reused. */
int weft_event_forget(weft_context_t *context, const weft_event_t *event);

#ifdef __cplusplus
}
#endif

#endif
