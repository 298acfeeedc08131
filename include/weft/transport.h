/*
 * The transport interface: what a component implements, and what the core calls.
 *
 * A component finds devices. A worker opens an interface on a device. An interface has links:
 * reliable, ordered, two-way streams of segments, each with an 8-bit id. The core builds
 * endpoints, messages of any size and the orderly goodbye on top of them.
 *
 * Operations are called by one thread at a time, which is called the worker's here, though it may
 * be Weft's background thread. Upcalls, handlers and completions run only
 * from `progress` or from a task on the worker's queue, and may call any operation on any link.
 */
#ifndef WEFT_TRANSPORT_H
#define WEFT_TRANSPORT_H

#include <stdbool.h>

#include <weft/tl/async.h>
#include <weft/tl/copy.h>
#include <weft/tl/env.h>
#include <weft/tl/events.h>
#include <weft/tl/hash.h>
#include <weft/tl/log.h>
#include <weft/tl/memory.h>
#include <weft/tl/queue.h>
#include <weft/tl/wire.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    WEFT_TL_ABI = 2,
    WEFT_TL_IDS = 256, /* the core never sends the last, which a transport may use itself */
    WEFT_TL_MIN_SEGMENT = WEFT_MAX_INJECT + 64, /* every link carries segments this long */
    WEFT_TL_MAX_SEGMENT = (1 << 20) + 64,       /* and none carries longer ones */
    WEFT_TL_MAX_IOV = 16,                       /* the most pieces that `sendv` is given */
    WEFT_TL_MAX_ADDRESS = 224,
    WEFT_TL_MAX_WIRE = 15,  /* the longest name of a wire protocol */
    WEFT_TL_MAX_TABLES = 4, /* of settings, in one component */
    WEFT_TL_WHY = 320,      /* room for one sentence */
    /* A peer is silent after this many ticks without a sign of life from its event thread.
     * Counting ticks, not time, lets a job that was suspended as a whole resume. */
    WEFT_TL_SILENT_TICKS = 8,
    /* Another flag of `send` and `sendv`, for a device that `batches`. The transport may keep its
     * copy in the process, to share a system call, and return WEFT_PENDING. It then sends it soon,
     * raises link->handed_over past it, and calls `writable`. The application's send is open until
     * then. */
    WEFT_TL_MAY_BATCH = 1 << 9,
    WEFT_TL_AS_SEGMENT = 64,                        /* a result of `put` */
    WEFT_TL_FOLLOWED = WEFT_TL_MAY_BATCH | 1 << 11, /* and another is expected at once */
};

typedef struct weft_tl_iface weft_tl_iface_t;
typedef struct weft_tl_link weft_tl_link_t;
typedef struct weft_tl_component weft_tl_component_t;

/* Counts the parts of an operation that a transport still holds. */
typedef struct weft_tl_completion weft_tl_completion_t;
struct weft_tl_completion {
    void (*done)(weft_tl_completion_t *completion);
    uint32_t parts; /* a transport adds one for each call that it accepts with WEFT_PENDING */
    int32_t status; /* the first failure */
};

static inline void weft_tl_complete(weft_tl_completion_t *completion, int status)
{
    if (completion->status == 0)
        completion->status = status;
    if (--completion->parts == 0)
        completion->done(completion);
}

/* One component on one device. */
typedef struct weft_tl_device {
    const weft_tl_component_t *component;
    char name[96];
    char why[WEFT_TL_WHY]; /* empty if it is usable, else why not */
    char detail[WEFT_TL_WHY];
    const char *features; /* as in weft_transport_info_t, or NULL; it outlives the device */
    char cpus[256];       /* the CPUs near it, as "0-7,16-23"; empty if unknown */
    uint64_t network;     /* a worker opens one device for each wire protocol and network */
    uint64_t mbits;       /* breaks ties between devices that are equally near */
    uint64_t caps;        /* WEFT_CAP_* */
    uint32_t max_inline;
    uint32_t max_segment;
    /* With WEFT_CAP_RMA: from this length, reading a message beats sending it. It must be 0, for
     * never, if the peer could still read the buffer of a send that has ended with its link. */
    uint32_t rndv_min;
    uint32_t atomics;         /* those that `atomic` takes: see weft_tl_atomic_bit() */
    weft_tl_memory_t *memory; /* with WEFT_CAP_ZCOPY or WEFT_CAP_RMA */
    void *verbs_context;
    void *verbs_pd;
    void *data;         /* the component's own */
    uint32_t max_keyed; /* if not 0, the longest put or get with WEFT_TL_KEYED that it takes */
    bool batches;       /* see WEFT_TL_MAY_BATCH */
    bool scales;        /* its links cost so little that it takes the peers past a `budget` */
} weft_tl_device_t;

