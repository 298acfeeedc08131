/* The receiver's side of a rendezvous: it reads the data in place, or has it streamed. Then FIN. */
#include <errno.h>
#include <stdlib.h>

#include "core/ep/close.h"
#include "core/ep/reply.h"
#include "core/proto/direct.h"
#include "core/proto/read_choice.h"
#include "core/proto/rndv.h"
#include "core/proto/stripe.h"

typedef struct ep_state {
    weft_list_t streams; /* receives that have sent a CTS, in order */
    size_t reads;
    uint64_t streamed_bytes; /* of the oldest stream */
    weft_read_choice_t choice;
} ep_state_t;

typedef struct __attribute__((may_alias)) read {
    weft_request_t request;
    weft_recv_t *recv;
    weft_tl_remote_t remote;
    uint64_t began; /* 0 if it is not timed */
    uint32_t moves; /* of the lane, whose card the key is for */
} read_t;

/* For a message on a GPU that the receive's can reach. It follows the op of its read. */
typedef struct pull {
    weft_view_t view;
    weft_recv_t listing; /* takes the ranges, if there are several */
    size_t count;
    weft_range_t ranges[];
} pull_t;

static_assert(sizeof(read_t) <= WEFT_OP_ROOM, "it fits in an op");

extern weft_protocol_t weft_rndv_recv_protocol;

static ep_state_t *state_of(weft_ep_t *ep)
{
    return weft_ep_state(ep, &weft_rndv_recv_protocol);
}

/* Only the application's own receives may leave any number of answers waiting for room. */
static void answer(weft_ep_t *ep, const weft_recv_t *recv, uint32_t id, uint64_t second,
                   uint64_t third)
{
    uint64_t words[] = {htole64(recv->request_id), htole64(second), htole64(third)};

    (recv->awaited ? weft_reply_freely : weft_reply)(ep, id, words, id == WEFT_ID_CTS ? 24 : 16);
}

void weft_rndv_answer(weft_ep_t *ep, uint64_t request_id, weft_verdict_t verdict)
{
    uint64_t words[] = {htole64(request_id), htole64(verdict)};

    weft_reply_freely(ep, WEFT_ID_FIN, words, sizeof(words));
}

static int finish(weft_ep_t *ep, weft_recv_t *recv, int status)
{
    answer(ep, recv, WEFT_ID_FIN, WEFT_TAKEN, 0);
    return weft_recv_finish(recv, status);
}

/* ---- Streaming ---- */

static int ask_for_stream(weft_ep_t *ep, weft_recv_t *recv, weft_wish_t wish)
{
    ep_state_t *state = state_of(ep);

    if (ep->state == WEFT_EP_ENDED)
        return weft_ep_error(ep);
    if (weft_list_empty(&state->streams))
        state->choice.streamed = weft_now();
    weft_list_append(&state->streams, &recv->node);
    answer(ep, recv, WEFT_ID_CTS, recv->cursor.left, wish);
    return WEFT_PENDING;
}

static weft_recv_t *oldest_stream(weft_ep_t *ep)
{
    weft_list_t *streams = &state_of(ep)->streams;

    return weft_list_empty(streams) ? NULL : weft_container_of(streams->next, weft_recv_t, node);
}

static void listed(weft_recv_t *listing, int status);

static void end_stream(weft_ep_t *ep, weft_recv_t *recv, int status)
{
    weft_list_remove(&recv->node);
    state_of(ep)->streamed_bytes = 0;
    if (recv->done != listed)
        answer(ep, recv, WEFT_ID_FIN, WEFT_TAKEN, 0);
    weft_recv_complete(recv, status);
    weft_ep_settle(ep);
}

static void on_data(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    ep_state_t *state = state_of(ep);
    weft_recv_t *recv = oldest_stream(ep);
    uint64_t now;

    (void)arg;
    if (!recv || length > recv->cursor.left) {
        weft_ep_violation(ep, "data that no CTS has asked for");
        return;
    }
    weft_recv_fill(recv, data, length);
    state->streamed_bytes += length;
    if (recv->cursor.left)
        return;
    now = weft_now();
    if (now > state->choice.streamed && recv->cursor.kind == WEFT_BUFFER_BYTES)
        weft_read_note(&state->choice, true, state->streamed_bytes, now - state->choice.streamed);
    state->choice.streamed = now;
    end_stream(ep, recv, 0);
}

static void on_abort(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    if (oldest_stream(ep))
        end_stream(ep, oldest_stream(ep), weft_recv_aborted(ep));
    else
        weft_ep_violation(ep, "the abort of no message");
}

/* ---- Reading in place ---- */

static int step_read(weft_request_t *request)
{
    const read_t *read = (read_t *)request;
    weft_tl_remote_t remote = read->remote;
    weft_detach_t detach = NULL;
    int status = read->moves == request->ep->lane.moves
                     ? weft_lane_attach(&request->ep->lane, &remote, &detach)
                     : -ECONNABORTED;

    if (!status)
        status = weft_request_stage(request);
    if (!status)
        status = weft_direct_move(request,
                                  &(weft_direct_t){&remote, remote.address + remote.length, false});
    if (detach)
        detach(&remote);
    return status == WEFT_BY_MESSAGES ? -EOPNOTSUPP : status;
}

