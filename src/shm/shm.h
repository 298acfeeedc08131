/*
 * The shared-memory transport.
 *
 * A link is two rings in one memfd, and a Unix socket that carries the memfd, heartbeats and the
 * news of the peer's death. A worker polls only its few hot links and its wake-up word, in which
 * the writers of all other links set a bit. So an idle poll costs the same for any number of peers,
 * and a busy link costs no atomic operation and no fence.
 */
#ifndef WEFT_SHM_SHM_H
#define WEFT_SHM_SHM_H

#include <sys/socket.h>
#include <sys/un.h>

#include "base/ring.h"
#include "base/segment.h"
#include "shm/permit.h"

enum {
    WEFT_SHM_VERSION = 3,
    WEFT_SHM_HOT = 8,
    /* A link sets one of these bits of the wake-up word. Past WEFT_SHM_FEW_LINKS it has a bit in a
     * group instead, and sets the group's, so that few links ever share one. */
    WEFT_SHM_DIRECT_BITS = 47,
    WEFT_SHM_FEW_LINKS = 4 * WEFT_SHM_DIRECT_BITS,
    WEFT_SHM_GROUPS = 16,
    WEFT_SHM_GROUP_WORDS = 16,
    WEFT_SHM_GROUP_BITS = WEFT_SHM_GROUPS * WEFT_SHM_GROUP_WORDS * 64,
    WEFT_SHM_BITS = WEFT_SHM_DIRECT_BITS + WEFT_SHM_GROUP_BITS,
    WEFT_SHM_MIN_RING = 32 << 10,
    WEFT_SHM_MAX_RING = 16 << 20,
    WEFT_SHM_APART = 128, /* processors fetch cache lines in pairs */
    WEFT_SHM_HEAD = 4096, /* of a segment, before its rings */
    WEFT_SHM_RETRY_TIME = 10 * 1000 * 1000,
};

#define WEFT_SHM_GONE "the peer has exited, or dropped the connection"

#define WEFT_SHM_ASLEEP (UINT64_C(1) << (WEFT_SHM_DIRECT_BITS + WEFT_SHM_GROUPS))

/* A worker's page, which all its peers map. */
typedef struct weft_shm_wakeup {
    _Alignas(WEFT_SHM_APART) uint64_t word; /* a bit for each link with news; WEFT_SHM_ASLEEP */
    _Alignas(WEFT_SHM_APART) uint64_t heartbeat; /* its event thread adds 1 at each tick and ping */
    _Alignas(WEFT_SHM_APART) uint64_t groups[WEFT_SHM_GROUPS][WEFT_SHM_GROUP_WORDS];
} weft_shm_wakeup_t;

/* Sets a link's bit. Says whether the word's worker was asleep, and has yet to be woken for it. */
static inline bool weft_shm_wakeup_set(weft_shm_wakeup_t *wakeup, uint32_t number)
{
    uint64_t bit;

    /* Each pairs with an exchange in serve_wakeups(), and the last also with weft_shm_arm(). */
    if (number >= WEFT_SHM_DIRECT_BITS) {
        uint32_t place = number - WEFT_SHM_DIRECT_BITS, word = place / 64;

        __atomic_fetch_or(&wakeup->groups[word / WEFT_SHM_GROUP_WORDS][word % WEFT_SHM_GROUP_WORDS],
                          UINT64_C(1) << place % 64, __ATOMIC_SEQ_CST);
        number = WEFT_SHM_DIRECT_BITS + word / WEFT_SHM_GROUP_WORDS;
    }
    bit = UINT64_C(1) << number;
    return (__atomic_fetch_or(&wakeup->word, bit, __ATOMIC_SEQ_CST) & (WEFT_SHM_ASLEEP | bit)) ==
           WEFT_SHM_ASLEEP;
}

/* What the reader of a ring asks of its writer after each record. */
typedef enum weft_shm_mode {
    WEFT_SHM_COLD,     /* set its wake-up bit */
    WEFT_SHM_FENCED,   /* fence, then look again: the reader polls, but may stop at any time */
    WEFT_SHM_UNFENCED, /* nothing: the reader calls membarrier() when it stops polling */
} weft_shm_mode_t;

typedef enum weft_shm_share_state {
    WEFT_SHM_UNASKED,
    WEFT_SHM_ASKED,
    WEFT_SHM_TAKEN,   /* the owner is copying */
    WEFT_SHM_AWAITED, /* and must signal when it has done */
    WEFT_SHM_COPIED,
    WEFT_SHM_REFUSED,
} weft_shm_share_state_t;

