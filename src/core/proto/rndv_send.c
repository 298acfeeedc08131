/* The sender's side of a rendezvous: RTS, the data if a CTS asks for it, and the wait for FIN. */
#include <errno.h>
#include <stdlib.h>

#include "core/ep/close.h"
#include "core/ep/reply.h"
#include "core/mem/loan.h"
#include "core/mem/local.h"
#include "core/proto/fragment.h"
#include "core/proto/keyed.h"
#include "core/proto/rndv.h"
#include "core/proto/stripe.h"

typedef struct worker_state {
    weft_hash_t by_id;
    uint64_t last_id;
} worker_state_t;

typedef struct ep_state {
    weft_list_t sends; /* that await their FINs; each of those is a part of its request */
    bool unreadable;   /* the peer cannot read from this process */
} ep_state_t;

extern weft_protocol_t weft_rndv_send_protocol;

static worker_state_t *worker_state(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_rndv_send_protocol);
}

static ep_state_t *ep_state(weft_ep_t *ep)
{
    return weft_ep_state(ep, &weft_rndv_send_protocol);
}

/* ---- RTS ---- */

size_t weft_rndv_min(weft_ep_t *ep)
{
    const weft_tl_device_t *device = ep->lane.device;
    size_t min = ep->worker->rndv_min == WEFT_AUTO ? device->rndv_min : ep->worker->rndv_min;

    return device->caps & WEFT_CAP_RMA && device->rndv_min && min ? min : SIZE_MAX;
}

size_t weft_rndv_min_on_gpu(weft_ep_t *ep)
{
    size_t min = ep->worker->rndv_min == WEFT_AUTO ? WEFT_MAX_INJECT + 1 : ep->worker->rndv_min;

    return min && (weft_ipc_suits(ep) || weft_rndv_min(ep) != SIZE_MAX) ? min : SIZE_MAX;
}

int weft_rndv_prefetch(weft_rndv_send_t *send, int status)
{
    weft_request_t *request = &send->request;

    if (status == WEFT_PENDING && request->ep->state == WEFT_EP_OPEN && !request->started &&
        request->cursor.left <= WEFT_LARGE_PINNED &&
        request->cursor.left < weft_rndv_min_on_gpu(request->ep))
        weft_request_prefetch(request);
    return status;
}

bool weft_rndv_is_unreadable(weft_ep_t *ep)
{
    return ep_state(ep)->unreadable;
}

static void unregister(weft_request_t *request)
{
    weft_reg_put(request->reg);
    request->reg = NULL;
}

static void end_loan(weft_rndv_send_t *send)
{
    weft_loan_end(send->loan);
    send->loan = NULL;
}

/* Says whether it has one key that the peer could use. */
static bool keep_if_readable(weft_request_t *request)
{
    if (request->reg && (request->reg->count > 1 || !(request->reg->access & WEFT_ACCESS_READ)))
        unregister(request);
    return request->reg;
}

static bool expose_on_gpu(weft_rndv_send_t *send)
{
    weft_request_t *request = &send->request;
    weft_ep_t *ep = request->ep;

    if (request->cursor.left < weft_rndv_min_on_gpu(ep))
        return false;
    send->shared = weft_ipc_suits(ep);
    if (!send->shared && request->cursor.kind == WEFT_CURSOR_GPU && !ep_state(ep)->unreadable)
        weft_keyed_register_on_gpu(request, &ep->lane, WEFT_ACCESS_READ);
    return send->shared || keep_if_readable(request);
}

bool weft_rndv_expose(weft_rndv_send_t *send)
{
    weft_request_t *request = &send->request;
    const weft_cursor_t *cursor = &request->cursor;
    weft_ep_t *ep = request->ep;
    const uint8_t *bytes = weft_cursor_place(cursor, cursor->left);

    if (!bytes)
        return weft_cursor_is_on_gpu(cursor) && expose_on_gpu(send);
    if (weft_stripe_suits(ep, cursor) && (send->loan = weft_stripe_lend(ep, bytes, cursor->left)))
        return true;
    if (cursor->left < weft_rndv_min(ep) || ep_state(ep)->unreadable)
        return false;
    if (!request->reg)
        request->reg = weft_reg_get(ep->worker->context, ep->lane.device, bytes, cursor->left,
                                    WEFT_ACCESS_READ);
    return keep_if_readable(request);
}