/* The key of the loan follows the op. */
static int step_stripe(weft_request_t *request)
{
    const weft_key_t *key = (const weft_key_t *)(weft_request_op(request) + 1);

    return weft_stripe_start(request, false, key, key->address);
}

/* After a failure the stream is tried, unless a callback of the receive's domain may be the cause.
 */
static int end_read(weft_op_t *op, int status)
{
    const read_t *read = (read_t *)op->internal;
    weft_ep_t *ep = read->request.ep;
    weft_recv_t *recv = read->recv;
    ep_state_t *state = state_of(ep);

    if (read->began && !status) {
        uint64_t time = weft_now() - read->began;

        weft_read_note(&state->choice, false, recv->cursor.left, time);
        state->choice.streamed += time; /* no stream could move meanwhile */
    }
    free(op);
    state->reads--;
    if (status && recv->cursor.kind != WEFT_BUFFER_DOMAIN)
        return ask_for_stream(ep, recv, status == -EOPNOTSUPP ? WEFT_NEVER_READS : WEFT_WANTS_DATA);
    if (status == -EOPNOTSUPP || status == -ECONNABORTED)
        return ask_for_stream(ep, recv, WEFT_WANTS_DATA);
    return finish(ep, recv, status);
}

static void read_done(weft_op_t *op, int status)
{
    weft_recv_t *recv = ((read_t *)op->internal)->recv;
    weft_ep_t *ep = ((read_t *)op->internal)->request.ep;

    status = end_read(op, status);
    if (status != WEFT_PENDING)
        recv->done(recv, status);
    weft_ep_settle(ep);
}

static read_t *start_read(weft_op_t *op, weft_ep_t *ep, const weft_request_kind_t *kind,
                          weft_recv_t *recv)
{
    read_t *read = (read_t *)weft_request_init(op, ep, kind, 0);

    op->done = read_done;
    read->request.cursor = recv->cursor;
    read->request.internal = !weft_recv_is_bound(recv);
    read->recv = recv;
    read->moves = ep->lane.moves;
    read->began = 0;
    state_of(ep)->reads++;
    return read;
}

static int submit_read(read_t *read)
{
    int status = weft_request_submit_reply(&read->request);

    return status == WEFT_PENDING ? status : end_read(weft_request_op(&read->request), status);
}

/* ---- From GPU to GPU ---- */

static pull_t *pull_of(weft_request_t *request)
{
    return (pull_t *)(weft_request_op(request) + 1);
}

static int step_pull(weft_request_t *request)
{
    return weft_view_pull(&pull_of(request)->view, request, 0, pull_of(request)->ranges);
}

static int finish_pull(weft_request_t *request, int status)
{
    weft_view_close(&pull_of(request)->view);
    return status;
}

/* Puts the ranges in this host's order, and says whether they make up the message. */
static bool check_ranges(pull_t *pull, size_t wanted)
{
    for (weft_range_t *range = pull->ranges; range < pull->ranges + pull->count; range++) {
        *range = (weft_range_t){le64toh(range->address), le64toh(range->length)};
        if (range->length && !weft_view_has(&pull->view, range->address, range->length))
            return false;
        wanted -= range->length < wanted ? range->length : wanted;
    }
    return !wanted;
}

/* Takes the status of getting its ranges. */
static int go_on_pulling(read_t *read, int status)
{
    weft_request_t *request = &read->request;

    if (!status && !check_ranges(pull_of(request), request->cursor.left)) {
        weft_ep_violation(request->ep, "pieces outside the GPU memory that it shares");
        status = weft_ep_error(request->ep);
    }
    return status ? end_read(weft_request_op(request), finish_pull(request, status))
                  : submit_read(read);
}

static void listed(weft_recv_t *listing, int status)
{
    read_t *read =
        (read_t *)((weft_op_t *)weft_container_of(listing, pull_t, listing) - 1)->internal;
    weft_recv_t *recv = read->recv;

    status = go_on_pulling(read, status);
    if (status != WEFT_PENDING)
        recv->done(recv, status);
}

static int receive_shared(weft_ep_t *ep, weft_recv_t *recv, const uint8_t *share)
{
    static const weft_request_kind_t kind = {.step = step_pull, .finish = finish_pull};
    uint64_t count = weft_load64(share + WEFT_SHARE, 0);
    weft_op_t *op = weft_cursor_is_on_gpu(&recv->cursor) && count - 1 < WEFT_MAX_SHARED_PIECES
                        ? malloc(sizeof(*op) + sizeof(pull_t) + count * sizeof(weft_range_t))
                        : NULL;
    pull_t *pull = op ? (pull_t *)(op + 1) : NULL;
    read_t *read;

    if (!op || !weft_view_open(&pull->view, ep, recv->cursor.on_gpu.gpu, share)) {
        free(op);
        return ask_for_stream(ep, recv, WEFT_WANTS_DATA);
    }
    read = start_read(op, ep, &kind, recv);
    pull->count = count;
    pull->ranges[0] =
        (weft_range_t){htole64(pull->view.remote.address), htole64(pull->view.remote.length)};
    if (count == 1)
        return go_on_pulling(read, 0);
    weft_recv_init(&pull->listing, ep->worker, listed, recv->awaited);
    weft_cursor_of_bytes(&pull->listing.cursor, pull->ranges, count * sizeof(weft_range_t));
    pull->listing.request_id = recv->request_id;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the stream has the op */
    return ask_for_stream(ep, &pull->listing, WEFT_WANTS_LIST);
}

