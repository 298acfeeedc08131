/*
 * What the files of the tcp transport share. docs/tcp.md describes the bytes on the wire.
 *
 * The worker reads and writes a link's socket. The event thread makes connections, keeps the
 * heartbeat, and writes what the worker has left behind. A thread that needs both the
 * dispatcher's lock and a link's `tx.lock` takes the dispatcher's first. `due_lock` comes last.
 */
#ifndef WEFT_TCP_H
#define WEFT_TCP_H

#include <pthread.h>
#include <stdatomic.h>

#include <weft/transport.h>

#include "ip/dial.h"
#include "ip/door.h"

enum {
    WEFT_TCP_VERSION = 2,
    WEFT_TCP_HEADER = 8, /* of a frame */
    WEFT_TCP_WHOLE = 1,  /* the last byte of a frame that counts */
    WEFT_TCP_BEAT = 16,  /* a heartbeat, which is zeros but for the bytes at these two places */
    WEFT_TCP_BEAT_ASKS = 8,
    WEFT_TCP_BEAT_CROWD = 9,
    WEFT_TCP_OWN_ID = WEFT_TL_IDS - 1,
    WEFT_TCP_INLINE = 248, /* up to here, a copy beside the header costs less than a gather */
    WEFT_TCP_SEGMENT = WEFT_TL_MAX_SEGMENT, /* a quarter of Linux's largest send buffer */
    WEFT_TCP_BUFFER = WEFT_TCP_SEGMENT + 3 * WEFT_TCP_HEADER, /* a frame and the next header */
    WEFT_TCP_SPARES = 4,   /* unused buffers that an interface keeps */
    WEFT_TCP_PACKED = 164, /* the bytes that an address has for IP addresses */
    WEFT_TCP_WAYS = 8,
    WEFT_TCP_SECRET = 16,
    WEFT_TCP_HANDSHAKE = 24 + WEFT_TCP_SECRET,
};

typedef struct weft_tcp_device {
    weft_ip_offer_t offer; /* what peers on other hosts are told */
    weft_ip_t loopback;
    uint32_t packed_length;
    uint8_t packed[WEFT_TCP_PACKED];
} weft_tcp_device_t;

/* The two halves of a handshake, both random and both in the address. */
typedef struct weft_tcp_secrets {
    uint8_t token[WEFT_TCP_SECRET]; /* what the active side must present */
    uint8_t proof[WEFT_TCP_SECRET]; /* what the right process answers */
} weft_tcp_secrets_t;

/* What else a handshake says. */
typedef struct weft_tcp_terms {
    uint64_t tick; /* between the heartbeats wanted; 0 for none */
    uint64_t link; /* an answer gives a link its number, for its second socket to show */
} weft_tcp_terms_t;

/* How to reach a peer: the paths that are worth trying from here, best first. */
typedef struct weft_tcp_route {
    weft_tcp_secrets_t secrets;
    uint16_t port;
    uint32_t count;
    weft_ip_path_t paths[1 + 2 * WEFT_MAX_IPS];
    uint32_t way_count;
    weft_ip_path_t ways[WEFT_TCP_WAYS]; /* if there are several, each bound to an interface */
} weft_tcp_route_t;

typedef struct weft_tcp_iface {
    weft_tl_iface_t tl; /* its `fd` is an epoll set of the open links */
    weft_env_t *env;
    const weft_tcp_device_t *device;
    weft_tcp_secrets_t secrets;
    uint64_t tick; /* the peer timeout over WEFT_TL_SILENT_TICKS; 0 if it is off */
    uint64_t close_timeout;

    /* The worker's own. */
    weft_list_t open;  /* links, by `open_node` */
    weft_list_t dirty; /* links that have something left to do, by `dirty_node` */
    uint64_t epoch;    /* counts calls of progress */
    uint32_t spare_count;
    uint8_t *spares[WEFT_TCP_SPARES];

    /* A timerfd, which a worker can start without taking the dispatcher's lock. */
    weft_watch_t flusher;
    int flusher_fd;
    pthread_mutex_t due_lock;
    weft_list_t due; /* the links that it is running for, by `due_node` */

    /* Under the dispatcher's lock. */
    weft_list_t links;     /* all of them, by `node` */
    weft_hash_t by_number; /* those that were accepted */
    weft_door_t door;
    size_t link_count, quiet_count;
    weft_timer_t sweep;    /* it runs while any link is quiet */
    uint64_t sweep_period; /* the shortest `beat_period` of those */
} weft_tcp_iface_t;

/* What a socket was last known to have room for, less what has been written since. */
typedef struct weft_tcp_room {
    uint32_t bytes;           /* in its buffer */
    uint32_t window, packets; /* that it would transmit at once */
    uint32_t packet_size;
    uint32_t longest; /* the segment that it takes whenever it is writable */
    uint32_t cap;     /* a further bound on segments, after one was cut short */
} weft_tcp_room_t;