/* What a component is told while it looks for devices. */
typedef struct weft_tl_probe {
    weft_env_t *env;
    size_t wanted_count; /* the entries of WEFT_NET_DEVICES; with none, the component chooses */
    char **wanted;
    bool *matched; /* the component sets matched[i] if wanted[i] names a device of its own */
    /* A component sets this if a setting insists on what it cannot have. weft_open() then fails. */
    char refusal[WEFT_TL_WHY];
} weft_tl_probe_t;

/* Adds a zeroed device to the table, for the component to fill in. NULL if out of memory. */
weft_tl_device_t *weft_tl_device_add(weft_tl_probe_t *probe, const char *name);

/* Says whether WEFT_NET_DEVICES has an entry `name`, and marks that entry as matched. */
bool weft_tl_device_wanted(weft_tl_probe_t *probe, const char *name);

/* How a transport calls the core. */
typedef struct weft_tl_upcalls {
    /* A peer has connected. On 0 the core has set `owner` and `handlers`, and will close the
     * link some day. Otherwise the transport disposes of it with no further upcall. */
    int (*accepted)(weft_tl_link_t *link);
    /* There may be room again. It follows every -EAGAIN, unless `failed` or `close` does. */
    void (*writable)(weft_tl_link_t *link);
    /* The link is dead, and all that had arrived was delivered. At most once, not after `close`. */
    void (*failed)(weft_tl_link_t *link, int status, const char *why);
    /* It follows `close`, after the link's last completion. The transport then frees the link. */
    void (*closed)(weft_tl_link_t *link);
    /* Where the core would copy the link's next segment to, or NULL. The transport may put it there
     * and deliver it from there, unaligned. The place lasts until then, or until `closed`. */
    void *(*direct_receive)(weft_tl_link_t *link, uint32_t id, size_t length);
    /* Locked memory is short. The core gives up the registrations that it has cached, and says
     * whether there were any, and so whether to try again. Any operation may call this one. */
    bool (*evict)(weft_tl_iface_t *iface);
    /* From any thread, after posting a task that will call `accepted`. Without it, a peer cannot
     * connect until the application makes progress. */
    void (*called)(weft_tl_iface_t *iface);
    /* Says whether anything waits on the peer. It changes nothing, and calls nothing. */
    bool (*awaits)(weft_tl_link_t *link);
} weft_tl_upcalls_t;

/* What a worker lends to its interfaces. */
typedef struct weft_tl_worker {
    weft_env_t *env;
    weft_queue_t *queue;
    const weft_tl_upcalls_t *up;
    uint64_t id; /* random, and no secret */
    int32_t cpu; /* where it runs, for weft_memory_place() */
    bool spare;  /* during `open`: the interface is for further lanes, and should be frugal */
} weft_tl_worker_t;

/* Takes one segment from `recall`. */
typedef void (*weft_tl_show_t)(void *arg, uint32_t id, const void *data, size_t length);

/*
 * The calls that send take a whole segment (0 or WEFT_PENDING) or nothing (-EAGAIN), and return
 * nothing else: a link that is not yet connected, or is broken, answers -EAGAIN. A segment that
 * was taken without WEFT_MORE reaches the peer with no further call. The accepting side of a
 * link sends only after it has received.
 */
