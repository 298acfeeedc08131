/*
 * Cuts stripes into chunks, and hands those to the bulk lanes.
 *
 * A lane takes a chunk whenever it has room, but no more than it can finish by the time that all
 * lanes together would finish everything. So a slow lane never holds up the end of a transfer.
 * A chunk whose lane is lost goes again on another.
 */
#include "core/proto/stripe.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/chore.h"
#include "core/ep/reply.h"
#include "core/mem/loan.h"
#include "core/mem/local.h"
#include "core/proto/gauge.h"
#include "core/proto/piece.h"
#include "core/wireup/side.h"

enum { STALL_TICKS = 5 }; /* in which the peer shows life, and a lane with chunks does not */

typedef struct stripe {
    weft_list_t node; /* while some of it is in no chunk */
    weft_list_t open_node;
    weft_request_t *request;
    weft_cursor_t rest;
    uint64_t address; /* of that rest */
    bool put;
    weft_list_t chunks;
    weft_chore_t ending; /* on a list from its deadline until the next progress */
    uint32_t registered; /* a bit for each path on which that has been tried */
    weft_reg_t *regs[WEFT_MAX_PATHS];
    weft_key_t key;
} stripe_t;

typedef struct bulk {
    weft_gauge_t gauge;
    uint64_t untold; /* bytes, for a TALLY */
    uint64_t signs;
    uint32_t stalled;
} bulk_t;

typedef struct striper {
    weft_ep_t *ep;
    weft_list_t stripes, lost;
    uint64_t left; /* the bytes of those two */
    weft_list_t open;
    uint64_t busiest, signs;
    bool scheduling, has_waited;
    bulk_t bulks[]; /* one for each path, and one for the ordered lane */
} striper_t;

typedef struct chunk {
    weft_piece_t piece;
    weft_list_t node; /* while it is lost */
    weft_list_t sibling;
    stripe_t *stripe;
    bulk_t *bulk;
    uint64_t began;
} chunk_t;

extern weft_protocol_t weft_stripe_protocol;

static striper_t **striper_of(weft_ep_t *ep)
{
    return (striper_t **)weft_ep_state(ep, &weft_stripe_protocol);
}

/* A peer that gets no queue pair for its messages gets none for its stripes either. */
static bool is_of_best_kind(const weft_ep_t *ep, const weft_path_t *path)
{
    const weft_tl_device_t *device = path->iface->tl->device, *own = ep->lane.device;

    return weft_is_card(device) == weft_is_card(own) && (device->scales || !own->scales);
}

bool weft_stripe_has_paths(weft_ep_t *ep)
{
    weft_lanes_t *lanes = weft_lanes(ep);
    size_t count = 0;

    weft_paths_need(lanes);
    for (size_t i = 0; i < lanes->count; i++)
        count += is_of_best_kind(ep, &lanes->paths[i]);
    return count > 1;
}

weft_mem_t *weft_stripe_lend(weft_ep_t *ep, const void *data, size_t length)
{
    const weft_lanes_t *lanes = weft_lanes(ep);
    weft_mem_t *loan = weft_loan_make(ep->worker->context, data, length);

    for (size_t i = 0; loan && i < lanes->count; i++) {
        const weft_tl_device_t *device = lanes->paths[i].iface->tl->device;

        if (is_of_best_kind(ep, &lanes->paths[i]) && device->caps & WEFT_CAP_ZCOPY &&
            device->rndv_min)
            weft_loan_add(loan, device);
    }
    return loan;
}

/* ---- Stripes and chunks ---- */

static void end_if_done(stripe_t *stripe)
{
    weft_request_t *request = stripe->request;
    weft_ep_t *ep = request->ep;

    if (stripe->rest.left || !weft_list_empty(&stripe->chunks) ||
        !weft_list_empty(&stripe->ending.node))
        return;
    weft_list_remove(&stripe->open_node);
    for (size_t i = 0; i < WEFT_MAX_PATHS; i++)
        weft_reg_put(stripe->regs[i]);
    free(stripe);
    ep->bond->stripes--;
    if (request->kind->carries_data) {
        ep->queues.unsent--;
        if (!--ep->bond->striped_rma && weft_ep_has_queue(ep))
            weft_task_post(&ep->bond->task); /* a flush or a fence may be waiting */
    }
    weft_tl_complete(&request->completion, 0);
}

static void fail_stripe(striper_t *striper, stripe_t *stripe, int status)
{
    weft_request_fail(stripe->request, status);
    striper->left -= stripe->rest.left;
    stripe->rest.left = 0;
    weft_list_remove(&stripe->node);
}