typedef enum weft_tcp_second {
    WEFT_TCP_SECOND_UNUSED,
    WEFT_TCP_SECOND_WANTED,
    WEFT_TCP_SECOND_AWAITED,
    WEFT_TCP_SECOND_READY, /* connected, and the active side has yet to move to it */
    WEFT_TCP_SECOND_USED,
    WEFT_TCP_SECOND_FAILED, /* and the active side has yet to say so */
    WEFT_TCP_SECOND_NONE,   /* the first socket has to do */
} weft_tcp_second_t;

/* The frames about the second socket have the id that the core never uses, and one of these as
 * their byte.
 */
enum { WEFT_TCP_ASK, WEFT_TCP_MOVE, WEFT_TCP_NONE };

/* The writing of a link. */
typedef struct weft_tcp_tx {
    pthread_mutex_t lock; /* guards all of it; the event thread only ever tries it */
    int fd;
    weft_watch_t *watch; /* of that socket */
    weft_tcp_second_t second;
    weft_tcp_room_t room;
    uint8_t *buffer;     /* or NULL; only the worker changes it */
    uint32_t head, tail; /* both 0 if it is empty; `tail` is the end of a frame */
    uint32_t beat_owed;  /* the bytes of a heartbeat that go before the buffer's */
    bool beat_marked;    /* those are the end of `beat`, and else zeros */
    uint8_t beat[WEFT_TCP_BEAT];
    int error;       /* the errno that ended writing */
    uint32_t wanted; /* if not 0, the core is owed a `writable` for a segment so long */
    bool corked;     /* the kernel holds back the last write */
    bool due;        /* the flusher will look at the link */
    uint32_t polls;  /* of a blocked link, since it last wrote */
    uint32_t streak; /* writes in quick succession */
    uint64_t epoch;  /* the interface's, at the last of them */
    uint64_t written_at;
} weft_tcp_tx_t;

typedef enum weft_tcp_state {
    WEFT_TCP_NEW, /* connecting, or accepted and not yet shown to the core */
    WEFT_TCP_OPEN,
    WEFT_TCP_FAILED,
    WEFT_TCP_CLOSING,
} weft_tcp_state_t;

typedef struct weft_tcp_link {
    weft_tl_link_t tl;
    weft_tcp_iface_t *iface;
    bool active; /* this side has connected, and the other has accepted */
    int rx_fd;   /* the worker changes it, under the dispatcher's lock and `tx.lock` */
    weft_list_t due_node;
    weft_tcp_tx_t tx;
    /* These order nothing. */
    atomic_bool heard;     /* set by each read, cleared by each tick */
    atomic_bool addressed; /* set by a read of more than heartbeats, cleared by each beat */
    atomic_bool quiet;     /* `beat` is stopped; it changes under the dispatcher's lock */
    atomic_uchar peer_crowd;
    weft_task_t task;

    /* The worker's own. */
    uint8_t *rx;     /* holds the start of a frame, or is NULL */
    uint8_t *direct; /* takes that frame's payload in place of `rx`, or is NULL */
    uint32_t rx_length, direct_length;
    uint8_t glances; /* reads that are yet to be short */
    bool one_way;    /* this side no longer writes to `rx_fd` */
    bool delays_acks, owes_ack;
    weft_tcp_state_t state;
    weft_list_t open_node, dirty_node;

    /* Under the dispatcher's lock. */
    weft_list_t node;
    weft_hash_node_t by_number; /* the active side has only the key */
    int fd, second_fd;          /* or -1; neither changes while it is read or written */
    weft_watch_t watch, second_watch;
    weft_timer_t timer; /* ticks while open; polls while lingering */
    weft_timer_t beat, recheck;
    uint64_t beat_period;
    uint32_t silent_ticks;
    bool polled;     /* it is in the interface's epoll set */
    bool review_due; /* the worker is to see whether it may doze */
    uint64_t linger_until, linger_step;
    weft_dial_t *dial;   /* while a socket is being connected */
    weft_ip_path_t path; /* these three are the active side's, to connect again */
    uint16_t port;
    weft_tcp_secrets_t secrets;
    int status; /* a failure for the worker to report */
    char why[WEFT_TL_WHY];
    char place[WEFT_IP_PLACE]; /* the peer, for messages */
} weft_tcp_link_t;

static inline weft_tcp_iface_t *weft_tcp_iface(weft_tl_iface_t *iface)
{
    return weft_container_of(iface, weft_tcp_iface_t, tl);
}

static inline weft_tcp_link_t *weft_tcp_link(weft_tl_link_t *link)
{
    return weft_container_of(link, weft_tcp_link_t, tl);
}

/* Frames are padded, so that every payload in a buffer is aligned, by at least a byte. */
static inline size_t weft_tcp_frame_size(size_t length)
{
    return WEFT_TCP_HEADER + ((length + 8) & ~(size_t)7);
}

/* Whether the peer writes to the same socket, and a second socket may yet change that. */
static inline bool weft_tcp_shared(const weft_tcp_tx_t *tx)
{
    return tx->second < WEFT_TCP_SECOND_USED;
}

/* Each file calls only those before it. */

/* device.c */
int weft_tcp_probe(weft_tl_probe_t *probe);
void weft_tcp_release(weft_tl_device_t *device);

