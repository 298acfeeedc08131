/*
 * A lane's operations: the only way from the core to a link. weft/transport.h has their contracts.
 * All but the last group need an endpoint that is open, or in its handshake.
 */
#ifndef WEFT_CORE_LANE_H
#define WEFT_CORE_LANE_H

#include "core/ep/ep.h"

enum { WEFT_STAGE = 64 << 10 }; /* the most that is packed at once; it stays in the caches */

static inline int weft_lane_count(weft_lane_t *lane, size_t length, int status)
{
    if (status >= 0)
        lane->bytes += length;
    return status;
}

/* ---- Segments ---- */

static inline int weft_lane_send(weft_lane_t *lane, uint32_t id, const void *data, size_t length,
                                 uint32_t flags)
{
    return lane->send(lane->link, id, data, length, flags);
}

static inline int weft_lane_sendv(weft_lane_t *lane, uint32_t id, const struct iovec *iov,
                                  size_t count, size_t length, uint32_t flags)
{
    return weft_lane_count(lane, length,
                           lane->ops->sendv(lane->link, id, iov, count, length, flags));
}

static inline int weft_lane_send_zcopy(weft_lane_t *lane, uint32_t id,
                                       const weft_keyed_iov_t *piece, uint32_t flags,
                                       weft_tl_completion_t *completion)
{
    return weft_lane_count(lane, piece->length,
                           lane->ops->send_zcopy(lane->link, id, (void *)(uintptr_t)piece->address,
                                                 piece->length, piece->lkey, flags, completion));
}

/* Finds a place to pack a segment of up to WEFT_STAGE bytes into: the transport's own, if it can.
 */
int weft_lane_reserve(weft_lane_t *lane, size_t length, uint8_t **place);

/* Sends what has been packed there. It has the results of weft_lane_send(). */
int weft_lane_commit(weft_lane_t *lane, uint32_t id, size_t length, uint32_t flags);

static inline int weft_lane_room(weft_lane_t *lane)
{
    return lane->ops->room(lane->link);
}

/* Any operation may change it. */
static inline size_t weft_lane_max_segment(const weft_lane_t *lane)
{
    return lane->link->max_segment;
}

/* In a handler: the lane may leave its next segments to the next poll. */
static inline void weft_lane_note_out_of_receives(weft_lane_t *lane)
{
    lane->link->out_of_receives = true;
}

/* A lane that dozes is slow to notice the peer's death. Rouse it to wait without sending. */
static inline bool weft_lane_dozes(const weft_lane_t *lane)
{
    return lane->link->dozing;
}

static inline void weft_lane_rouse(weft_lane_t *lane)
{
    if (weft_lane_dozes(lane))
        lane->link->iface->ops->rouse(lane->link);
}

/* ---- Remote memory ---- */

static inline uint64_t weft_lane_peer_memory(const weft_lane_t *lane)
{
    return lane->link->peer_memory;
}

static inline size_t weft_lane_max_copy(const weft_lane_t *lane)
{
    return lane->link->max_copy;
}

typedef void (*weft_detach_t)(weft_tl_remote_t *remote);

/* On success, `*detach` undoes it, even after the lane has gone; or is NULL. */
int weft_lane_attach(weft_lane_t *lane, weft_tl_remote_t *remote, weft_detach_t *detach);

static inline int weft_lane_move(weft_lane_t *lane, bool put, const weft_tl_rma_t *rma,
                                 weft_tl_completion_t *completion)
{
    int status = (put ? lane->ops->put : lane->ops->get)(lane->link, rma, completion);

    if (status == WEFT_TL_AS_SEGMENT) {
        weft_container_of(lane, weft_ep_t, lane)->ledger.unapplied = true;
        status = 0;
    }
    return weft_lane_count(lane, rma->length, status);
}

static inline int weft_lane_atomic(weft_lane_t *lane, const weft_tl_rma_t *rma,
                                   const weft_atomic_t *atomic, weft_tl_completion_t *completion)
{
    return lane->ops->atomic(lane->link, rma, atomic, completion);
}

/* Where a domain's buffer is about to be posted. */
weft_translation_t weft_lane_translation(const weft_lane_t *lane);

/* WEFT_STAGE bytes of the worker's; NULL, with the last error set, if there is no memory. */
uint8_t *weft_worker_stage(weft_worker_t *worker);

/* For an inject: if `*data` is on a GPU, it copies that to the stage, and points there. */
int weft_worker_fetch_from_gpu(weft_worker_t *worker, const void **data, size_t length);

static inline int weft_worker_fetch(weft_worker_t *worker, const void **data, size_t length)
{
    return weft_worker_has_gpus(worker) ? weft_worker_fetch_from_gpu(worker, data, length) : 0;
}

/* ---- Getting and losing links ---- */

/* Starts to connect, by one of the interface's ways or by any. The endpoint must have no link. */
int weft_lane_connect(weft_ep_t *ep, weft_tl_iface_t *iface, struct iovec address, const char *way);

/* Gives an endpoint a link that a peer has made. */
void weft_lane_adopt(weft_ep_t *ep, weft_tl_link_t *link);

/* Gives one endpoint's link to another. If that has one, it is the other end of that. */
void weft_lane_hand_over(weft_ep_t *from, weft_ep_t *to);

/* Leads the lane's segments to the handlers of an endpoint that is open, or closing. */
void weft_lane_listen(weft_ep_t *ep);

/* Closes the endpoint's links. */
void weft_lane_close(weft_ep_t *ep, bool linger);

/* Notes that one of them has been closed. */
void weft_lane_forget(weft_tl_link_t *link);

/* ---- At any time ---- */

static inline uint64_t weft_lane_sent(const weft_lane_t *lane)
{
    return lane->link ? lane->link->sent + lane->sent : lane->sent;
}

static inline uint64_t weft_lane_received(const weft_lane_t *lane)
{
    return lane->link
               ? (lane->echo ? lane->echo : lane->link)->received + lane->received - lane->kept
               : lane->received;
}

/* Fills in the transport, the device, the queue pair and the counts of segments. */
void weft_lane_describe(const weft_lane_t *lane, weft_ep_info_t *info);

/* For a call of the transport's own `extension`; NULL if there is none. */
static inline weft_tl_link_t *weft_lane_lend(const weft_lane_t *lane)
{
    return lane->link && lane->link->iface ? lane->link : NULL;
}

/* Which hardware a link runs over, at both its ends. */
typedef struct weft_course {
    const weft_tl_iface_t *iface;
    const char *way;
    uint64_t peer_memory;
} weft_course_t;

/* The lane has a link. */
static inline weft_course_t weft_lane_course(const weft_lane_t *lane)
{
    return (weft_course_t){lane->link->iface, lane->link->way, lane->link->peer_memory};
}

#endif
