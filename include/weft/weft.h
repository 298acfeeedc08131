/*
 * Weft's public API.
 *
 * A context belongs to a process, and an endpoint to one peer. A worker belongs to one thread at a
 * time, unless it is made with WEFT_WORKER_THREAD_SAFE.
 *
 * A call returns 0 (done), WEFT_PENDING (exactly one callback follows) or a negative errno, for
 * which weft_last_error() has a sentence. Callbacks run inside weft_progress(), on the thread
 * that called it, and may send, cancel and close.
 *
 * A buffer or a region may lie in a GPU's memory. Weft finds that out from the pointer.
 *
 * A struct that starts with `size` may grow in later versions: zero one, then set `size` to its
 * sizeof. The others never change.
 */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of these headers. */
#define WEFT_VERSION_MAJOR 0
#define WEFT_VERSION_MINOR 2
#define WEFT_VERSION_PATCH 0

typedef struct weft_context weft_context_t;
typedef struct weft_worker weft_worker_t;
typedef struct weft_ep weft_ep_t;
typedef struct weft_mem weft_mem_t;
typedef struct weft_rkey weft_rkey_t;
typedef struct weft_domain weft_domain_t;
typedef struct weft_msg weft_msg_t;
typedef struct weft_subscription weft_subscription_t;
typedef struct weft_listener weft_listener_t;
typedef struct weft_caller weft_caller_t;

enum {
    WEFT_PENDING = 1,             /* the operation's callback follows */
    WEFT_AM_IDS = 128,            /* active-message ids run from 0 to WEFT_AM_IDS - 1 */
    WEFT_MAX_INJECT = 4096,       /* the longest injected message, on every transport */
    WEFT_MAX_ADDRESS = 1024,      /* the longest packed address */
    WEFT_MAX_KEY = 512,           /* the longest packed key */
    WEFT_NAME_LENGTH = 64,        /* of a worker's name */
    WEFT_MAX_HEADER = 4096,       /* the longest header of an active message */
    WEFT_MAX_PRIVATE_DATA = 1024, /* that a caller shows to a listener */
};

/* Flags of sends, and of the general calls. */
enum {
    /* Another send follows, so this one may wait for it, or for weft_progress(). */
    WEFT_MORE = 1 << 0,
    /* Of a tagged send: it is done only once a receive has matched it. Of an active message with a
     * header: its data, however short, waits until the receiver fetches it. */
    WEFT_SYNC = 1 << 1,
    /* Of an active message with a header: its data, however long, goes with it. */
    WEFT_EAGER = 1 << 2,
    /* Of any general call: the callbacks of its buffer may also run on Weft's background thread,
     * while the program computes. Without it, such a buffer's data waits for weft_progress(). */
    WEFT_ANY_THREAD = 1 << 3,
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
    uint64_t internal[38];
};

/*
 * ---- Buffers ----
 *
 * A send, a receive, a put and a get each have one general call, whose name ends in `_ex`. It takes
 * a buffer of any kind, and the two sides need not use the same. The other calls are short forms.
 */

typedef enum weft_buffer_kind {
    WEFT_BUFFER_BYTES,  /* contiguous */
    WEFT_BUFFER_IOV,    /* a list of pieces */
    WEFT_BUFFER_PACKED, /* any layout, such as a strided one, that two callbacks know */
    WEFT_BUFFER_DOMAIN, /* memory that the processor may not be able to touch */
} weft_buffer_kind_t;

typedef struct weft_iov_buffer {
    const struct iovec *iov;
    size_t count;
} weft_iov_buffer_t;

/*
 * They copy `length` bytes, which lie `offset` bytes into the packed data, and return 0. A range
 * may start and end at any byte. Ranges come in order, but one may be packed again if the link had
 * no room for it. They run on the worker's thread, perhaps inside the call that starts the
 * operation, and must not call Weft. A negative errno fails that operation alone; if part of a
 * message had left, the receive that takes it fails with -EIO.
 */
typedef int (*weft_pack_t)(void *arg, size_t offset, void *to, size_t length);
typedef int (*weft_unpack_t)(void *arg, size_t offset, const void *from, size_t length);

typedef struct weft_packed_buffer {
    weft_pack_t pack;     /* for a send or a put */
    weft_unpack_t unpack; /* for a receive or a get */
    void *arg;
    size_t length; /* of the packed data */
} weft_packed_buffer_t;

