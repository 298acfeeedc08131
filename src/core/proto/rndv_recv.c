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

static int ask_for_stream(weft_ep_t *ep, weft_recv_t *recv, bool unreadable)
{
    ep_state_t *state = state_of(ep);

    if (ep->state == WEFT_EP_ENDED)
        return weft_ep_error(ep);
    if (weft_list_empty(&state->streams))
        state->choice.streamed = weft_now();
    weft_list_append(&state->streams, &recv->node);
    answer(ep, recv, WEFT_ID_CTS, recv->cursor.left, unreadable);
    return WEFT_PENDING;
}

static weft_recv_t *oldest_stream(weft_ep_t *ep)
{
    weft_list_t *streams = &state_of(ep)->streams;

    return weft_list_empty(streams) ? NULL : weft_container_of(streams->next, weft_recv_t, node);
}

static void end_stream(weft_ep_t *ep, weft_recv_t *recv, int status)
{
    weft_list_remove(&recv->node);
    state_of(ep)->streamed_bytes = 0;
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
        return ask_for_stream(ep, recv, status == -EOPNOTSUPP);
    if (status == -EOPNOTSUPP || status == -ECONNABORTED)
        return ask_for_stream(ep, recv, false);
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

static bool should_read(weft_ep_t *ep, const weft_recv_t *recv)
{
    const weft_cursor_t *cursor = &recv->cursor;

    if (weft_cursor_translates(cursor))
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
    key->card_widths = key->atomic_memory = key->dmabuf = 0;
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
    int status;

    recv->request_id = weft_load64(rts, 1);
    if (ep->state == WEFT_EP_ENDED)
        return weft_ep_error(ep);
    if (!recv->cursor.left)
        return finish(ep, recv, 0);
    parse_rts(rts, size, &key);
    striped = key.id && !recv->movable && weft_stripe_suits(ep, &recv->cursor);
    entry = entry_for(ep, &key);
    if (striped || (entry && should_read(ep, recv)))
        op = malloc(sizeof(*op) + (striped ? sizeof(key) : 0));
    if (!op)
        return ask_for_stream(ep, recv, false);
    op->done = read_done;
    read = (read_t *)weft_request_init(op, ep, &kinds[striped], 0);
    read->request.cursor = recv->cursor;
    read->request.internal = !weft_recv_is_bound(recv);
    read->recv = recv;
    read->moves = ep->lane.moves;
    read->remote = (weft_tl_remote_t){key.address, recv->cursor.left, .access = WEFT_ACCESS_READ};
    if (striped)
        memcpy(op + 1, &key, sizeof(key));
    else
        memcpy(read->remote.key, entry->key, WEFT_TL_KEY);
    read->began = weft_rndv_is_timed(ep) ? weft_now() : 0;
    state_of(ep)->reads++;
    status = weft_request_submit_reply(&read->request);
    return status == WEFT_PENDING ? status : end_read(op, status);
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
