/* The active-message tests. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "tools/perf/perf.h"

enum { DATA, ACKNOWLEDGE };

static inline void check_length(perf_side_t *side, size_t length)
{
    if (length != side->size)
        perf_fail(side, "message %" PRIu64 " has %zu bytes instead of %" PRIu64, side->received,
                  length, side->size);
}

static void on_data(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    perf_side_t *side = arg;

    (void)from;
    check_length(side, length);
    if (length)
        side->first_byte = *(const uint8_t *)data;
    side->received++;
}

static void on_data_verify(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    perf_side_t *side = arg;

    (void)from;
    check_length(side, length);
    perf_pattern_check(side, data, side->received++);
}

static void on_acknowledge(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    perf_side_t *side = arg;

    (void)from, (void)data, (void)length;
    side->acknowledged++;
}

static void prepare(perf_side_t *side)
{
    perf_check(side, weft_am_handler_set(side->worker, DATA,
                                         side->options.verify ? on_data_verify : on_data, side));
    perf_check(side, weft_am_handler_set(side->worker, ACKNOWLEDGE, on_acknowledge, side));
}

static inline void inject(perf_side_t *side, uint32_t id, const void *data, size_t length)
{
    int status;

    while ((status = weft_am_inject(side->ep, id, data, length, 0)) != 0) {
        if (status != -EAGAIN)
            perf_check(side, status);
        perf_wait_writable(side);
    }
}

static void send_long(perf_side_t *side)
{
    perf_slot_t *slot = &side->slots[side->sent & (side->window - 1)];
    int status;

    while (slot->busy)
        perf_poll(side);
    if (side->options.verify)
        perf_buffer_fill(side, slot->buffer, side->sent);
    status =
        side->options.layout
            ? weft_am_send_ex(side->ep, DATA, perf_transfer(side, slot->buffer, NULL), &slot->op)
            : weft_am_send(side->ep, DATA, slot->buffer, side->size, 0, &slot->op);
    slot->busy = perf_check(side, status) == WEFT_PENDING;
}

static inline void send_next(perf_side_t *side)
{
    if (side->size > WEFT_MAX_INJECT || side->options.layout) {
        send_long(side);
    } else {
        if (side->options.verify)
            perf_pattern_fill(side, side->memory, side->sent);
        inject(side, DATA, side->memory, side->size);
    }
    side->sent++;
}

static inline void wait_received(perf_side_t *side, uint64_t count)
{
    while (side->received < count)
        perf_poll(side);
}

/* The clock is read between an answer and the next message, as in ucx_perftest. */
static void drive_latency(perf_side_t *side)
{
    for (uint64_t i = 0; i < side->count; i++) {
        send_next(side);
        wait_received(side, i + 1);
        timing_lap(&side->timing);
    }
}

static void respond_latency(perf_side_t *side)
{
    for (uint64_t i = 0; i < side->count; i++) {
        wait_received(side, i + 1);
        send_next(side);
    }
}

/* The time runs until the receiver says that it has had every message. */
static void drive_stream(perf_side_t *side)
{
    for (uint64_t i = 0; i < side->count; i++) {
        send_next(side);
        timing_lap(&side->timing);
    }
    if (side->alone)
        wait_received(side, side->count);
    while (!side->alone && !side->acknowledged)
        perf_poll(side);
}

static void respond_stream(perf_side_t *side)
{
    wait_received(side, side->count);
    inject(side, ACKNOWLEDGE, "", 0);
}

const perf_test_t perf_am_lat = {
    .name = "am_lat",
    .help = "active messages in ping-pong; times are one way",
    .ping_pong = true,
    .prepare = prepare,
    .drive = drive_latency,
    .respond = respond_latency,
};

const perf_test_t perf_am_bw = {
    .name = "am_bw",
    .help = "a stream of active messages; times are between sends",
    .prepare = prepare,
    .drive = drive_stream,
    .respond = respond_stream,
};