/* The half of a get that a ring's reader asks its writer to copy. */
typedef struct weft_shm_share {
    uint32_t state;
    uint32_t entry;
    uint64_t life, from, length;
    weft_shm_permit_t permit; /* for the getter's buffer */
} weft_shm_share_t;

/* The shared state of one direction. */
typedef struct weft_shm_control {
    _Alignas(WEFT_SHM_APART) uint64_t consumed;
    uint32_t wants_room; /* set by a blocked writer, cleared by the reader as it signals */
    _Alignas(WEFT_SHM_APART) uint32_t mode;
    uint32_t closed;         /* the reader will take nothing more */
    uint32_t takes_barriers; /* membarrier() reaches the writer's process */
    _Alignas(WEFT_SHM_APART) weft_shm_share_t share;
} weft_shm_control_t;

typedef enum weft_shm_state {
    WEFT_SHM_CONNECTING,  /* the listener's backlog was full */
    WEFT_SHM_HANDSHAKING, /* it waits for the peer's handshake message, or to send its own */
    WEFT_SHM_MAPPED,
    WEFT_SHM_BROKEN,
} weft_shm_state_t;

typedef struct weft_shm_iface weft_shm_iface_t;
typedef struct weft_shm_table weft_shm_table_t;

/* One cross-process copy. */
typedef struct weft_shm_piece {
    uint8_t *local;
    uint64_t address;
    size_t length;
    struct weft_shm_key_entry *entry;
    uint64_t life;
} weft_shm_piece_t;

typedef struct weft_shm_link {
    weft_tl_link_t tl;
    weft_ring_writer_t writer;
    weft_shm_control_t *out;
    weft_ring_reader_t reader;
    weft_shm_control_t *in;
    uint64_t rests_until;
    bool reading; /* it is mapped, the core holds it, and it has neither failed nor closed */
    bool waited;  /* the last poll found nothing */
    bool blocked;
    bool held; /* by the core */
    bool failed, closed;
    weft_shm_mode_t mode;
    uint64_t heated_at, swept_at;       /* tl.received at those times */
    uint64_t stream_sent, stream_start; /* tl.sent and tl.received when it last saw a send */
    uint64_t caught_up_at;              /* tl.received when it last found the ring empty */
    weft_hash_node_t by_bit;
    weft_task_t task;
    weft_shm_table_t *table; /* of the peer's regions, once one has been used */
    size_t table_size;
    bool copies_denied;
    bool unhelped;                 /* the peer cannot copy its half of a get */
    uint32_t unshared_gets;        /* are to come before it is asked again */
    uint32_t solos, last_solos;    /* the same for favours, and how many followed the last miss */
    weft_tl_completion_t *sharing; /* of a get that waits for that half; all else waits for it */
    weft_shm_piece_t shared;

    /* The event thread sets these, under the dispatcher's lock, before it posts the task. */
    weft_shm_state_t state;
    bool active; /* this side has connected, and the other has accepted */
    uint16_t bit, peer_bit;
    bool gone;         /* it is broken; this one is read without the lock */
    uint32_t peer_pid; /* 0 if the two do not share their process numbers */
    uint64_t peer_name;
    weft_shm_wakeup_t *peer_wakeup;
    uint8_t *segment;
    size_t ring_size;
    int status;
    char *why;

    int fd;
    int segment_fd; /* a passive side's, until its handshake message has gone; else negative */
    weft_list_t handshake_node;
    weft_watch_t watch;
    weft_timer_t reconnect;
    uint64_t peer_heartbeat;
    uint32_t silent_ticks;
    weft_list_t node;
} weft_shm_link_t;

struct weft_shm_iface {
    weft_tl_iface_t tl; /* tl.fd takes the datagrams that wake the worker */
    weft_shm_wakeup_t *wakeup;
    uint32_t hot_count;
    uint32_t polls_to_sweep;
    weft_shm_link_t *hot[WEFT_SHM_HOT];
    weft_hash_t by_bit;

    /* Guarded by the dispatcher's lock. */
    uint64_t name; /* of its sockets */
    int wakeup_fd;
    int listen_fd;
    weft_watch_t listener;
    weft_timer_t tick, relisten, handshake_retry;
    uint64_t tick_time; /* 0 if peers never time out */
    weft_list_t links;
    weft_list_t handshakes; /* links that wait to send theirs */
    uint32_t link_count, serial;
};

static inline weft_shm_link_t *weft_shm_link(weft_tl_link_t *link)
{
    return weft_container_of(link, weft_shm_link_t, tl);
}

static inline weft_shm_iface_t *weft_shm_iface(weft_tl_iface_t *iface)
{
    return weft_container_of(iface, weft_shm_iface_t, tl);
}