static void end_chunk(chunk_t *chunk)
{
    stripe_t *stripe = chunk->stripe;

    weft_list_remove(&chunk->sibling);
    free(chunk);
    end_if_done(stripe);
}

static void count_bytes(striper_t *striper, bulk_t *bulk, weft_ep_t *lane, uint64_t length)
{
    uint64_t tally = htole64(bulk->untold += length);

    weft_lanes(striper->ep)->paths[bulk - striper->bulks].bytes += length;
    if (bulk->gauge.chunks && bulk->untold < UINT64_C(16) * WEFT_MAX_CHUNK)
        return;
    weft_reply_freely(lane, WEFT_ID_TALLY, &tally, sizeof(tally));
    bulk->untold = 0;
}

static void schedule(striper_t *striper);

static void chunk_done(weft_piece_t *piece)
{
    chunk_t *chunk = weft_container_of(piece, chunk_t, piece);
    weft_ep_t *ep = chunk->stripe->request->ep;
    striper_t *striper = *striper_of(ep);
    uint64_t length = piece->cursor.left;

    if (piece->status) {
        weft_gauge_lose(&chunk->bulk->gauge, length);
    } else {
        weft_gauge_finish(&chunk->bulk->gauge, length, chunk->began, striper->busiest = weft_now());
        if (piece->lane->parent)
            count_bytes(striper, chunk->bulk, piece->lane, length);
    }
    if (piece->lost && ep->state == WEFT_EP_OPEN && !chunk->stripe->request->cancelled) {
        piece->again = true;
        weft_list_append(&striper->lost, &chunk->node);
        striper->left += length;
        schedule(striper);
        return;
    }
    if (piece->status)
        fail_stripe(striper, chunk->stripe, ep->status ? ep->status : piece->status);
    end_chunk(chunk);
    schedule(striper);
}

static chunk_t *cut_chunk(striper_t *striper, uint64_t length)
{
    stripe_t *stripe = weft_container_of(striper->stripes.next, stripe_t, node);
    chunk_t *chunk = malloc(sizeof(*chunk));

    if (!chunk) {
        fail_stripe(striper, stripe, weft_fail(-ENOMEM, "out of memory for a chunk of a transfer"));
        end_if_done(stripe);
        return NULL;
    }
    if (length + WEFT_MIN_CHUNK / 2 > stripe->rest.left)
        length = stripe->rest.left;
    chunk->stripe = stripe;
    chunk->piece.put = stripe->put;
    chunk->piece.atomic = NULL;
    chunk->piece.cursor = stripe->rest;
    chunk->piece.cursor.left = length;
    chunk->piece.address = stripe->address;
    chunk->piece.again = false;
    chunk->piece.done = chunk_done;
    weft_list_init(&chunk->node);
    weft_list_append(&stripe->chunks, &chunk->sibling);
    stripe->address += length;
    weft_cursor_advance(&stripe->rest, length);
    if (!stripe->rest.left)
        weft_list_remove(&stripe->node);
    return chunk;
}

/* One registration of the whole buffer serves all its chunks, through the cache. */
static void register_whole(stripe_t *stripe, size_t path, const weft_tl_device_t *device)
{
    const weft_cursor_t *whole = &stripe->request->cursor;
    const uint8_t *bytes = weft_cursor_place(whole, whole->left);

    if (bytes && device->caps & WEFT_CAP_ZCOPY && !(stripe->registered >> path & 1))
        stripe->regs[path] = weft_reg_get(stripe->request->ep->worker->context, device, bytes,
                                          whole->left, stripe->put ? 0 : WEFT_TL_LOCAL_WRITE);
    stripe->registered |= 1U << path;
}

static void give(striper_t *striper, size_t path, weft_ep_t *lane, uint64_t length)
{
    weft_list_t *lost = weft_list_pop(&striper->lost);
    chunk_t *chunk = lost ? weft_container_of(lost, chunk_t, node) : cut_chunk(striper, length);

    if (!chunk)
        return;
    if (lane->parent && !lost)
        register_whole(chunk->stripe, path, lane->lane.device);
    striper->left -= chunk->piece.cursor.left;
    chunk->bulk = &striper->bulks[path];
    chunk->began = weft_now();
    weft_gauge_start(&chunk->bulk->gauge, chunk->piece.cursor.left, chunk->began);
    weft_piece_start(&chunk->piece, lane, &chunk->stripe->key);
}

/* ---- Scheduling ---- */

static weft_ep_t *lane_on(const striper_t *striper, size_t index)
{
    const weft_path_t *path = &weft_lanes(striper->ep)->paths[index];

    return weft_side_is_open(path->sides[WEFT_BULK]) && is_of_best_kind(striper->ep, path)
               ? path->sides[WEFT_BULK]->ep
               : NULL;
}

