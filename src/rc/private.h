/* What the files of src/rc ask of each other, and what the layers ask of them. */
#ifndef WEFT_RC_PRIVATE_H
#define WEFT_RC_PRIVATE_H

#include "rc/rc.h"

/* Another interface, or this one, with which there are links or datagrams under way. */
struct weft_rc_peer {
    weft_rc_iface_t *iface;
    weft_rc_address_t address;
    struct ibv_ah *ah;
    size_t references;
    weft_list_t links;
    weft_watch_t process; /* a pidfd, if it is on this host */
    bool dead;
    uint32_t silent_ticks;
    uint32_t round;         /* of pings, in which it last had its turn */
    uint64_t heard_at;      /* the time of its latest datagram */
    uint32_t wakeful_links; /* those that do not doze */
    uint8_t crowd;          /* as its latest datagram told; see weft_rc_crowd() */
    bool resting;
    bool stirred; /* a link has stopped dozing since its last turn */
    bool due;     /* it has rested, and has yet to be pinged */
    weft_list_t node, turn_node;
    weft_hash_node_t by_name;
};

/* ---- address.c ---- */

/* It starts each address and datagram, and covers the segments of the links that they make. */
enum { WEFT_RC_VERSION = 2 };

void weft_rc_address_pack(const weft_rc_address_t *address, uint8_t *bytes);
int weft_rc_address_unpack(const void *bytes, size_t length, weft_rc_address_t *address);

/* ---- iface.c ---- */

int weft_rc_reach(weft_tl_iface_t *tl, const void *bytes, size_t length);

/* ---- resources.c ---- */

/* Makes the interface's buffers and queues. Free them even if this fails. */
int weft_rc_resources_make(weft_rc_iface_t *iface);
void weft_rc_resources_free(weft_rc_iface_t *iface);

/* Makes a completion channel that never blocks. */
int weft_rc_channel_make(weft_ib_card_t *card, struct ibv_comp_channel **channel);

/* ---- budget.c ---- */

/* As many as the card has, and as would fill the locked-memory limit. */
uint32_t weft_rc_most_qps(const weft_ib_card_t *card);

void weft_rc_budget_init(weft_rc_iface_t *iface);

/* Under the dispatcher's lock. */
bool weft_rc_budget_is_spent(const weft_rc_iface_t *iface);

/* ---- conn_ids.c ---- */

/* Gives a link its connection id and its queue pair, and takes them back. */
int weft_rc_link_create(weft_rc_link_t *link);
void weft_rc_link_destroy(weft_rc_link_t *link);

/* ---- qp.c ---- */

enum { WEFT_RC_RNR_DELAY = 12 }; /* 0.64 ms */

/* Makes a queue pair that can send, in the INIT state, and chooses its first PSN. */
int weft_rc_qp_make(weft_rc_iface_t *iface, enum ibv_qp_type type, uint32_t depth,
                    struct ibv_qp **qp, uint32_t *psn);

/* Sets iface->srq. */
int weft_rc_srq_open(weft_rc_iface_t *iface);

int weft_rc_choose_psn(uint32_t *psn);

/* Gives a link the queue pair of this number, with its completions and events; and ends that. */
void weft_rc_qp_enrol(weft_rc_link_t *link, uint32_t qp_num, uint32_t psn);
void weft_rc_qp_withdraw(weft_rc_link_t *link);

/* The attributes with which a queue pair enters INIT, RTR and RTS. */
struct ibv_qp_attr weft_rc_qp_place(const weft_rc_iface_t *iface);
struct ibv_qp_attr weft_rc_qp_target(const weft_rc_iface_t *iface, const weft_rc_address_t *peer,
                                     const weft_rc_end_t *remote);
struct ibv_qp_attr weft_rc_qp_pace(const weft_rc_iface_t *iface, const weft_rc_address_t *peer,
                                   uint32_t psn);

/* These take a queue pair to INIT, RTR and RTS. */
int weft_rc_qp_init(weft_rc_iface_t *iface, struct ibv_qp *qp);
int weft_rc_qp_aim(weft_rc_iface_t *iface, struct ibv_qp *qp, const weft_rc_address_t *peer,
                   const weft_rc_end_t *remote);
int weft_rc_qp_start(weft_rc_iface_t *iface, struct ibv_qp *qp, const weft_rc_address_t *peer,
                     uint32_t psn);

void weft_rc_qp_free(weft_rc_iface_t *iface, struct ibv_qp *qp);

/* So that no event of a queue pair that is gone meets the next of its number. */
void weft_rc_qp_forget(weft_rc_iface_t *iface, uint32_t qp_num);

/* ---- post.c ---- */

typedef enum weft_rc_need {
    WEFT_RC_NEEDS_ENTRY = 0,
    WEFT_RC_NEEDS_CREDIT = 1 << 0,
    WEFT_RC_NEEDS_BOUNCE = 1 << 1,
} weft_rc_need_t;

/* 0 if an entry with these needs may be posted; else -EAGAIN, and `writable` follows. */
int weft_rc_reserve(weft_rc_link_t *link, uint32_t needs);

