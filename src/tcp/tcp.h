/*
 * What the files of the tcp transport share. docs/tcp.md describes the bytes on the wire.
 *
 * The worker reads and writes a link's socket. The event thread makes connections, keeps the
 * heartbeat, and writes what the worker has left behind. A thread that needs both the
 * dispatcher's lock and a link's `tx.lock` takes the dispatcher's first.
 */
#ifndef WEFT_TCP_H
#define WEFT_TCP_H

#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>

#include <weft/transport.h>

enum {
    WEFT_TCP_VERSION = 1,
    WEFT_TCP_HEADER = 8,   /* of a frame; all zeros is a heartbeat */
    WEFT_TCP_INLINE = 248, /* up to here, a copy beside the header costs less than a gather */
    WEFT_TCP_SEGMENT = 256 * 1024 + 64,
    WEFT_TCP_BUFFER = WEFT_TCP_SEGMENT + 2 * WEFT_TCP_HEADER, /* a frame and the next header */
    WEFT_TCP_SPARES = 4,  /* unused buffers that an interface keeps */
    WEFT_TCP_IPS = 8,     /* in an address, besides loopback */
    WEFT_TCP_LOCALS = 64, /* addresses of this host that are known to be its own */
    WEFT_TCP_SECRET = 16,
    WEFT_TCP_GREETING = 16 + WEFT_TCP_SECRET,
    WEFT_TCP_PLACE = INET6_ADDRSTRLEN + 16, /* room for "ADDRESS port PORT" */
};

/* IPv4 addresses are kept mapped into IPv6. */
typedef struct in6_addr weft_tcp_ip_t;

typedef union weft_tcp_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} weft_tcp_sockaddr_t;

typedef struct weft_tcp_device {
    weft_tcp_ip_t loopback;
    uint32_t count; /* of `ips`, which peers on other hosts are told */
    weft_tcp_ip_t ips[WEFT_TCP_IPS];
    weft_tcp_ip_t masks[WEFT_TCP_IPS];
    uint32_t local_count;
    weft_tcp_ip_t locals[WEFT_TCP_LOCALS];
} weft_tcp_device_t;

/* The two halves of a handshake, both random and both in the address. */
typedef struct weft_tcp_secrets {
    uint8_t token[WEFT_TCP_SECRET]; /* what a caller must present */
    uint8_t proof[WEFT_TCP_SECRET]; /* what the right process answers */
} weft_tcp_secrets_t;

/* How to reach a peer: its addresses that are worth trying from here, best first. */
typedef struct weft_tcp_route {
    weft_tcp_secrets_t secrets;
    uint16_t port;
    uint32_t count;
    weft_tcp_ip_t ips[WEFT_TCP_IPS];
} weft_tcp_route_t;

typedef struct weft_tcp_iface {
    weft_tl_iface_t tl; /* its `fd` is an epoll set of the open links */
    weft_env_t *env;
    const weft_tcp_device_t *device;
    weft_tcp_secrets_t secrets;
    uint64_t tick; /* the peer timeout over WEFT_TL_SILENT_TICKS; 0 if it is off */
    uint64_t close_timeout;
    uint16_t port;
    weft_list_t exit_node;

    /* The worker's own. */
    weft_list_t open;  /* links, by `open_node` */
    weft_list_t dirty; /* links that hold a send buffer, by `dirty_node` */
    uint64_t epoch;    /* counts calls of progress */
    uint32_t spare_count;
    uint8_t *spares[WEFT_TCP_SPARES];

    /* A timerfd, which a worker can start without taking the dispatcher's lock. */
    weft_watch_t backstop;
    int backstop_fd;
    atomic_bool backstop_running;

    /* Under the dispatcher's lock. */
    weft_list_t links;   /* all of them, by `node` */
    weft_list_t callers; /* connections that have not presented the token yet, oldest first */
    uint32_t caller_count;
    int listen_fd;
    weft_watch_t listener;
    weft_timer_t listener_pause;
    bool accept_failing;
} weft_tcp_iface_t;

/* Bytes that were taken from the core, but not yet by the socket. */
typedef struct weft_tcp_tx {
    pthread_mutex_t lock; /* guards all but `due`; the event thread only ever tries it */
    uint8_t *buffer;      /* or NULL; only the worker changes it */
    uint32_t head, tail;  /* both 0 if it is empty; `tail` is the end of a frame */
    uint32_t beat_owed;   /* the bytes of a heartbeat that go before the buffer's */
    int error;            /* the errno that ended writing */
    bool blocked;         /* the core is owed a `writable` */
    uint32_t streak;      /* writes in quick succession */
    uint64_t epoch;       /* the interface's, at the last of them */
    uint64_t written_at;
    atomic_bool due; /* the event thread has to see the buffer out; changed under the lock */
} weft_tcp_tx_t;

typedef enum weft_tcp_state {
    WEFT_TCP_NEW, /* connecting, or accepted and not yet shown to the core */
    WEFT_TCP_OPEN,
    WEFT_TCP_FAILED,
    WEFT_TCP_CLOSING,
} weft_tcp_state_t;

/* The event thread's state while it connects. */
typedef struct weft_tcp_dial {
    weft_tcp_route_t route;
    uint32_t index; /* of the address being tried */
    uint32_t hang_ups;
    bool greeted;
    uint32_t have;
    uint8_t reply[WEFT_TCP_GREETING];
} weft_tcp_dial_t;