/* See weft_domain_register(). */
typedef struct weft_domain_buffer {
    weft_domain_t *domain;
    void *context;
    uint64_t address;
    size_t length;
} weft_domain_buffer_t;

typedef struct weft_buffer {
    weft_buffer_kind_t kind; /* says which of these holds */
    union {
        struct iovec bytes;
        weft_iov_buffer_t iov;
        weft_packed_buffer_t packed;
        weft_domain_buffer_t domain;
    };
} weft_buffer_t;

/* Part of a peer's region. */
typedef struct weft_range {
    uint64_t address;
    uint64_t length;
} weft_range_t;

/* The parameters of a general call. It is copied, but what it points to is Weft's until `done`. */
typedef struct weft_transfer {
    size_t size;
    weft_buffer_t buffer;
    uint32_t flags;             /* those of the short form, and WEFT_ANY_THREAD */
    uint64_t user;              /* for a tagged send */
    struct weft_tag_info *info; /* for a tagged receive; or NULL */
    const void *header;         /* for an active message: see weft_am_receiver_set() */
    size_t header_length;
    /* For a put or a get of many ranges, which together are as long as the buffer. Each address is
     * added to that of the call, so one of the two is usually 0. */
    const weft_range_t *ranges;
    size_t range_count;
} weft_transfer_t;

/* ---- Library ---- */

/* The running library's version, as "major.minor.patch". */
const char *weft_version(void);

/* A few words for a status. */
const char *weft_strerror(int status);

/* Cause and remedy of this thread's last failure. -EAGAIN, -EBUSY and -ENOMSG do not set it. */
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
    /* More such strings, which replace the defaults. The file and the environment win over them. */
    const char *const *defaults;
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
    WEFT_CAP_RMA = 1 << 4,        /* put and get can do without progress at the target */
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
    const char *features; /* a line "SETTING: on|off: why" for each optional feature; or "" */
} weft_transport_info_t;

/* Describes entry `index` of the transport table, best first; -ENOENT past its end. */
int weft_transport_query(weft_context_t *context, size_t index, weft_transport_info_t *info);

typedef struct weft_setting_info {
    size_t size;
    const char *name;
    const char *value;
    const char *source; /* "default", "file", "environment" or "program" */
    const char *help;
} weft_setting_info_t;

/* Describes setting `index`; -ENOENT past the last. */
int weft_setting_query(weft_context_t *context, size_t index, weft_setting_info_t *info);

/* ---- Memory types. These calls belong to any thread. ---- */

typedef enum weft_memory_type {
    WEFT_MEMORY_HOST,         /* the processor's, pinned or not */
    WEFT_MEMORY_CUDA,         /* an NVIDIA GPU's */
    WEFT_MEMORY_CUDA_MANAGED, /* moves between the two as it is used */
} weft_memory_type_t;

/*
 * Has the bit `1 << type` for each type whose driver is there. It starts no driver. With no context
 * it answers for the default settings.
 */
uint32_t weft_memory_types(weft_context_t *context);

/* The type of the memory at an address. */
weft_memory_type_t weft_memory_type(weft_context_t *context, const void *address);

/* Copies between memory of any two types, and waits until that is done. */
int weft_memory_copy(weft_context_t *context, void *to, const void *from, size_t length);

/* A component for memory types. The strings last until the thread's next such query. */
typedef struct weft_memory_info {
    size_t size;
    const char *name;
    uint64_t usable;      /* 1 or 0 */
    const char *detail;   /* its driver and its GPUs; or, if not usable, why not */
    const char *features; /* a line "WAY: on|off: why" for each way in which data can move */
} weft_memory_info_t;

/* Describes component `index`; -ENOENT past the last. It starts the driver, but makes no context.
 */
int weft_memory_query(weft_context_t *context, size_t index, weft_memory_info_t *info);

/* ---- Workers ---- */

/*
 * Runs once when an endpoint stops working, after its open operations have completed.
 * `status` is -ESHUTDOWN if the peer closed it in good order, -ECONNRESET if the peer died or
 * dropped it, -ETIMEDOUT if the peer went silent; `why` is a sentence.
 */
typedef void (*weft_ep_error_handler_t)(void *arg, weft_ep_t *ep, int status, const char *why);

enum {
    /* Any thread may call the worker and what belongs to it. One lock serves it, and callbacks run
     * with that held. A call from another thread does not undo weft_worker_arm(). */
    WEFT_WORKER_THREAD_SAFE = 1 << 0,
};

