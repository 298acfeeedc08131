/*
 * Fills a receive. Bytes that arrive in host memory cannot be copied to a buffer that only a card
 * reaches, so they take a detour: they gather in a region, from which the card gets them. Those for
 * a GPU go through a flow, and the receive ends when its last copy has.
 */
#include "core/proto/recv.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/ep/chore.h"
#include "core/ep/end.h"
#include "core/proto/rma.h"
#include "core/wireup/create.h"

/* ---- The detour ---- */

typedef struct weft_detour {
    weft_op_t op;
    weft_recv_t *recv;
    weft_cursor_t target;
    weft_mem_t *mem;
    weft_rkey_t *rkey;
} weft_detour_t;

static const weft_tl_device_t *best_card(const weft_worker_t *worker)
{
    for (size_t i = 0; i < worker->iface_count; i++)
        if (worker->ifaces[i].tl->device->verbs_pd)
            return worker->ifaces[i].tl->device;
    return NULL;
}

static int start_detour(weft_recv_t *recv)
{
    weft_mem_params_t params = {sizeof(params), NULL, recv->cursor.left, WEFT_ACCESS_READ,
                                .flags = WEFT_TL_MEM_FROM_DEVICE};
    weft_detour_t *detour;
    weft_mem_t *mem;
    int status = best_card(recv->worker) ? weft_mem_alloc(recv->worker->context, &params, &mem)
                                         : -EOPNOTSUPP;

    if (status)
        return status;
    detour = malloc(sizeof(*detour));
    if (!detour) {
        weft_mem_release(mem);
        return -ENOMEM;
    }
    *detour = (weft_detour_t){.recv = recv, .target = recv->cursor, .mem = mem};
    recv->detour = detour;
    weft_cursor_of_bytes(&recv->cursor, weft_mem_address(mem), params.length);
    return 0;
}

static int end_detour(weft_detour_t *detour, int status)
{
    weft_rkey_release(detour->rkey);
    weft_mem_release(detour->mem);
    free(detour);
    return status;
}

static void arrived(weft_op_t *op, int status)
{
    weft_detour_t *detour = weft_container_of(op, weft_detour_t, op);
    weft_recv_t *recv = detour->recv;

    recv->done(recv, end_detour(detour, status));
}

static int let_card_get(weft_detour_t *detour)
{
    weft_worker_t *worker = detour->recv->worker;
    const void *key;
    weft_ep_t *loop;
    size_t length;
    int status = weft_loop_on(worker, best_card(worker), &loop);

    if (!status)
        status = weft_rkey_pack(detour->mem, &key, &length);
    if (!status)
        status = weft_rkey_unpack(loop, key, length, &detour->rkey);
    if (status)
        return status;
    detour->op.done = arrived;
    return weft_rma_start(
        loop, false, &detour->target,
        &(weft_target_t){detour->rkey, .address = (uintptr_t)weft_mem_address(detour->mem)},
        &detour->op);
}

/* ---- Into a GPU ---- */

typedef struct landing {
    weft_flow_t flow;
    weft_tl_completion_t completion; /* one part is the receive's, until its last byte has come */
    weft_recv_t *recv;
    weft_ep_t *from; /* counts it as open, once that is so */
    char *why;
} landing_t;

static landing_t *landing_of(weft_flow_t *flow)
{
    return weft_container_of(flow, landing_t, flow);
}

static void note(landing_t *landing, int status)
{
    if (status && !landing->completion.status) {
        landing->completion.status = status;
        landing->why = strdup(weft_last_error());
    }
}

static int end_landing(landing_t *landing)
{
    int status = landing->completion.status;

    if (landing->from)
        weft_ep_count_closed(landing->from);
    if (status)
        weft_set_error("%s", landing->why ? landing->why : weft_strerror(status));
    free(landing->why);
    free(landing);
    return status;
}

static void landed(weft_flow_t *flow, int status)
{
    landing_t *landing = landing_of(flow);
    weft_recv_t *recv = landing->recv;

    note(landing, status);
    if (!--landing->completion.parts)
        recv->done(recv, end_landing(landing));
}

/* Says whether it has one. */
static bool start_landing(weft_recv_t *recv)
{
    landing_t *landing;

    if (recv->cursor.on_gpu.flow || recv->cursor.failure)
        return !recv->cursor.failure;
    landing = malloc(sizeof(*landing));
    if (!landing) {
        recv->cursor.failure = -ENOMEM;
        return false;
    }
    *landing = (landing_t){{&recv->worker->copier, &landing->completion, .landed = landed},
                           {.parts = 1},
                           .recv = recv};
    weft_cursor_start_flow(&recv->cursor, &landing->flow);
    return true;
}