/* Says whether any is open or opening. */
static bool open_lanes(striper_t *striper)
{
    weft_lanes_t *lanes = weft_lanes(striper->ep);
    bool any = false;

    for (weft_path_t *path = lanes->paths; path < lanes->paths + lanes->count; path++) {
        if (!is_of_best_kind(striper->ep, path))
            continue;
        if (!path->sides[WEFT_BULK] && !weft_path_is_resting(path))
            weft_side_open(lanes, path, WEFT_BULK);
        any |= path->sides[WEFT_BULK] != NULL;
    }
    return any;
}

/* How much a lane should take now, or 0. */
static uint64_t share_of(const striper_t *striper, size_t index)
{
    const weft_gauge_t *own = &striper->bulks[index].gauge;
    uint64_t now = weft_now(), room = weft_gauge_room(own);
    double rates = 0, work = (double)striper->left, rate = weft_gauge_rate(own), share;
    double backlog = weft_gauge_backlog(own, now);
    bool first = true; /* to finish the least chunk */

    if (!room || rate == 0)
        return room;
    for (size_t i = 0; i < weft_lanes(striper->ep)->count; i++) {
        const weft_gauge_t *gauge = &striper->bulks[i].gauge;
        double other = lane_on(striper, i) ? weft_gauge_rate(gauge) : 0,
               its = weft_gauge_backlog(gauge, now);

        rates += other;
        work += other > 0 ? its : 0;
        first &= i == index || (its + WEFT_MIN_CHUNK) * rate >= (backlog + WEFT_MIN_CHUNK) * other;
    }
    share = work * rate / rates - backlog;
    if (share < WEFT_MIN_CHUNK)
        return first ? WEFT_MIN_CHUNK : 0;
    return share < (double)room ? (uint64_t)share : room;
}

static bool has_work(const striper_t *striper)
{
    return striper->left && striper->ep->state == WEFT_EP_OPEN;
}

/* While no bulk lane can be had, the ordered one has to do. Says whether any has taken a chunk. */
static bool give_round(striper_t *striper, bool any)
{
    size_t count = weft_lanes(striper->ep)->count;
    bool open = false, given = false;

    for (size_t i = 0; i < count && has_work(striper); i++) {
        weft_ep_t *lane = lane_on(striper, i);
        uint64_t length = lane ? share_of(striper, i) : 0;

        if (length)
            give(striper, i, lane, length);
        open |= lane != NULL;
        given |= length != 0;
    }
    if (open || (any && !striper->has_waited) || !has_work(striper) ||
        striper->bulks[count].gauge.chunks == WEFT_CHUNKS || striper->ep->queues.moving)
        return given;
    give(striper, count, striper->ep, WEFT_STRIPE_MIN);
    return true;
}

static void schedule(striper_t *striper)
{
    bool any;

    if (striper->scheduling || !has_work(striper))
        return;
    striper->scheduling = true;
    any = open_lanes(striper);
    for (size_t i = 0; i < weft_lanes(striper->ep)->count; i++)
        weft_gauge_age(&striper->bulks[i].gauge, striper->busiest);
    while (give_round(striper, any))
        continue;
    striper->scheduling = false;
}

/* ---- Starting and stopping ---- */

static void end_cancelled(weft_chore_t *chore)
{
    end_if_done(weft_container_of(chore, stripe_t, ending));
}

/* A side lets go of the buffer by ending. The chunks of other stripes then go again. */
static void take_back(striper_t *striper, chunk_t *chunk)
{
    weft_piece_t *piece = &chunk->piece;

    if (!weft_list_empty(&chunk->node)) {
        weft_list_remove(&chunk->node);
        striper->left -= piece->cursor.left;
        end_chunk(chunk);
    } else if (piece->lane->parent) {
        weft_side_drop(weft_side(piece->lane));
    } else if (weft_op_head(&piece->op)->cancel) {
        weft_op_head(&piece->op)->cancel(&piece->op, WEFT_CANCEL_MIDWAY);
    }
}

/* A put cannot stop like this, as its data might land after that of later ones. */
static int cancel_get(weft_op_t *op, weft_cancel_t how)
{
    weft_request_t *request = (weft_request_t *)op->internal;
    striper_t *striper = *striper_of(request->ep);

    if (how == WEFT_CANCEL_HARMLESSLY || !request->completion.parts ||
        request->ep->state == WEFT_EP_ENDED)
        return -EBUSY;
    if (request->cancelled)
        return weft_ep_end_for_deadline(request->ep, how);
    weft_list_each (node, &striper->open) {
        stripe_t *stripe = weft_container_of(node, stripe_t, open_node);

        if (stripe->request != request)
            continue;
        request->cancelled = true;
        fail_stripe(striper, stripe, weft_fail(-ECANCELED, "the get was cancelled"));
        weft_chore_add(request->head.worker, &stripe->ending, end_cancelled);
        weft_list_each (sibling, &stripe->chunks)
            take_back(striper, weft_container_of(sibling, chunk_t, sibling));
    }
    return WEFT_PENDING;
}