typedef struct weft_tcp_link {
    weft_tl_link_t tl;
    weft_tcp_iface_t *iface;
    int fd; /* changes only under the dispatcher's lock, and never while the link is open */
    weft_tcp_tx_t tx;
    atomic_bool heard; /* set by each read, cleared by each tick; it orders nothing */
    weft_task_t task;

    /* The worker's own. */
    uint8_t *rx;      /* holds the start of a frame, or is NULL */
    uint8_t *landing; /* takes that frame's payload in place of `rx`, or is NULL */
    uint32_t rx_length, landed;
    weft_tcp_state_t state;
    weft_list_t open_node, dirty_node;

    /* Under the dispatcher's lock. */
    weft_list_t node;
    weft_watch_t watch;
    weft_timer_t timer; /* ticks while connecting and open; polls while lingering */
    weft_timer_t beat;
    uint64_t beat_period;
    uint32_t silent_ticks;
    uint64_t linger_until, linger_step;
    weft_tcp_dial_t *dial; /* NULL on the accepting side, and once connected */
    int status;            /* a failure for the worker to report */
    char why[WEFT_TL_WHY];
    char place[WEFT_TCP_PLACE]; /* the peer, for messages */
} weft_tcp_link_t;

static inline weft_tcp_iface_t *weft_tcp_iface(weft_tl_iface_t *iface)
{
    return weft_container_of(iface, weft_tcp_iface_t, tl);
}

static inline weft_tcp_link_t *weft_tcp_link(weft_tl_link_t *link)
{
    return weft_container_of(link, weft_tcp_link_t, tl);
}

/* Frames are padded, so that every payload in a buffer is aligned. */
static inline size_t weft_tcp_frame_size(size_t length)
{
    return WEFT_TCP_HEADER + ((length + 7) & ~(size_t)7);
}

extern const weft_tl_component_t weft_tcp_component;

/* device.c */
int weft_tcp_probe(weft_tl_probe_t *probe);

/* address.c */
weft_tcp_ip_t weft_tcp_ip_of(const struct sockaddr *address);
socklen_t weft_tcp_sockaddr(const weft_tcp_ip_t *ip, uint16_t port, weft_tcp_sockaddr_t *address);
bool weft_tcp_ip_among(const weft_tcp_ip_t *ip, const weft_tcp_ip_t *ips, size_t count);
bool weft_tcp_ip_is_loopback(const weft_tcp_ip_t *ip);
const char *weft_tcp_ip_text(const weft_tcp_ip_t *ip, char text[INET6_ADDRSTRLEN]);
void weft_tcp_place(const weft_tcp_ip_t *ip, uint16_t port, char place[WEFT_TCP_PLACE]);
void weft_tcp_address_pack(weft_tcp_iface_t *iface);
int weft_tcp_route(const weft_tcp_iface_t *iface, const void *address, size_t length,
                   weft_tcp_route_t *route);
/* The greeting is the handshake's one message in each direction. */
bool weft_tcp_greeting_send(int fd, const uint8_t *secret, uint64_t tick);
bool weft_tcp_greeting_valid(const uint8_t *greeting, const uint8_t *secret, uint64_t *tick);

/* iface.c: buffers of WEFT_TCP_BUFFER bytes, for the worker's thread. */
uint8_t *weft_tcp_buffer_get(weft_tcp_iface_t *iface);
void weft_tcp_buffer_put(weft_tcp_iface_t *iface, uint8_t **buffer);

/* listen.c, under the dispatcher's lock. */
int weft_tcp_listen(weft_tcp_iface_t *iface);
void weft_tcp_listen_stop(weft_tcp_iface_t *iface);

/* dial.c */
int weft_tcp_connect(weft_tl_iface_t *tl, const void *address, size_t length,
                     weft_tl_link_t **result);

/* exit.c */
void weft_tcp_exit_add(weft_tcp_iface_t *iface);
void weft_tcp_exit_remove(weft_tcp_iface_t *iface);

/* link.c, under the dispatcher's lock. */
weft_tcp_link_t *weft_tcp_link_new(weft_tcp_iface_t *iface);
int weft_tcp_link_connected(weft_tcp_link_t *link, uint64_t peer_tick);
void weft_tcp_link_drop_socket(weft_tcp_link_t *link);

/* link.c, on the worker's thread. */
void weft_tcp_link_fail(weft_tcp_link_t *link, int status, const char *why);
void weft_tcp_link_free(weft_tcp_link_t *link);
void weft_tcp_close(weft_tl_link_t *tl, bool linger);

/* send.c, on the worker's thread. */
int weft_tcp_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length, uint32_t flags);
int weft_tcp_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                   size_t length, uint32_t flags);
int weft_tcp_room(weft_tl_link_t *tl);
int weft_tcp_push(weft_tcp_link_t *link);
int weft_tcp_push_before_sleep(weft_tcp_link_t *link);

/* send.c, under the dispatcher's lock. */
void weft_tcp_backstop_expired(weft_watch_t *watch, uint32_t events);
void weft_tcp_socket_has_room(weft_watch_t *watch, uint32_t events);
void weft_tcp_heartbeat(weft_tcp_link_t *link);
bool weft_tcp_drain(weft_tcp_link_t *link);
void weft_tcp_drain_due(weft_tcp_iface_t *iface);

/* receive.c */
int weft_tcp_receive(weft_tcp_link_t *link);

#endif