/* ---- The choice ---- */

static bool should_read(weft_ep_t *ep, const weft_recv_t *recv)
{
    const weft_cursor_t *cursor = &recv->cursor;

    if (weft_cursor_translates(cursor) || weft_cursor_is_on_gpu(cursor))
        return ep->lane.device->verbs_pd;
    return weft_cursor_place(cursor, cursor->left) &&
           !(weft_rndv_is_timed(ep) && weft_read_streams(&state_of(ep)->choice, cursor->left));
}

/* Finds no loan and no key in an RTS that has neither. */
static void parse_rts(const uint8_t *rts, size_t size, weft_key_t *key)
{
    const uint8_t *at = rts + WEFT_RTS, *end = rts + weft_rts_size(size);

    key->id = key->count = 0;
    if (size < WEFT_LENT_RTS)
        return;
    key->address = weft_unpack(&at, 8);
    key->length = weft_load64(rts, 0);
    key->access = WEFT_ACCESS_READ;
    key->card_widths = key->atomic_memory = key->dmabuf = key->on_gpu = 0;
    key->handle = NULL;
    if (size != WEFT_KEYED_RTS)
        key->id = weft_unpack(&at, 8);
    for (; end - at >= WEFT_RTS_KEY; key->count++) {
        key->entries[key->count].memory = weft_unpack(&at, 8);
        weft_unpack_bytes(&at, key->entries[key->count].key, WEFT_TL_KEY);
    }
}

static const weft_key_entry_t *entry_for(const weft_ep_t *ep, const weft_key_t *key)
{
    for (size_t i = 0; i < key->count; i++)
        if (key->entries[i].memory == weft_lane_peer_memory(&ep->lane))
            return &key->entries[i];
    return NULL;
}

int weft_rndv_receive(weft_ep_t *ep, weft_recv_t *recv, const void *rts, size_t size)
{
    static const weft_request_kind_t kinds[] = {{.step = step_read}, {.step = step_stripe}};
    const weft_key_entry_t *entry;
    weft_op_t *op = NULL;
    weft_key_t key;
    bool striped;
    read_t *read;

    recv->request_id = weft_load64(rts, 1);
    if (ep->state == WEFT_EP_ENDED)
        return weft_ep_error(ep);
    if (!recv->cursor.left)
        return finish(ep, recv, 0);
    if (size == WEFT_SHARED_RTS)
        return receive_shared(ep, recv, (const uint8_t *)rts + WEFT_RTS);
    parse_rts(rts, size, &key);
    striped = key.id && !recv->movable && weft_stripe_suits(ep, &recv->cursor);
    entry = entry_for(ep, &key);
    if (striped || (entry && should_read(ep, recv)))
        op = malloc(sizeof(*op) + (striped ? sizeof(key) : 0));
    if (!op)
        return ask_for_stream(ep, recv, WEFT_WANTS_DATA);
    read = start_read(op, ep, &kinds[striped], recv);
    read->remote = (weft_tl_remote_t){key.address, recv->cursor.left, .access = WEFT_ACCESS_READ};
    if (striped)
        memcpy(op + 1, &key, sizeof(key));
    else
        memcpy(read->remote.key, entry->key, WEFT_TL_KEY);
    read->began = weft_rndv_is_timed(ep) ? weft_now() : 0;
    return submit_read(read);
}

/* ---- The row ---- */

static void *place(weft_ep_t *ep, size_t length)
{
    return weft_recv_place(oldest_stream(ep), length);
}

static bool waits(weft_ep_t *ep, const void *data, size_t length)
{
    (void)data, (void)length;
    return weft_recv_is_bound(oldest_stream(ep));
}

static void make_ep(weft_ep_t *ep)
{
    weft_list_init(&state_of(ep)->streams);
}

static void fail(weft_ep_t *ep)
{
    while (oldest_stream(ep))
        end_stream(ep, oldest_stream(ep), weft_ep_error(ep));
}

static bool is_busy(weft_ep_t *ep)
{
    return oldest_stream(ep) || state_of(ep)->reads;
}

static const weft_message_t messages[] = {
    {WEFT_ID_RNDV_DATA, WEFT_ALWAYS, on_data, place, waits},
    {WEFT_ID_RNDV_ABORT, WEFT_ALWAYS, on_abort, NULL, waits},
    {0},
};

weft_protocol_t weft_rndv_recv_protocol = {
    .messages = messages,
    .ep_size = sizeof(ep_state_t),
    .on_ep = {[WEFT_EP_MADE] = make_ep, [WEFT_EP_SILENT] = fail},
    .is_busy = is_busy,
};