typedef struct weft_worker_params {
    size_t size;
    weft_ep_error_handler_t on_error; /* for all its endpoints; without one, failures are logged */
    void *error_arg;
    uint64_t flags; /* WEFT_WORKER_* */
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

/*
 * WEFT_NAME_LENGTH bytes that serve as the worker's address where that is too long. Whoever uses
 * them first asks this process for the address. So the first call opens a local socket and, if a
 * transport reaches other hosts, a TCP port, as WEFT_NET_DEVICES and WEFT_TCP_PORTS allow.
 */
int weft_worker_name(weft_worker_t *worker, const void **name);

/* The number of the worker that has this address or name. No two workers have the same. */
int weft_address_id(const void *address, size_t length, uint64_t *id);

/*
 * Keeps other threads from a thread-safe worker, and so from its callbacks, until the unlock. A
 * thread may lock again, and call the worker meanwhile. It does nothing to any other worker.
 */
void weft_worker_lock(weft_worker_t *worker);

/* Undoes one weft_worker_lock(). */
void weft_worker_unlock(weft_worker_t *worker);

/*
 * Moves messages and runs callbacks. Returns 0 if there was nothing to do, and more than 0 if there
 * was or may be; -EDEADLK in a callback of the same worker.
 */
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

enum {
    /* Make a connection of its own, even if the peer has an endpoint to this worker. */
    WEFT_EP_SEPARATE = 1 << 0,
};

/* It names the peer by exactly one of `address`, `host` and `caller`. */
typedef struct weft_ep_params {
    size_t size;
    const void *address; /* the peer's weft_worker_address() or weft_worker_name() */
    size_t address_length;
    void *user_data; /* for weft_ep_user_data() */
    /* A listener: a host name, which the call looks up, or an IPv4 or IPv6 address. */
    const char *host;
    uint32_t port;
    uint32_t flags;           /* WEFT_EP_* */
    const void *private_data; /* for that listener; it is copied */
    size_t private_length;
    weft_caller_t *caller; /* accepts it, on any worker; it is gone after any result but -EINVAL */
} weft_ep_params_t;

/*
 * Makes an endpoint on the best allowed transport that reaches the peer. With an address it
 * connects on first use, and with a host or a caller at once. Neither side has to be in
 * weft_progress() for that. The peer need not make one; if it does, the two share one connection.
 *
 * Messages from a peer for which there is no endpoint arrive on one that Weft makes. It can be
 * used like any other, and Weft frees it once its failure has been reported. To own it instead,
 * call weft_ep_adopt(); or this function with the peer's address, which then returns the oldest.
 *
 * An endpoint to a listener can be used at once, and a flush waits until it has been accepted. It
 * fails with -ECONNREFUSED if nobody listens there, and with -ECONNABORTED if it is rejected.
 */
int weft_ep_create(weft_worker_t *worker, const weft_ep_params_t *params, weft_ep_t **ep);

/* Makes an endpoint that Weft made the caller's, who must close it. -EALREADY if it is so. */
int weft_ep_adopt(weft_ep_t *ep);

enum {
    /* Cancel open operations (-ECANCELED). Ends within twice WEFT_CLOSE_TIMEOUT. */
    WEFT_CLOSE_FORCE = 1 << 0,
    /* Leave the peer's endpoint working. Its later messages arrive as on one that Weft has made,
     * and the connection ends once neither side owns an endpoint of it. Messages that were done
     * go on arriving, so the close needs no progress at the peer for them. */
    WEFT_CLOSE_LOCAL = 1 << 1,
};

/*
 * Flushes the endpoint and frees it. No handler or error callback runs for it after this call,
 * and it must not be used again. `op` may be NULL, and the close then goes on unreported.
 */
int weft_ep_close(weft_ep_t *ep, uint32_t flags, weft_op_t *op);

/*
 * Completes when every earlier operation has, and its data is in the peer's memory. It does not
 * wait for a handler to run, or for a tagged message to be matched.
 */
int weft_ep_flush(weft_ep_t *ep, weft_op_t *op);

/* Completes when there is room to inject again. */
int weft_ep_notify_writable(weft_ep_t *ep, weft_op_t *op);

/* The `user_data` of weft_ep_create(); NULL for an endpoint that Weft made. */
void *weft_ep_user_data(const weft_ep_t *ep);

/* Changes it, on any endpoint. */
void weft_ep_set_user_data(weft_ep_t *ep, void *user_data);

/* One of the paths to an endpoint's peer. */
typedef struct weft_lane_info {
    const char *transport;
    const char *device;
    /* "ordered" for the one that short messages take; else "striping", "spare" or "resting". */
    const char *state;
    /* Of transfers that were striped in either direction, and of whatever else this side has sent,
     * put or got. Messages of a few bytes are not counted. */
    uint64_t bytes;
} weft_lane_info_t;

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
    uint64_t offers_sent; /* rendezvous messages, whose data waited until the receiver wanted it */
    uint64_t offers_received;
    uint64_t queued;      /* operations that had to wait for the connection, or for room */
    uint64_t unexpected;  /* tagged messages that came before their receives */
    const char *protocol; /* how messages of each length travel, in words */
    /* "RTS", "ERR" and so on, as the card last answered; each call asks it again, without waiting.
     * "" if the transport cannot ask (see weft/mlx5.h), or has no answer yet. */
    const char *qp_state;
    /* The two ends of the call to a listener that made it, once that has been answered; or NULL. */
    const struct sockaddr *local_socket, *peer_socket;
    uint64_t puts, gets, atomics; /* that it has started, whichever way they went */
    const weft_lane_info_t *lanes;
    size_t lane_count;
    uint64_t failovers; /* how often a lane has failed, and its traffic has moved */
} weft_ep_info_t;