typedef struct weft_tl_ops {
    size_t size; /* its sizeof */

    /* Copies and sends up to link->max_segment bytes. */
    int (*send)(weft_tl_link_t *link, uint32_t id, const void *data, size_t length, uint32_t flags);
    /* The same from pieces, which may be empty, and whose lengths add up to `length`. */
    int (*sendv)(weft_tl_link_t *link, uint32_t id, const struct iovec *iov, size_t count,
                 size_t length, uint32_t flags);
    /* Sends from registered memory (WEFT_PENDING). Only with WEFT_CAP_ZCOPY. */
    int (*send_zcopy)(weft_tl_link_t *link, uint32_t id, const void *data, size_t length,
                      uint32_t lkey, uint32_t flags, weft_tl_completion_t *completion);
    /* Lends the place from which the next segment will leave, for the core to pack `length` bytes
     * into; NULL stands for -EAGAIN. `commit` of that length sends it. Without it, the place is
     * given up at the next operation. If both are NULL, the core packs elsewhere and calls `send`.
     */
    void *(*reserve)(weft_tl_link_t *link, size_t length);
    void (*commit)(weft_tl_link_t *link, uint32_t id, size_t length, uint32_t flags);
    /* 0 if a segment of WEFT_TL_MIN_SEGMENT bytes would be taken now. */
    int (*room)(weft_tl_link_t *link);
    /* Completes when all that was sent is in the peer's memory: 0, WEFT_PENDING or -EAGAIN.
     * If it is NULL, the core asks the peer instead. */
    int (*flush)(weft_tl_link_t *link, weft_tl_completion_t *completion);

    /* Delivers, completes and unblocks, a bounded amount; returns how much. It is called only
     * while the core holds a link of the interface. */
    int (*progress)(weft_tl_iface_t *iface);
    /* Makes iface->fd, or a task, wake the worker when `progress` has work; or -EBUSY. */
    int (*arm)(weft_tl_iface_t *iface);

    /* 0 if the interface with this address may be reachable, else an error from weft_fail(). */
    int (*reach)(weft_tl_iface_t *iface, const void *address, size_t length);
    /* Starts to connect to an address that `reach` accepted. It does not wait for the peer. */
    int (*connect)(weft_tl_iface_t *iface, const void *address, size_t length,
                   weft_tl_link_t **link);
    /* Delivers nothing more, tells the peer, and leads to `closed` within twice
     * WEFT_CLOSE_TIMEOUT. With `linger`, what was sent first gets that timeout to arrive. */
    void (*close)(weft_tl_link_t *link, bool linger);
    /* Called once the core holds no link of the interface. */
    void (*destroy)(weft_tl_iface_t *iface);

    /*
     * With WEFT_CAP_RMA; the core does by messages whatever these do not. Besides the results of
     * a send, they may refuse one operation with an error from weft_fail(). A fault that the peer's
     * side finds fails the link. -EOPNOTSUPP asks for messages, now and later, with this key.
     */

    /* Prepares remote->key, which the memory link->peer_memory made, for use on this link. */
    int (*attach)(weft_tl_link_t *link, weft_tl_remote_t *remote);
    /* Undoes it, perhaps after the link has gone. May be NULL. */
    void (*detach)(weft_tl_remote_t *remote);
    /* Up to link->max_copy bytes; with WEFT_TL_KEYED, up to WEFT_TL_MAX_KEYED and the device's
     * max_keyed. A put that is not keyed never pends, and may have no completion. It may return
     * WEFT_TL_AS_SEGMENT: it then takes effect before the peer delivers the next segment. */
    int (*put)(weft_tl_link_t *link, const weft_tl_rma_t *rma, weft_tl_completion_t *completion);
    int (*get)(weft_tl_link_t *link, const weft_tl_rma_t *rma, weft_tl_completion_t *completion);
    /* The old value goes to rma->local, unless that is NULL; it then never pends. */
    int (*atomic)(weft_tl_link_t *link, const weft_tl_rma_t *rma, const weft_atomic_t *atomic,
                  weft_tl_completion_t *completion);
    /* Makes later operations take effect after earlier ones. NULL if they always do. */
    int (*fence)(weft_tl_link_t *link);

    /* The `qp_state` of weft_ep_info_t, without waiting for the card. May be NULL. */
    const char *(*qp_state)(weft_tl_link_t *link);

    /* Clears link->dozing. NULL if the transport never sets that. */
    void (*rouse)(weft_tl_link_t *link);

    /* For striping and failover. Any of them may be NULL. */

    /* Names up to `most` ways to an address that share no hardware, best first, and returns how
     * many. The names outlive the interface. With none, `connect` is the one way. */
    size_t (*ways)(weft_tl_iface_t *iface, const void *address, size_t length, const char **names,
                   size_t most);
    /* Like `connect`, by one of those alone. */
    int (*connect_by)(weft_tl_iface_t *iface, const void *address, size_t length, const char *way,
                      weft_tl_link_t **link);
    /* Like `close` without `linger`, but until `closed` it still delivers whatever the peer has
     * been told has arrived. */
    void (*halt)(weft_tl_link_t *link);
    /* Shows the last segments that were sent, oldest first, from at least the first that the peer
     * might not deliver after a `halt`. The data of a `send_zcopy` is NULL. With this, the core
     * keeps no copies of its own. */
    void (*recall)(weft_tl_link_t *link, weft_tl_show_t show, void *arg);
} weft_tl_ops_t;