/* Takes a record, with or without a bounce buffer, for the entry that is posted next. */
weft_rc_record_t *weft_rc_record(weft_rc_link_t *link, bool bounce,
                                 weft_tl_completion_t *completion);

/* That of the entry which ends at `end`, or NULL. */
const weft_rc_record_t *weft_rc_record_at(const weft_rc_link_t *link, uint32_t end);

/* Posts an entry that was reserved; `record` may be NULL. It adds signal, fence and grant. */
void weft_rc_post(weft_rc_link_t *link, weft_rc_work_t *work, weft_rc_record_t *record);

/* Reserves and posts an entry whose data it copies: into the entry, or a bounce buffer. */
int weft_rc_post_copy(weft_rc_link_t *link, weft_rc_work_t *work, const struct iovec *iov,
                      size_t count);

/* Says whether the queues have room for an entry. If not, the link is woken when they may. */
bool weft_rc_has_room(weft_rc_link_t *link);

/* Has a usable link ask for the completion of all that it has posted, if there is room for that. */
void weft_rc_signal(weft_rc_link_t *link);

void weft_rc_wake_later(weft_rc_link_t *link);
bool weft_rc_may_wake(const weft_rc_iface_t *iface);

/* The peer's card has refused the entry that ends there, and so has done all before it. */
void weft_rc_refused(weft_rc_link_t *link, uint32_t end);

/* Fails the records of a link whose queue pair is gone, and returns its share of the room. */
void weft_rc_abandon(weft_rc_link_t *link);

/* Takes the completions that are there now. Traffic cannot keep it going. */
void weft_rc_drain(weft_rc_iface_t *iface);

/* ---- send.c ---- */

int weft_rc_send_zcopy(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                       uint32_t lkey, uint32_t flags, weft_tl_completion_t *completion);
void *weft_rc_reserve_segment(weft_tl_link_t *tl, size_t length);
void weft_rc_commit_segment(weft_tl_link_t *tl, uint32_t id, size_t length, uint32_t flags);
int weft_rc_room(weft_tl_link_t *tl);

/* ---- rma.c ---- */

int weft_rc_attach(weft_tl_link_t *tl, weft_tl_remote_t *remote);
int weft_rc_put(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion);
int weft_rc_get(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion);
int weft_rc_atomic(weft_tl_link_t *tl, const weft_tl_rma_t *rma, const weft_atomic_t *atomic,
                   weft_tl_completion_t *completion);
int weft_rc_fence(weft_tl_link_t *tl);
int weft_rc_flush(weft_tl_link_t *tl, weft_tl_completion_t *completion);

/* ---- link.c ---- */

/* Under the dispatcher's lock. The link takes a reference to the peer. */
weft_rc_link_t *weft_rc_link_new(weft_rc_peer_t *peer, bool active, uint32_t request);
void weft_rc_link_free(weft_rc_link_t *link);
int weft_rc_connect(weft_tl_iface_t *tl, const void *address, size_t length,
                    weft_tl_link_t **result);
void weft_rc_close(weft_tl_link_t *tl, bool linger);
void weft_rc_halt(weft_tl_link_t *tl);

/* ---- soft_roce.c ---- */

/* For how long a queue pair in the error state waits for LAST_WQE_REACHED. */
uint64_t weft_rc_drain_time(const weft_rc_iface_t *iface);

void weft_rc_loss_init(weft_rc_iface_t *iface);
void weft_rc_loss_stop(weft_rc_iface_t *iface);

/* Follows each teardown. It leads to the end of an interface that has no receive buffer left. */
void weft_rc_loss_check(weft_rc_iface_t *iface);

/* ---- failure.c ---- */

/* As weft_rc_break(), for the peer's RESET. The card's word on the link may still replace it. */
void weft_rc_dropped(weft_rc_link_t *link);

/* The same for the card's error event on the queue pair that the link uses. */
void weft_rc_qp_stopped(weft_rc_link_t *link);

/* As weft_rc_break(), for each link of a peer. Under the dispatcher's lock. */
void weft_rc_peer_break(weft_rc_peer_t *peer, int status, const char *why);

/* Subscribe to the device's events about an interface, or about a link's queue pair. */
void weft_rc_watch_iface(weft_rc_iface_t *iface);
void weft_rc_watch_link(weft_rc_link_t *link);

/* ---- peer.c; all under the dispatcher's lock ---- */

/* Finds or makes the peer, with one more reference. */
int weft_rc_peer_get(weft_rc_iface_t *iface, const weft_rc_address_t *address,
                     weft_rc_peer_t **peer);
void weft_rc_peer_put(weft_rc_peer_t *peer);

/* ---- heartbeat.c ---- */

void weft_rc_heartbeats_start(weft_rc_iface_t *iface);

/* ---- doze.c; the first two are under the dispatcher's lock ---- */

enum {
    WEFT_RC_IDLE_PINGS = 128,  /* in one round */
    WEFT_RC_SUSPECT_TICKS = 2, /* one ping has had no answer */
};