uint64_t weft_rndv_next_id(weft_ep_t *ep)
{
    return worker_state(ep->worker)->last_id + 1;
}

void weft_rndv_await(weft_rndv_send_t *send)
{
    weft_ep_t *ep = send->request.ep;
    worker_state_t *all = worker_state(ep->worker);

    send->request.completion.parts++;
    send->awaits = true;
    ep->queues.unsent++;
    weft_list_append(&ep_state(ep)->sends, &send->node);
    weft_hash_add(&all->by_id, &send->by_id, ++all->last_id);
    if (send->ordered)
        weft_ep_pause(ep, true);
}

static uint8_t *pack_key(uint8_t *at, const weft_reg_t *reg)
{
    weft_pack(&at, reg->memory->id, 8);
    weft_pack_bytes(&at, reg->pieces[0].key, WEFT_TL_KEY);
    return at;
}

static size_t pack_share(weft_rndv_send_t *send, uint8_t *at, size_t room)
{
    size_t count;

    send->shared = room >= WEFT_SHARED_RTS && weft_share_buffer(&send->request, at, &count) &&
                   count <= WEFT_MAX_SHARED_PIECES;
    if (!send->shared) {
        unregister(&send->request);
        return WEFT_RTS;
    }
    at += WEFT_SHARE;
    weft_pack(&at, count, 8);
    return WEFT_SHARED_RTS;
}

static size_t pack_rts(weft_rndv_send_t *send, uint8_t *rts, size_t room)
{
    const weft_request_t *request = &send->request;
    const weft_cursor_t *cursor = &request->cursor;
    const weft_mem_t *loan = send->loan;
    uint8_t *at = rts;

    weft_pack(&at, cursor->left, 8);
    weft_pack(&at, weft_rndv_next_id(request->ep), 8);
    if (send->shared)
        return pack_share(send, at, room);
    if (!loan && !request->reg)
        return WEFT_RTS;
    weft_pack(&at,
              weft_cursor_is_on_gpu(cursor) ? (uintptr_t)cursor->on_gpu.start
                                            : (uintptr_t)weft_cursor_place(cursor, cursor->left),
              8);
    if (!loan)
        return (size_t)(pack_key(at, request->reg) - rts);
    weft_pack(&at, loan->id, 8);
    for (size_t i = 0; i < loan->reg_count && at + WEFT_RTS_KEY <= rts + room; i++)
        at = pack_key(at, loan->regs[i]);
    return (size_t)(at - rts);
}

int weft_rndv_start(weft_rndv_send_t *send, uint32_t id, struct iovec header)
{
    weft_request_t *request = &send->request;
    weft_ep_t *ep = request->ep;
    uint8_t rts[WEFT_MAX_RTS];
    struct iovec iov[] = {
        header, {rts, pack_rts(send, rts, weft_rts_size(WEFT_TL_MIN_SEGMENT - header.iov_len))}};

    if (weft_lane_sendv(&ep->lane, id, iov, 2, header.iov_len + iov[1].iov_len,
                        send->ordered ? 0 : request->flags & WEFT_MORE)) {
        end_loan(send);
        return -EAGAIN;
    }
    request->started = true;
    send->phase = WEFT_RTS_SENT;
    ep->counters.rts_sent++;
    weft_rndv_await(send);
    return 0;
}

/* The send that an answer names. NULL ends the endpoint. */
static weft_rndv_send_t *find(weft_ep_t *ep, const void *data, size_t length, size_t words)
{
    const weft_hash_t *by_id = &worker_state(ep->worker)->by_id;
    weft_hash_node_t *node =
        length < 8 * words ? NULL : weft_hash_find(by_id, weft_load64(data, 0), NULL);
    weft_rndv_send_t *send = node ? weft_container_of(node, weft_rndv_send_t, by_id) : NULL;

    if (send && send->request.ep == ep && send->phase != WEFT_STREAMING)
        return send;
    weft_ep_violation(ep, "an answer that no message awaits");
    return NULL;
}