/* Describes an endpoint: its transport and why, its state and its counters. */
int weft_ep_query(weft_ep_t *ep, weft_ep_info_t *info);

/* ---- Listeners ---- */

/* One who has called a listener. It lasts until it is accepted or rejected. */
struct weft_caller {
    size_t size;
    const struct sockaddr *address;
    const char *name; /* that address as "HOST:PORT" */
    const void *private_data;
    size_t private_length;
};

/* It must lead, now or later, to weft_ep_create() with the caller, or to weft_caller_reject(). */
typedef void (*weft_caller_handler_t)(void *arg, weft_caller_t *caller);

typedef struct weft_listener_params {
    size_t size;
    const char *host; /* an address of this host, or its name; "0.0.0.0" or "::" for all of them */
    uint32_t port;    /* 0 for any, within WEFT_TCP_PORTS */
    uint32_t backlog; /* how many callers may await an answer, while more queue; 0 for 128 */
    weft_caller_handler_t on_caller;
    void *arg;
} weft_listener_params_t;

/* Listens on a TCP port. It serves only to meet: the endpoints then use the best transport. */
int weft_listener_create(weft_worker_t *worker, const weft_listener_params_t *params,
                         weft_listener_t **listener);

/*
 * Stops listening, and rejects the callers that the handler has not seen. Those that it has seen
 * last until they are answered or the worker ends, and endpoints are not affected.
 */
void weft_listener_destroy(weft_listener_t *listener);

typedef struct weft_listener_info {
    size_t size;
    const struct sockaddr *address; /* these last as long as the listener */
    const char *name;               /* "HOST:PORT" */
    uint64_t port;
} weft_listener_info_t;

/* Says where a listener listens. */
int weft_listener_query(weft_listener_t *listener, weft_listener_info_t *info);

/* Turns a caller away, and frees it. `why` is a sentence for its error, or NULL. */
void weft_caller_reject(weft_caller_t *caller, const char *why);

/*
 * ---- Active messages ----
 *
 * Those of one endpoint arrive whole, once, in the order sent. `flags` may have WEFT_MORE.
 */

/* `data` is aligned to 8 bytes, and is valid until the handler returns. */
typedef void (*weft_am_handler_t)(void *arg, weft_ep_t *from, const void *data, size_t length);

/* Sets the handler of `id`, or removes it (NULL). A message with no handler is logged. */
int weft_am_handler_set(weft_worker_t *worker, uint32_t id, weft_am_handler_t handler, void *arg);

/* Sends up to WEFT_MAX_INJECT bytes now, or returns -EAGAIN: call weft_progress() and retry. */
int weft_am_inject(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags);

/* Sends a message of any size, waiting in line if need be. Done means the buffer is free. */
int weft_am_send(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags,
                 weft_op_t *op);

/* Like weft_am_send(), for one message gathered from `count` pieces. */
int weft_am_sendv(weft_ep_t *ep, uint32_t id, const struct iovec *iov, size_t count, uint32_t flags,
                  weft_op_t *op);

