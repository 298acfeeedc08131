/* The tagged-message tests. Each message is received into a buffer that was posted before it. */
#include <inttypes.h>

#include "tools/perf/perf.h"

enum { DATA = 1, ACKNOWLEDGE };

typedef struct receive {
    weft_op_t op; /* first, so that a callback finds the receive; `arg` is the side */
    weft_tag_info_t info;
    uint8_t *buffer, *data; /* as in a slot */
    uint64_t number;
    bool busy;
} receive_t;

/* A process has one side. */
static receive_t receives[PERF_WINDOW], acknowledgement;
static uint64_t posted;

static void on_data(weft_op_t *op, int status)
{
    receive_t *receive = (receive_t *)op;
    perf_side_t *side = op->arg;

    receive->busy = false;
    if (status < 0 && !side->parting)
        perf_fail(side, "lost the other side: %s", weft_last_error());
    if (status < 0 || receive == &acknowledgement)
        return;
    if (receive->info.length != side->size)
        perf_fail(side, "message %" PRIu64 " has %" PRIu64 " bytes instead of %" PRIu64,
                  receive->number, receive->info.length, side->size);
    if (side->options.verify)
        perf_buffer_check(side, receive->buffer, receive->number);
    side->received++;
}

static inline void post(perf_side_t *side, receive_t *receive, uint64_t tag, size_t length)
{
    weft_tag_filter_t filter = {side->ep, tag, UINT64_MAX};
    int status =
        __builtin_expect(side->options.layout && tag == DATA, 0)
            ? weft_tag_recv_ex(side->worker, &filter,
                               perf_transfer(side, receive->buffer, &receive->info), &receive->op)
            : weft_tag_recv(side->worker, &filter, receive->data, length, &receive->info,
                            &receive->op);

    receive->busy = true;
    if (status != WEFT_PENDING)
        on_data(&receive->op, status);
}

/* Keeps a window of receives posted. */
static inline void post_more(perf_side_t *side)
{
    receive_t *receive;

    while (posted < side->count && !(receive = &receives[posted & (side->window - 1)])->busy) {
        receive->number = posted++;
        post(side, receive, DATA, side->size);
    }
}

/* Like the sends, all receives use one buffer, unless their contents are checked. */
static void prepare(perf_side_t *side)
{
    uint64_t stride = perf_buffer_bytes(side);
    uint64_t bytes = side->options.verify ? stride * side->window : stride;
    uint8_t *memory = perf_block_make(side, PERF_RECEIVES, bytes, 0);

    for (uint32_t i = 0; i < side->window; i++)
        receives[i] = (receive_t){.op = {.done = on_data, .arg = side},
                                  .buffer = memory + i * stride % bytes,
                                  .data = perf_twin(memory + i * stride % bytes)};
    for (uint32_t i = 0; i < side->window; i++)
        perf_buffer_prepare(side, receives[i].buffer);
    acknowledgement = (receive_t){.op = {.done = on_data, .arg = side}};
    posted = 0;
}

static inline __attribute__((always_inline)) void send_message(perf_side_t *side, uint64_t tag,
                                                               size_t length)
{
    perf_slot_t *slot = &side->slots[side->sent & (side->window - 1)];
    int status;

    while (slot->busy) {
        perf_poll(side);
        if (side->alone)
            post_more(side);
    }
    if (side->options.verify && tag == DATA)
        perf_buffer_fill(side, slot->buffer, side->sent);
    status =
        __builtin_expect(side->options.layout && tag == DATA, 0)
            ? weft_tag_send_ex(side->ep, tag, perf_transfer(side, slot->buffer, NULL), &slot->op)
            : weft_tag_send(side->ep, tag, 0, slot->data, length, 0, &slot->op);
    slot->busy = perf_check(side, status) == WEFT_PENDING;
    side->sent++;
}

static inline void wait_received(perf_side_t *side, uint64_t count)
{
    for (post_more(side); side->received < count; post_more(side)) {
        perf_poll(side);
        if (side->received >= count)
            return; /* an answer comes before the next receive */
    }
}

/* The clock is read between an answer and the next message, as in ucx_perftest. */
static void drive_latency(perf_side_t *side)
{
    for (uint64_t i = 0; i < side->count; i++) {
        send_message(side, DATA, side->size);
        wait_received(side, i + 1);
        timing_lap(&side->timing);
    }
}

static void respond_latency(perf_side_t *side)
{
    for (uint64_t i = 0; i < side->count; i++) {
        wait_received(side, i + 1);
        send_message(side, DATA, side->size);
    }
}

/* The time runs until the receiver says that it has had every message. */
static void drive_stream(perf_side_t *side)
{
    if (!side->alone)
        post(side, &acknowledgement, ACKNOWLEDGE, 0);
    for (uint64_t i = 0; i < side->count; i++) {
        send_message(side, DATA, side->size);
        timing_lap(&side->timing);
    }
    if (side->alone)
        wait_received(side, side->count);
    while (acknowledgement.busy)
        perf_poll(side);
}

static void respond_stream(perf_side_t *side)
{
    wait_received(side, side->count);
    send_message(side, ACKNOWLEDGE, 0);
}

const perf_test_t perf_tag_lat = {
    .name = "tag_lat",
    .help = "tagged messages in ping-pong; times are one way",
    .ping_pong = true,
    .prepare = prepare,
    .drive = drive_latency,
    .respond = respond_latency,
};

const perf_test_t perf_tag_bw = {
    .name = "tag_bw",
    .help = "a stream of tagged messages; times are between sends",
    .prepare = prepare,
    .drive = drive_stream,
    .respond = respond_stream,
};