/* An interface's *crowd*: it asks each peer to rest for two to this power of rounds. */
static inline uint32_t weft_rc_crowd(const weft_rc_iface_t *iface)
{
    uint32_t power = 0;

    while (power < 15 && iface->peers_by_name.count >> (power + 1) >= WEFT_RC_IDLE_PINGS)
        power++;
    return power;
}

/* Says whether the peer is pinged only in its turn, or while something waits on it. */
static inline bool weft_rc_may_rest(const weft_rc_peer_t *peer)
{
    return peer->crowd || peer->iface->peers_by_name.count > WEFT_RC_IDLE_PINGS;
}

/* Gives a peer a turn in each round, or takes it away. */
void weft_rc_peer_set_resting(weft_rc_peer_t *peer, bool resting);

/* Counts one more link of the peer that does not doze. */
void weft_rc_peer_watch(weft_rc_peer_t *peer);

/* On the worker. The first takes segments for a sign of life from a silent peer, and lets the link
 * doze if nothing waits on it. The second ends that. */
void weft_rc_review(weft_rc_link_t *link);
void weft_rc_rouse(weft_tl_link_t *tl);

/* ---- message.c; all under the dispatcher's lock ---- */

/* These numbers are on the wire. */
typedef enum weft_rc_notice {
    WEFT_RC_REQUEST,
    WEFT_RC_REPLY,
    WEFT_RC_RESET, /* the sender has no such link, or has it no more */
    WEFT_RC_PING,  /* it may name a link, to ask whether the peer still has it */
    WEFT_RC_PONG,
    WEFT_RC_JOIN, /* these two belong to xrc */
    WEFT_RC_JOINED,
    WEFT_RC_DECLINE, /* answers a REQUEST that allows it: the budget is spent */
} weft_rc_notice_t;

enum { WEFT_RC_DATAGRAM = 128, WEFT_RC_DATAGRAM_HEAD = 39 };

typedef struct weft_rc_message {
    weft_rc_notice_t notice;
    bool from_active;
    uint32_t request;
    weft_rc_end_t end;
    bool may_decline;
} weft_rc_message_t;

/* A datagram's flags. */
enum { WEFT_RC_FROM_ACTIVE = 1 << 0, WEFT_RC_MAY_DECLINE = 1 << 1, WEFT_RC_CROWD_SHIFT = 4 };

/* In nanoseconds, between the repeats of a notice that has had no answer. */
enum { WEFT_RC_FIRST_RETRY = 20 * 1000 * 1000, WEFT_RC_LAST_RETRY = 1000 * 1000 * 1000 };

static inline uint32_t weft_rc_next_retry(uint32_t interval)
{
    return interval < WEFT_RC_LAST_RETRY / 2 ? interval * 2 : WEFT_RC_LAST_RETRY;
}

/* `to` is the receiver's name. */
void weft_rc_message_pack(const weft_rc_message_t *message, const weft_rc_iface_t *from,
                          uint64_t to, uint8_t bytes[WEFT_RC_DATAGRAM]);

/* `link` may be NULL for a ping. */
void weft_rc_notify(weft_rc_peer_t *peer, weft_rc_notice_t notice, const weft_rc_link_t *link);
void weft_rc_tell(const weft_rc_link_t *link, weft_rc_notice_t notice, const weft_rc_end_t *end);
void weft_rc_message_send(weft_rc_peer_t *peer, const weft_rc_message_t *message);
uint64_t weft_rc_request_key(const weft_rc_peer_t *peer, bool active, uint32_t request);

/* ---- call.c; all under the dispatcher's lock ---- */

/* The first starts to ask the peer for an active link. The second follows its timer. */
void weft_rc_call(weft_rc_link_t *link);
void weft_rc_call_again(weft_rc_link_t *link);

/* It also stops the link's timer. */
void weft_rc_call_end(weft_rc_link_t *link);

/* ---- handshake.c; under the dispatcher's lock ---- */

void weft_rc_take_datagram(weft_rc_iface_t *iface, const uint8_t *bytes, size_t length);

/* ---- datagrams.c; all under the dispatcher's lock ---- */

enum { WEFT_RC_QKEY = 0x57454654 }; /* on the wire */

/* Takes each datagram that arrives, on the event thread. */
typedef void (*weft_rc_datagram_handler_t)(weft_rc_iface_t *iface, const uint8_t *bytes,
                                           size_t length);

/* Sets iface->datagrams and its address's `datagram_qp`. Close them even if this fails. */
int weft_rc_datagrams_open(weft_rc_iface_t *iface, weft_rc_datagram_handler_t handler);

/* After the first, the event thread leaves them alone. The second waits for that thread's
 * acknowledgements, so it alone is called without the lock. */
void weft_rc_datagrams_stop(weft_rc_iface_t *iface);
void weft_rc_datagrams_close(weft_rc_iface_t *iface);

struct ibv_qp *weft_rc_datagram_qp(const weft_rc_iface_t *iface);

/* Sends, or drops: whatever matters is sent again. */
void weft_rc_datagram_send(weft_rc_peer_t *peer, const uint8_t bytes[WEFT_RC_DATAGRAM]);

#endif