/* ---- CTS and the data ---- */

static int step_stream(weft_request_t *request)
{
    int status = weft_send_rest(request, &request->ep->lane, WEFT_ID_RNDV_DATA, WEFT_ID_RNDV_ABORT);

    if (!status)
        ((weft_rndv_send_t *)request)->phase = WEFT_STREAMED;
    return status;
}

static int step_list(weft_request_t *request)
{
    return weft_send_rest(request, &request->ep->lane, WEFT_ID_RNDV_DATA, WEFT_ID_RNDV_ABORT);
}

static void free_list(weft_op_t *op, int status)
{
    (void)status;
    free(op);
}

/* The list follows the op. */
static void send_list(weft_rndv_send_t *send, uint64_t size)
{
    static const weft_request_kind_t kind = {.step = step_list};
    const struct iovec *pieces = send->request.cursor.on_gpu.start;
    weft_ep_t *ep = send->request.ep;
    weft_request_t *request;
    size_t count = 0;
    weft_op_t *op;
    uint8_t *at;

    if (send->shared && !send->listed && send->request.cursor.kind == WEFT_CURSOR_GPU_IOV)
        weft_cursor_span(&send->request.cursor, &count);
    if (!count || size != 16 * count) {
        weft_ep_violation(ep, "a CTS for a list that no RTS has named");
        return;
    }
    op = malloc(sizeof(*op) + size);
    if (!op) {
        weft_ep_end(ep, -ENOMEM, "out of memory for the list of a message's pieces", false);
        return;
    }
    at = (uint8_t *)(op + 1);
    for (size_t i = 0; i < count; i++) {
        weft_pack(&at, (uintptr_t)pieces[i].iov_base, 8);
        weft_pack(&at, pieces[i].iov_len, 8);
    }
    send->listed = true;
    op->done = free_list;
    request = weft_request_init(op, ep, &kind, 0);
    request->internal = true;
    weft_cursor_of_bytes(&request->cursor, op + 1, size);
    if (weft_request_submit_bulk(request) != WEFT_PENDING)
        free(op);
}

static void on_cts(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    static const weft_request_kind_t kind = {
        .step = step_stream, .finish = weft_rndv_finish, .cancel = weft_rndv_cancel};
    weft_rndv_send_t *send = find(ep, data, length, 3);
    weft_request_t *request;

    (void)arg;
    if (!send)
        return;
    request = &send->request;
    if (weft_load64(data, 2) == WEFT_WANTS_LIST) {
        send_list(send, weft_load64(data, 1));
        return;
    }
    if (send->phase != WEFT_RTS_SENT || weft_load64(data, 1) > request->cursor.left) {
        weft_ep_violation(ep, "a CTS for data that no RTS has named");
        return;
    }
    ep_state(ep)->unreadable |= weft_load64(data, 2) == WEFT_NEVER_READS;
    send->shared = false;
    send->phase = WEFT_STREAMING;
    request->flags = 0;
    request->cursor.left = weft_load64(data, 1);
    unregister(request);
    end_loan(send);
    weft_keyed_register(request, &ep->lane, 0);
    if (weft_cursor_is_on_gpu(&request->cursor))
        weft_request_prefetch(request);
    weft_request_resume(request, &kind);
}

/* ---- FIN ---- */

static void stop_awaiting(weft_rndv_send_t *send, int status)
{
    weft_ep_t *ep = send->request.ep;

    ep->queues.unsent--;
    send->awaits = false;
    end_loan(send);
    weft_list_remove(&send->node);
    weft_hash_remove(&worker_state(ep->worker)->by_id, &send->by_id);
    if (send->ordered)
        weft_ep_pause(ep, false);
    weft_tl_complete(&send->request.completion, status);
}