/* Sends an active message from any kind of buffer. It is the general form of weft_am_send(). */
int weft_am_send_ex(weft_ep_t *ep, uint32_t id, const weft_transfer_t *transfer, weft_op_t *op);

/* An active message, as a receiver sees it. `header` and `data` are aligned to 8 bytes. */
typedef struct weft_am {
    size_t size;
    weft_ep_t *from; /* NULL once the endpoint of a kept message has been closed or freed */
    const void *header;
    size_t header_length;
    const void *data; /* NULL if it waits with its sender, for weft_am_fetch() */
    size_t length;
} weft_am_t;

/* The message is gone when it returns. Data that waits is then refused, unless it was fetched. */
typedef void (*weft_am_receiver_t)(void *arg, weft_am_t *am);

/*
 * Sets the handler of `id` in its general form, which alone takes messages that have a header. The
 * data of such a message waits with its sender if it is long, and later messages do not wait for
 * it.
 */
int weft_am_receiver_set(weft_worker_t *worker, uint32_t id, weft_am_receiver_t receiver,
                         void *arg);

/* In a receiver: moves its message to one that lasts until it is fetched, released or refused. */
int weft_am_keep(weft_am_t *am, weft_am_t **kept);

/*
 * Gets a message's data into any kind of buffer. Longer data fills it, and gives -EMSGSIZE. The
 * message is gone after any result but -EINVAL.
 */
int weft_am_fetch(weft_am_t *am, const weft_transfer_t *transfer, weft_op_t *op);

/* Drops a message. Its sender sees it as received. */
void weft_am_release(weft_am_t *am);

/* Drops a message. If its data waits, the send fails with -EREMOTEIO. */
void weft_am_refuse(weft_am_t *am);

/*
 * ---- Tagged messages ----
 *
 * A message goes to the oldest receive that takes it, and a receive gets the oldest message that
 * it takes. Those of one endpoint are matched in the order sent, but may complete in any order.
 * Each carries a tag and `user`, which is any 64 bits; 0 costs least. `flags` may have WEFT_MORE
 * and, except in an inject, WEFT_SYNC.
 *
 * A send may stay open until a receive has matched it. A flush does not wait for that, but an
 * orderly close does. If the receiver closes first, the send fails with -ESHUTDOWN.
 */

/*
 * Sends up to WEFT_MAX_INJECT bytes now, or returns -EAGAIN. It also does that for as long as the
 * peer is full of messages that it has not received (WEFT_TAG_MEMORY), which never stops a send.
 */
int weft_tag_inject(weft_ep_t *ep, uint64_t tag, uint64_t user, const void *data, size_t length,
                    uint32_t flags);

/* Sends a message of any size. Done means that the buffer is free. */
int weft_tag_send(weft_ep_t *ep, uint64_t tag, uint64_t user, const void *data, size_t length,
                  uint32_t flags, weft_op_t *op);

/* Like weft_tag_send(), for one message gathered from `count` pieces. */
int weft_tag_sendv(weft_ep_t *ep, uint64_t tag, uint64_t user, const struct iovec *iov,
                   size_t count, uint32_t flags, weft_op_t *op);

/* Sends a tagged message from any kind of buffer. It is the general form of weft_tag_send(). */
int weft_tag_send_ex(weft_ep_t *ep, uint64_t tag, const weft_transfer_t *transfer, weft_op_t *op);

/* Which messages a receive takes. It is copied. */
typedef struct weft_tag_filter {
    weft_ep_t *from; /* NULL for any */
    uint64_t tag;
    uint64_t mask; /* the bits of the tag that must be equal */
} weft_tag_filter_t;

typedef struct weft_tag_info {
    weft_ep_t *from; /* NULL if the endpoint was closed or freed while the message waited */
    uint64_t tag;
    uint64_t user;
    uint64_t length; /* as it was sent */
} weft_tag_info_t;

/*
 * Receives one message. `info` may be NULL; it is Weft's like the buffer, and is set on a match.
 * A longer message fills the buffer, and gives -EMSGSIZE. When filter->from ends, the receive
 * fails with its status, unless a message that came before is there to take. An unused one starts
 * to connect, here and in a probe, so that its peer's death is noticed.
 */