static inline weft_env_t *weft_shm_env(const weft_shm_link_t *link)
{
    return link->tl.iface->worker->env;
}

/* ---- wake.c ---- */

/* The packets that follow the handshake messages. */
enum {
    WEFT_SHM_PING = 'p', /* show your heartbeat */
    WEFT_SHM_WAKE = 'w', /* the datagram could not be sent */
};

socklen_t weft_shm_socket_name(struct sockaddr_un *address, uint64_t name, const char *role);
void weft_shm_send_byte(weft_shm_link_t *link, char byte);

/* Wakes the peer's sleeping worker. */
void weft_shm_wake(weft_shm_link_t *link);

/* ---- failure.c ---- */

/* Marks the link as broken, for its task to report. From any thread. */
void weft_shm_break(weft_shm_link_t *link, int status, const char *why);

/* Takes the link out of the line of those that wait to send a handshake message. Under the lock. */
void weft_shm_handshake_withdraw(weft_shm_link_t *link);

/* ---- send.c ---- */

int weft_shm_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length, uint32_t flags);
int weft_shm_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                   size_t length, uint32_t flags);
void *weft_shm_reserve(weft_tl_link_t *tl, size_t length);
void weft_shm_commit(weft_tl_link_t *tl, uint32_t id, size_t length, uint32_t flags);
int weft_shm_room(weft_tl_link_t *tl);
void weft_shm_signal_peer(weft_shm_link_t *link);

/* Follows a record that is not a segment. */
void weft_shm_notify(weft_shm_link_t *link);

/* ---- poll.c ---- */

int weft_shm_progress(weft_tl_iface_t *tl);
int weft_shm_arm(weft_tl_iface_t *tl);

/* Starts and stops the polling of a link. */
void weft_shm_start_reading(weft_shm_link_t *link);
void weft_shm_stop_reading(weft_shm_link_t *link);

/* Delivers all that is in the ring of a link whose writer is gone. */
void weft_shm_drain(weft_shm_link_t *link);

/* ---- favour.c ---- */

/* 0 if the owner has done it; -EAGAIN if nothing has happened; or WEFT_TL_AS_SEGMENT. */
int weft_shm_ask_favour(weft_shm_link_t *link, const weft_shm_piece_t *piece, bool put);
void weft_shm_grant_favour(weft_shm_link_t *link, void *record, size_t length);

/* ---- share.c ---- */

int weft_shm_get_shared(weft_shm_link_t *link, weft_shm_piece_t own,
                        weft_tl_completion_t *completion);

/* Copies the half that the peer has asked for, if it has. Returns 1 if so. */
int weft_shm_help(weft_shm_link_t *link);

/* For a link that is `sharing`: completes the get if the peer has done, or fails it. */
int weft_shm_share_poll(weft_shm_link_t *link);
void weft_shm_share_abandon(weft_shm_link_t *link);

/* ---- link.c ---- */

/* Ends a link for the last error, on the event thread. It may free the link. */
void weft_shm_refuse(weft_shm_link_t *link, int status);

/* Takes the dispatcher's lock itself. On failure the descriptor stays the caller's. */
weft_shm_link_t *weft_shm_link_new(weft_shm_iface_t *iface, int fd, bool active);
void weft_shm_link_free(weft_shm_link_t *link);

void weft_shm_close(weft_tl_link_t *tl, bool linger);

/* ---- socket.c ---- */

int weft_shm_listen(weft_shm_iface_t *iface);
int weft_shm_connect(weft_shm_iface_t *iface, uint64_t name, weft_tl_link_t **result);

/* ---- handshake.c; all under the dispatcher's lock ---- */

typedef union weft_shm_descriptors {
    struct cmsghdr header;
    char room[CMSG_SPACE(2 * sizeof(int))];
} weft_shm_descriptors_t;

/* Sends the link's handshake message, now or in its turn. */
int weft_shm_handshake_send(weft_shm_link_t *link);
void weft_shm_handshake_retry(weft_timer_t *timer);

/* Takes the peer's, and answers it on the passive side. `fds` stay the caller's to close. */
int weft_shm_take_handshake(weft_shm_link_t *link, const uint8_t *cursor, size_t length,
                            const int fds[2]);

/* ---- barrier.c ---- */

/* Lets membarrier() reach this process. It returns a handle for weft_shm_barriers_join(). */
void *weft_shm_barriers_enable(void);
void weft_shm_barriers_join(void *handle);
bool weft_shm_barriers_work(void);

/* Acts as a full fence on every running thread of every process that takes barriers. */
void weft_shm_barrier(void);

#endif