/* address.c */
void weft_tcp_address_pack(weft_tcp_iface_t *iface);
int weft_tcp_route(const weft_tcp_iface_t *iface, const void *address, size_t length,
                   weft_tcp_route_t *route);
size_t weft_tcp_ways(weft_tl_iface_t *tl, const void *address, size_t length, const char **names,
                     size_t most);
/* A handshake is one message in each direction. */
void weft_tcp_handshake_pack(uint8_t *handshake, const uint8_t *secret, weft_tcp_terms_t terms);
bool weft_tcp_handshake_valid(const uint8_t *handshake, const uint8_t *secret,
                              weft_tcp_terms_t *terms);

/* buffers.c: buffers of WEFT_TCP_BUFFER bytes, for the worker's thread. */
uint8_t *weft_tcp_buffer_get(weft_tcp_iface_t *iface);
void weft_tcp_buffer_put(weft_tcp_iface_t *iface, uint8_t **buffer);

/* due.c; the second under the dispatcher's lock. */
void weft_tcp_flusher_add(weft_tcp_link_t *link);
void weft_tcp_flusher_remove(weft_tcp_link_t *link);

/* crowd.c. The first two are under the dispatcher's lock, and the others on the worker's thread. */
uint8_t weft_tcp_own_crowd(const weft_tcp_iface_t *iface);
uint8_t weft_tcp_crowd(const weft_tcp_link_t *link);
void weft_tcp_review(weft_tcp_link_t *link);
void weft_tcp_rouse(weft_tl_link_t *tl);

/* room.c; all but the first under `tx.lock`. */
void weft_tcp_socket_prepare(int fd);
bool weft_tcp_fits(weft_tcp_link_t *link, size_t size);
void weft_tcp_room_spend(weft_tcp_room_t *room, size_t size);
void weft_tcp_second_want(weft_tcp_link_t *link);

/* send.c, on the worker's thread. */
int weft_tcp_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length, uint32_t flags);
int weft_tcp_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                   size_t length, uint32_t flags);
int weft_tcp_room(weft_tl_link_t *tl);
int weft_tcp_push(weft_tcp_link_t *link);
int weft_tcp_push_before_sleep(weft_tcp_link_t *link);

/* send.c, under `tx.lock`. */
bool weft_tcp_write_backlog(weft_tcp_link_t *link); /* true if none is left */
bool weft_tcp_unblocked(weft_tcp_link_t *link);

/* flusher.c, under the dispatcher's lock. */
void weft_tcp_recheck(weft_timer_t *timer);
void weft_tcp_flusher_expired(weft_watch_t *watch, uint32_t events);
void weft_tcp_socket_has_room(weft_watch_t *watch, uint32_t events);
void weft_tcp_heartbeat(weft_tcp_link_t *link, bool asks);
bool weft_tcp_drain(weft_tcp_link_t *link);

/* heartbeat.c, under the dispatcher's lock. The last three are timers. */
int weft_tcp_link_connected(weft_tcp_link_t *link, int fd, uint64_t peer_tick);
void weft_tcp_heartbeats_stop(weft_tcp_link_t *link);
void weft_tcp_sweep(weft_timer_t *timer);
void weft_tcp_beat(weft_timer_t *timer);
void weft_tcp_tick(weft_timer_t *timer);

/* heartbeat.c, on the worker's thread: it has read a heartbeat, or anything else. */
void weft_tcp_take_heartbeat(weft_tcp_link_t *link, const uint8_t *beat);
void weft_tcp_note_frames(weft_tcp_link_t *link);

/* second_socket.c; the last two under the dispatcher's lock. */
int weft_tcp_take_control_frame(weft_tcp_link_t *link, const uint8_t *data,
                                size_t length); /* an errno */
void weft_tcp_pace_acks(weft_tcp_link_t *link, bool is_short, int frames);
int weft_tcp_second_attach(weft_tcp_link_t *link, int fd);
void weft_tcp_second_drop(weft_tcp_link_t *link);

/* connect.c; the first under the dispatcher's lock. The link's task runs when a dial has ended. */
bool weft_tcp_dial(weft_tcp_link_t *link, const weft_ip_path_t *paths, uint32_t count);
void weft_tcp_second_advance(weft_tcp_link_t *link); /* from the link's task */

/* link.c; the first under the dispatcher's lock, and the others on the worker's thread. */
weft_tcp_link_t *weft_tcp_link_new(weft_tcp_iface_t *iface);
int weft_tcp_connect_by(weft_tl_iface_t *tl, const void *address, size_t length, const char *way,
                        weft_tl_link_t **result);
void weft_tcp_link_fail(weft_tcp_link_t *link, int status, const char *why);
void weft_tcp_link_free(weft_tcp_link_t *link);
void weft_tcp_close(weft_tl_link_t *tl, bool linger);

/* listen.c, under the dispatcher's lock. */
int weft_tcp_listen(weft_tcp_iface_t *iface);

/* receive.c */
int weft_tcp_receive(weft_tcp_link_t *link);

#endif