int weft_stripe_start(weft_request_t *request, bool put, const weft_key_t *key, uint64_t address)
{
    weft_ep_t *ep = request->ep;
    striper_t *striper = *striper_of(ep);
    stripe_t *stripe;

    if (request->kind->carries_data && ep->bond->fences)
        return -EAGAIN;
    if (!striper &&
        (striper = calloc(1, sizeof(*striper) + (weft_lanes(ep)->count + 1) * sizeof(bulk_t)))) {
        *striper_of(ep) = striper;
        weft_lanes(ep)->used = true;
        striper->ep = ep;
        weft_list_init(&striper->stripes);
        weft_list_init(&striper->lost);
        weft_list_init(&striper->open);
    }
    stripe = striper ? malloc(sizeof(*stripe)) : NULL;
    if (!stripe)
        return weft_fail(-ENOMEM, "out of memory to stripe a transfer");
    *stripe = (stripe_t){
        .request = request, .rest = request->cursor, .address = address, .put = put, .key = *key};
    weft_list_init(&stripe->chunks);
    weft_list_init(&stripe->ending.node);
    weft_list_append(&striper->open, &stripe->open_node);
    weft_list_append(&striper->stripes, &stripe->node);
    if (request->kind->carries_data && !put) /* another thread may be reading it */
        __atomic_store_n(&request->head.cancel, cancel_get, __ATOMIC_RELAXED);
    striper->left += stripe->rest.left;
    request->started = true;
    request->completion.parts++;
    ep->queues.unsent += request->kind->carries_data;
    ep->bond->striped_rma += request->kind->carries_data;
    ep->bond->stripes++;
    weft_bond_watch(ep);
    /* A chunk may finish at once, and a public call must run no callback of an earlier stripe. */
    if (ep->bond->stripes == 1)
        schedule(striper);
    else
        weft_task_post(&ep->bond->task);
    return 0;
}

/* ---- The row ---- */

static void lanes_changed(weft_ep_t *ep)
{
    if (*striper_of(ep))
        schedule(*striper_of(ep));
}

static void tick(weft_ep_t *ep)
{
    striper_t *striper = *striper_of(ep);
    weft_lanes_t *lanes = weft_lanes(ep);
    uint64_t signs = ep->bond->signs;

    if (!striper)
        return;
    for (size_t i = 0; i < lanes->count; i++) {
        weft_side_t *side = lanes->paths[i].sides[WEFT_BULK];
        bulk_t *bulk = &striper->bulks[i];
        uint64_t own = side ? bulk->gauge.finished + weft_lane_received(&side->ep->lane) : 0;
        bool waits = side && (bulk->gauge.chunks || (!side->opened && ep->bond->stripes));

        bulk->stalled = waits && own == bulk->signs ? bulk->stalled + (signs != striper->signs) : 0;
        bulk->signs = own;
        if (bulk->stalled >= STALL_TICKS)
            weft_side_give_up(side);
    }
    striper->signs = signs;
    striper->has_waited = ep->bond->stripes;
    schedule(striper);
}

/* Its sides have gone, with their chunks. Any on the ordered lane have just failed. */
static void fail(weft_ep_t *ep)
{
    striper_t *striper = *striper_of(ep);
    weft_list_t *node;

    while (striper && (node = weft_list_pop(&striper->lost))) {
        chunk_t *chunk = weft_container_of(node, chunk_t, node);

        fail_stripe(striper, chunk->stripe, ep->status);
        end_chunk(chunk);
    }
    while (striper && (node = weft_list_pop(&striper->stripes))) {
        fail_stripe(striper, weft_container_of(node, stripe_t, node), ep->status);
        end_if_done(weft_container_of(node, stripe_t, node));
    }
}

static void free_ep(weft_ep_t *ep)
{
    free(*striper_of(ep));
}

weft_protocol_t weft_stripe_protocol = {
    .ep_size = sizeof(striper_t *),
    .on_ep = {[WEFT_EP_LANES] = lanes_changed,
              [WEFT_EP_TICK] = tick,
              [WEFT_EP_SILENT] = fail,
              [WEFT_EP_FREED] = free_ep},
};