static void on_fin(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_rndv_send_t *send = find(ep, data, length, 2);
    bool ordered = send && send->ordered;

    (void)arg;
    if (!send)
        return;
    send->verdict = weft_load64(data, 1) < WEFT_REFUSED ? weft_load64(data, 1) : WEFT_REFUSED;
    if (send->phase == WEFT_RTS_SENT && (send->request.reg || send->loan || send->shared) &&
        send->verdict == WEFT_TAKEN)
        ep->counters.zcopy_bytes += send->request.cursor.left;
    /* The peer may close before its card has confirmed what it has plainly got. */
    if (send->phase == WEFT_STREAMED)
        send->request.mark = 1;
    stop_awaiting(send, 0);
    if (ordered)
        weft_ep_pump(ep);
    weft_ep_settle(ep);
}

int weft_rndv_finish(weft_request_t *request, int status)
{
    const char *peer = request->ep->peer;

    switch (status ? WEFT_TAKEN : ((weft_rndv_send_t *)request)->verdict) {
    case WEFT_CLOSING:
        return weft_fail(-ESHUTDOWN, "%s closed its endpoint before it had received a message",
                         peer);
    case WEFT_WITHDRAWN:
        return weft_fail(-ECANCELED, "the send was cancelled");
    case WEFT_REFUSED:
        return weft_fail(-EREMOTEIO, "%s refused the data of a message", peer);
    default:
        return status;
    }
}

/* ---- Cancelling ---- */

/* Leaves the wait for the FIN to a copy, unless the peer may be reading the buffer. */
static bool abandon(weft_rndv_send_t *send)
{
    weft_hash_t *by_id = &worker_state(send->request.ep->worker)->by_id;
    bool exposed = send->request.reg || send->shared || (send->loan && send->loan->reg_count);
    weft_rndv_send_t *copy =
        exposed ? NULL : (weft_rndv_send_t *)weft_request_abandon(&send->request);

    if (!copy)
        return false;
    end_loan(copy);
    weft_list_append(&send->node, &copy->node);
    weft_list_remove(&send->node);
    weft_hash_remove(by_id, &send->by_id);
    weft_hash_add(by_id, &copy->by_id, copy->by_id.key);
    return true;
}

int weft_rndv_cancel(weft_request_t *request, weft_cancel_t how)
{
    weft_rndv_send_t *send = (weft_rndv_send_t *)request;
    bool offered = send->awaits && send->phase <= WEFT_RTS_SENT && !send->ordered;

    if (offered && !send->withdrawing) {
        uint64_t id = htole64(send->by_id.key);

        send->withdrawing = true;
        weft_reply_freely(request->ep, WEFT_ID_WITHDRAW, &id, sizeof(id));
    }
    if (how >= WEFT_CANCEL_MIDWAY && send->awaits && abandon(send))
        return 0;
    return offered ? WEFT_PENDING : -EBUSY;
}

/* ---- The row ---- */

static void make_worker(weft_worker_t *worker)
{
    weft_hash_init(&worker_state(worker)->by_id);
}

static void free_worker(weft_worker_t *worker)
{
    weft_hash_free(&worker_state(worker)->by_id);
}

static void make_ep(weft_ep_t *ep)
{
    weft_list_init(&ep_state(ep)->sends);
}

static bool is_busy(weft_ep_t *ep)
{
    return !weft_list_empty(&ep_state(ep)->sends);
}

static void fail(weft_ep_t *ep)
{
    while (is_busy(ep))
        stop_awaiting(weft_container_of(ep_state(ep)->sends.next, weft_rndv_send_t, node),
                      ep->status);
}

static const weft_message_t messages[] = {
    {WEFT_ID_CTS, WEFT_ALWAYS, on_cts, NULL},
    {WEFT_ID_FIN, WEFT_ALWAYS, on_fin, NULL},
    {0},
};

weft_protocol_t weft_rndv_send_protocol = {
    .messages = messages,
    .worker_size = sizeof(worker_state_t),
    .ep_size = sizeof(ep_state_t),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker, [WEFT_WORKER_FREED] = free_worker},
    .on_ep = {[WEFT_EP_MADE] = make_ep, [WEFT_EP_SILENT] = fail},
    .is_busy = is_busy,
};