int weft_tag_recv(weft_worker_t *worker, const weft_tag_filter_t *filter, void *data, size_t length,
                  weft_tag_info_t *info, weft_op_t *op);

/* Like weft_tag_recv(), for one message scattered over `count` pieces. */
int weft_tag_recvv(weft_worker_t *worker, const weft_tag_filter_t *filter, const struct iovec *iov,
                   size_t count, weft_tag_info_t *info, weft_op_t *op);

/* Receives a message into any kind of buffer. It is the general form of weft_tag_recv(). */
int weft_tag_recv_ex(weft_worker_t *worker, const weft_tag_filter_t *filter,
                     const weft_transfer_t *transfer, weft_op_t *op);

/*
 * Describes the message that a receive would take now; -ENOMSG if it would wait. It makes no
 * progress. Unless `claim` is NULL, the message becomes the caller's, for one of the next calls.
 */
int weft_tag_probe(weft_worker_t *worker, const weft_tag_filter_t *filter, weft_tag_info_t *info,
                   weft_msg_t **claim);

/* Receives a claimed message, which is gone after any result but -EINVAL. */
int weft_msg_recv(weft_msg_t *msg, const struct iovec *iov, size_t count, weft_op_t *op);

/* Receives a claimed message into any kind of buffer. It is the general form of weft_msg_recv(). */
int weft_msg_recv_ex(weft_msg_t *msg, const weft_transfer_t *transfer, weft_op_t *op);

/* Drops a claimed message. Its sender sees it as received. */
void weft_msg_release(weft_msg_t *msg);

/*
 * Takes back a receive that has not been matched. On 0 its op and buffer are the caller's at once,
 * and no callback follows. On -EBUSY it is too late, and the receive goes on.
 */
int weft_tag_withdraw(weft_op_t *op);

/* ---- Cancelling. The callback always follows, in a later weft_progress(). ---- */

/*
 * Withdraws an open operation that has had no effect: a receive that has not been matched, or
 * anything that is still queued. On 0 it fails with -ECANCELED. WEFT_PENDING is for a send whose
 * data waits for its receiver: that fails so too, unless the receiver has taken the message first.
 * On -EBUSY it is too late, and the operation goes on.
 */
int weft_op_cancel(weft_op_t *op);

/*
 * Ends an open operation with -ETIMEDOUT unless it completes within so many nanoseconds, which may
 * be 0. It may by then have had its effect, or part of it. If the peer or a card still uses its
 * buffer a second later, its endpoint ends too, as nothing else frees the buffer. A later call
 * replaces the deadline. Until the callback, `done` and `arg` hold values of Weft's.
 */
int weft_op_deadline(weft_op_t *op, uint64_t nanoseconds);

/* ---- Regions and keys. A region belongs to a context, and these calls to any thread. ---- */

/* What peers may do to a region. */
enum {
    WEFT_ACCESS_READ = 1 << 0,
    WEFT_ACCESS_WRITE = 1 << 1,
    WEFT_ACCESS_ATOMIC = 1 << 2,
};

enum {
    /* The region is `dmabuf_fd` from `dmabuf_offset` on. Only cards reach it, and `address` is
     * just the number by which peers name its first byte. */
    WEFT_MEM_DMABUF = 1 << 0,
    /* All its atomics are done by processors, never by a card. So they are also atomic against
     * the owner's own atomic instructions, but those of other hosts take the owner's processor. */
    WEFT_MEM_CPU_ATOMICS = 1 << 1,
    /* weft_mem_alloc() replaces whatever is mapped at `address`, such as a reservation. */
    WEFT_MEM_REPLACE = 1 << 2,
};

typedef struct weft_mem_params {
    size_t size;
    void *address; /* for weft_mem_alloc(): NULL, or the start of the free pages to use */
    size_t length;
    uint32_t access; /* WEFT_ACCESS_*; 0 for a region that only speeds up local buffers */
    uint32_t flags;  /* WEFT_MEM_* */
    uint64_t dmabuf_offset;
    int64_t dmabuf_fd;
    /* For weft_mem_alloc(): a weft_memory_type_t. It uses the thread's current GPU, or the first.
     */
    uint64_t memory_type;
} weft_mem_params_t;

/* Registers the caller's memory, which must stay mapped until it is released. */
int weft_mem_register(weft_context_t *context, const weft_mem_params_t *params, weft_mem_t **mem);