/* The head of a transport's interface struct. The component's `open` fills all of it. */
struct weft_tl_iface {
    const weft_tl_ops_t *ops;
    weft_tl_worker_t *worker;
    const weft_tl_device_t *device;
    int fd; /* joins the worker's descriptor, or -1 */
    uint32_t address_length;
    uint8_t address[WEFT_TL_MAX_ADDRESS]; /* starts with a version byte; little-endian */
    /* NULL, or the sentence that says why it has declined a link. The core sets `may_decline` for a
     * `connect` if a device that `scales` also reaches the peer. The call, or the link before it is
     * connected, may then fail with -EDQUOT, and the core goes on to the next way. */
    const char *budget;
    bool may_decline;
};

typedef struct weft_tl_handler {
    weft_am_handler_t run;
    void *arg;
} weft_tl_handler_t;

/* The head of a transport's link struct. */
struct weft_tl_link {
    const weft_tl_handler_t *handlers; /* set by the core: WEFT_TL_IDS of them */
    weft_ep_t *owner;                  /* set by the core */
    weft_tl_iface_t *iface;
    uint64_t sent; /* the transport counts each segment that it takes */
    uint64_t received;
    uint64_t handed_over; /* if it batches: so many of those sent would outlive the process */
    /* The core sets it in a handler when the application has no receive left, so that a next
     * message would be copied twice. A transport may clear it, and leave those to the next poll. */
    bool out_of_receives;
    /* A transport with many peers may set it once `awaits` has said no, and then look for the
     * peer's death only rarely. It clears it at the link's next operation or segment. */
    bool dozing;
    /* Of a link that has failed: the peer has refused an operation, and done none from that on. */
    bool refused;
    /* Any operation may change it. A segment that has become too long is refused with -EAGAIN. */
    uint32_t max_segment;
    uint32_t qp_num;
    void *verbs_qp;       /* struct ibv_qp *, or NULL */
    uint64_t peer_memory; /* the id of the peer's weft_tl_memory_t; final after the first segment */
    size_t max_copy;
    const char *way; /* which of the interface's `ways` it takes, once it is connected; or NULL */
    uint64_t atomics_done; /* those of its atomics that are known to have been done */
};

/* Hands a segment to the core. `data` is aligned to 8 bytes. */
static inline void weft_tl_deliver(weft_tl_link_t *link, uint8_t id, const void *data,
                                   size_t length)
{
    const weft_tl_handler_t *handler = &link->handlers[id];

    link->received++;
    handler->run(handler->arg, link->owner, data, length);
}

/* A module weft_tl_NAME.so exports one of these as `weft_tl_component`. */
struct weft_tl_component {
    uint32_t abi; /* WEFT_TL_ABI: a module of any other version is refused */
    int32_t rank; /* lower is better: self 10, shm 20, rc_mlx5 30, dc_mlx5 45, tcp 90 */
    const char *name;
    const char *wire;    /* components with one wire protocol talk to each other */
    const char *purpose; /* when it is chosen, for weft-info --why */
    /* Adds its devices, usable or not. With none to add, it fails through weft_fail(). */
    int (*probe)(weft_tl_probe_t *probe);
    /* Frees what `probe` put in device->data, if it put anything. May be NULL. */
    void (*release)(weft_tl_device_t *device);
    int (*open)(weft_tl_worker_t *worker, const weft_tl_device_t *device, weft_tl_iface_t **iface);
    const void *extension; /* what a header of its own, such as weft/mlx5.h, calls; or NULL */
    /* Its tables of settings, or NULL. A setting that several components list exists once. */
    const weft_tl_setting_t *settings[WEFT_TL_MAX_TABLES];
};

#ifdef __cplusplus
}
#endif

#endif