static int finish_landing(weft_recv_t *recv, weft_ep_t *from, int status)
{
    landing_t *landing = landing_of(recv->cursor.on_gpu.flow);

    note(landing, status);
    weft_flow_end(&landing->flow);
    if (!--landing->completion.parts)
        return end_landing(landing);
    landing->from = from;
    if (from)
        from->queues.open++;
    return WEFT_PENDING;
}

void *weft_recv_place_for_gpu(weft_recv_t *recv, size_t length)
{
    weft_cursor_t *cursor = &recv->cursor;

    return length && length <= cursor->left && start_landing(recv)
               ? weft_flow_place(cursor->on_gpu.flow, cursor->offset, length)
               : NULL;
}

/* ---- Filling ---- */

void weft_recv_fill(weft_recv_t *recv, const void *data, size_t length)
{
    weft_cursor_t *cursor = &recv->cursor;

    if (length > cursor->left)
        length = cursor->left;
    if (cursor->kind >= WEFT_BUFFER_DOMAIN && length && !cursor->failure) {
        if (weft_cursor_is_on_gpu(cursor))
            start_landing(recv);
        else if (!weft_cursor_is_copyable(cursor))
            cursor->failure = start_detour(recv);
    }
    weft_cursor_unpack(cursor, data, length);
}

int weft_recv_finish(weft_recv_t *recv, int status)
{
    weft_ep_t *from = recv->from;

    recv->from = NULL;
    if (!status && recv->cursor.failure && !weft_cursor_is_copyable(&recv->cursor))
        return weft_fail(
            recv->cursor.failure,
            "cannot gather a message for a buffer that only a card reaches (%s): give "
            "its domain `pull` and `push`, or check for a card and for room under ulimit -l",
            weft_strerror(recv->cursor.failure));
    if (!status)
        status = weft_cursor_status(&recv->cursor);
    if (weft_cursor_is_on_gpu(&recv->cursor) && recv->cursor.on_gpu.flow)
        return finish_landing(recv, from, status);
    if (!recv->detour)
        return status;
    if (!status)
        status = let_card_get(recv->detour);
    return status == WEFT_PENDING ? status : end_detour(recv->detour, status);
}

int weft_recv_aborted(const weft_ep_t *from)
{
    return weft_fail(-EIO, "%s could not pack all of its message: see the failure of its send",
                     from->peer);
}

/* ---- The application's receives ---- */

int weft_recv_op_result(weft_recv_op_t *op, int status)
{
    if (status != WEFT_PENDING)
        weft_op_head_end(&op->head);
    if (status || op->length <= op->room)
        return status;
    return weft_fail(-EMSGSIZE,
                     "a message of %" PRIu64 " bytes was cut to the %zu of its receive: post a "
                     "longer one, or probe for the length first",
                     op->length, op->room);
}

static void report(weft_chore_t *chore)
{
    weft_recv_op_t *op = weft_container_of(chore, weft_recv_op_t, ended.chore);

    if (op->ended.status)
        weft_set_error("%s", op->ended.why ? op->ended.why : weft_strerror(op->ended.status));
    free(op->ended.why);
    weft_recv_op_report(op, weft_recv_op_result(op, op->ended.status));
}

static void received(weft_recv_t *recv, int status)
{
    weft_recv_op_t *op = weft_container_of(recv, weft_recv_op_t, recv);

    if (!op->head.worker->borrowed) {
        weft_recv_op_report(op, weft_recv_op_result(op, status));
        return;
    }
    __atomic_store_n(&op->head.cancel, weft_op_is_ending, __ATOMIC_RELAXED);
    op->ended.status = status;
    op->ended.why = status ? strdup(weft_last_error()) : NULL;
    weft_chore_add(op->head.worker, &op->ended.chore, report);
}

/* A card or the kernel may be writing to its buffer. */
static int cancel(weft_op_t *op, weft_cancel_t how)
{
    weft_ep_t *from = ((weft_recv_op_t *)op->internal)->recv.from;

    return from ? weft_ep_end_for_deadline(from, how) : -EBUSY;
}

void weft_recv_op_match(weft_recv_op_t *op, weft_ep_t *from, uint64_t length)
{
    weft_cursor_t *cursor = &op->recv.cursor;

    __atomic_store_n(&op->head.cancel, cancel, __ATOMIC_RELAXED);
    weft_recv_init(&op->recv, op->head.worker, received, true);
    op->recv.from = from;
    op->room = cursor->left;
    op->length = length;
    if (cursor->left > length)
        cursor->left = length;
}