/* Allocates and registers zeroed memory near the calling thread. Peers on this host map it. */
int weft_mem_alloc(weft_context_t *context, const weft_mem_params_t *params, weft_mem_t **mem);

/* The first byte of a region. */
void *weft_mem_address(const weft_mem_t *mem);

/*
 * Releases a region, which no peer reaches afterwards. No open local operation may name it. A card
 * keeps its key until the open operations on plain buffers within it have completed.
 */
void weft_mem_release(weft_mem_t *mem);

/*
 * Drops the cached registrations of a range, and stops watching those of its mappings that then
 * have none. No program needs that for right data. It frees the mapping for the program's own
 * userfaultfd.
 */
int weft_mem_invalidate(weft_context_t *context, const void *address, size_t length);

/* The region's key: at most WEFT_MAX_KEY bytes to send to peers, which last as long as it does. */
int weft_rkey_pack(weft_mem_t *mem, const void **key, size_t *length);

/* Makes a key usable on one endpoint to the region's owner, by that endpoint's thread. */
int weft_rkey_unpack(weft_ep_t *ep, const void *key, size_t length, weft_rkey_t **rkey);

/* Frees a key, after the operations that use it; before or after the endpoint is closed. */
void weft_rkey_release(weft_rkey_t *rkey);

/*
 * Where this process has `address` of a peer's region, until the key is released. -EOPNOTSUPP
 * unless the peer is on this host and the region is from weft_mem_alloc(). -EAGAIN while the
 * endpoint is connecting, which this starts.
 */
int weft_rkey_pointer(weft_ep_t *ep, weft_rkey_t *rkey, uint64_t address, void **pointer);

/*
 * ---- Remote memory ----
 *
 * `address` is in the owner's address space. Operations are not ordered among each other, or with
 * messages, except by weft_ep_fence() and weft_ep_flush(). A call fails at once, and harms nothing,
 * with -ERANGE outside the region, -EACCES without the right, and -EINVAL for a misaligned atomic.
 * A released key fails its operation with -ENOKEY, or the next flush or close if the operation was
 * done before the owner saw it. The endpoint goes on, unless it is a card that refuses the key.
 * `flags` may have WEFT_MORE.
 */

/* Writes up to WEFT_MAX_INJECT bytes now, or returns -EAGAIN. */
int weft_put_inject(weft_ep_t *ep, const void *data, size_t length, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags);

/*
 * Writes to a peer's region. Done means that the buffer is free. The data has arrived once a later
 * flush has completed.
 */
int weft_put(weft_ep_t *ep, const void *data, size_t length, uint64_t address, weft_rkey_t *rkey,
             uint32_t flags, weft_op_t *op);

/* Reads from a peer's region. Done means that the data is in the buffer. */
int weft_get(weft_ep_t *ep, void *data, size_t length, uint64_t address, weft_rkey_t *rkey,
             uint32_t flags, weft_op_t *op);

/* Writes to a peer's region from any kind of buffer. It is the general form of weft_put(). */
int weft_put_ex(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, const weft_transfer_t *transfer,
                weft_op_t *op);

/* Reads a peer's region into any kind of buffer. It is the general form of weft_get(). */
int weft_get_ex(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, const weft_transfer_t *transfer,
                weft_op_t *op);

typedef enum weft_atomic_op {
    WEFT_ATOMIC_ADD,
    WEFT_ATOMIC_AND,
    WEFT_ATOMIC_OR,
    WEFT_ATOMIC_XOR,
    WEFT_ATOMIC_SWAP,
    WEFT_ATOMIC_CAS, /* stores `value` if the word equals `compare` */
    /* No card has those below, so they take the owner's processor unless the region is mapped. */
    WEFT_ATOMIC_MUL,
    WEFT_ATOMIC_MIN, /* of signed integers */
    WEFT_ATOMIC_MAX,
    WEFT_ATOMIC_UMIN, /* of unsigned ones */
    WEFT_ATOMIC_UMAX,
    WEFT_ATOMIC_LAND, /* logical: they store 0 or 1 */
    WEFT_ATOMIC_LOR,
    WEFT_ATOMIC_LXOR,
    WEFT_ATOMIC_FADD, /* the word and `value` are the bits of a float or a double */
    WEFT_ATOMIC_FMUL,
    WEFT_ATOMIC_FMIN,
    WEFT_ATOMIC_FMAX,
} weft_atomic_op_t;

/* It is atomic against all of Weft's atomics of the same width, over any transport. */
typedef struct weft_atomic_operands {
    weft_atomic_op_t op;
    uint32_t width; /* 4 or 8 bytes, to which the word is aligned */
    uint64_t value;
    uint64_t compare;
} weft_atomic_t;

/* Updates a peer's word. It has done so once a later flush has completed. `atomic` is copied. */
int weft_atomic(weft_ep_t *ep, const weft_atomic_t *atomic, uint64_t address, weft_rkey_t *rkey,
                uint32_t flags, weft_op_t *op);

/* Updates and reads a peer's word. When it is done, `old`, of its width, has the word as it was. */
int weft_atomic_fetch(weft_ep_t *ep, const weft_atomic_t *atomic, void *old, uint64_t address,
                      weft_rkey_t *rkey, uint32_t flags, weft_op_t *op);

/* Puts later operations and messages after earlier puts, gets and atomics. It never pends. */
int weft_ep_fence(weft_ep_t *ep);

/* ---- Memory domains: local buffers that the processor may not be able to touch ---- */

/* Each with what a buffer's `context` is. */
typedef enum weft_domain_type {
    WEFT_DOMAIN_HOST,    /* ordinary memory; none */
    WEFT_DOMAIN_RDMA,    /* a region, such as a dma-buf, that only a card touches; its weft_mem_t */
    WEFT_DOMAIN_FOREIGN, /* the caller's own; whatever its callbacks want */
} weft_domain_type_t;

/* What is left of an operation's buffer, and where it is about to be posted. */
typedef struct weft_translation {
    size_t size;
    void *context;
    uint64_t address;
    size_t length;
    void *verbs_pd; /* struct ibv_pd * */
    void *verbs_qp; /* struct ibv_qp *; NULL if the queue pair was made through DevX */
} weft_translation_t;

/* A piece of memory that is registered in that protection domain. Weft uses `lkey`. */
typedef struct weft_keyed_iov {
    uint64_t address;
    size_t length;
    uint32_t lkey, rkey;
} weft_keyed_iov_t;

/*
 * The callbacks run on the worker's thread, perhaps inside the call that starts the operation, and
 * must not call Weft. A negative errno fails that operation alone. One may run again for the same
 * bytes, when the link had no room for them.
 */
typedef struct weft_domain_params {
    size_t size;
    const char *name;
    void *arg;
    /* For a card. Fills pieces that cover the start of the range, or all of it, and returns their
     * number; or -EOPNOTSUPP to have pull and push used. The keys last until the operation ends. */
    int (*translate)(void *arg, const weft_translation_t *translation, weft_keyed_iov_t *pieces,
                     size_t capacity);
    /* For other transports: they copy out of the domain, and into it, and return 0. */
    int (*pull)(void *arg, void *context, uint64_t address, void *to, size_t length);
    int (*push)(void *arg, void *context, uint64_t address, const void *from, size_t length);
} weft_domain_params_t;

/* Adds a foreign domain. It needs `translate`, or `pull` and `push`, or all three. */
int weft_domain_register(weft_context_t *context, const weft_domain_params_t *params,
                         weft_domain_t **domain);

/* Frees a domain, after the operations that use it have completed. */
void weft_domain_unregister(weft_domain_t *domain);

/*
 * Returns how many domains entry `transport` of the transport table supports, and lists up to
 * `capacity` of them. `domains` may be NULL.
 */
int weft_domain_query(weft_context_t *context, size_t transport, weft_domain_t **domains,
                      size_t capacity);

/* The kind of a domain. */
weft_domain_type_t weft_domain_type(const weft_domain_t *domain);

/* The name of a domain, which lasts as long as it does. */
const char *weft_domain_name(const weft_domain_t *domain);

/* Like weft_put(), with the local buffer in a domain. The struct is copied. */
int weft_domain_put(weft_ep_t *ep, const weft_domain_buffer_t *from, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags, weft_op_t *op);

/* Like weft_get(), with the local buffer in a domain. The struct is copied. */
int weft_domain_get(weft_ep_t *ep, const weft_domain_buffer_t *to, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags, weft_op_t *op);

/* ---- Device events ---- */

/* Each with what its `resource` is. */
typedef enum weft_event_type {
    WEFT_EVENT_LAST_WQE_REACHED, /* a QP number */
    WEFT_EVENT_QP_ERROR,         /* the number of a QP, or of a work queue */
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
