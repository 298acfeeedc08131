/* The active-message tests. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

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

/* A message for a GPU has a header, and is fetched. It takes a slot of its own for that. */
typedef struct fetch {
    weft_op_t op; /* first, so that a callback finds the fetch; `arg` is the side */
    weft_am_t *message;
    uint64_t number;
    struct fetch *next; /* that waits for the same buffer */
} fetch_t;

static struct {
    uint8_t *memory;
    uint64_t stride, arrived;
    fetch_t *first[PERF_WINDOW], *last[PERF_WINDOW]; /* for each buffer */
} fetches;

static uint8_t *buffer_of(const perf_side_t *side, const fetch_t *fetch)
{
    return fetches.memory + (fetch->number & (side->window - 1)) * fetches.stride;
}

static int start_fetch(perf_side_t *side, fetch_t *fetch)
{
    return weft_am_fetch(fetch->message, perf_transfer(side, buffer_of(side, fetch), NULL),
                         &fetch->op);
}

static void on_fetched(weft_op_t *op, int status)
{
    perf_side_t *side = op->arg;

    for (fetch_t *fetch = (fetch_t *)op, *next; fetch && status != WEFT_PENDING; fetch = next) {
        if (status < 0 && !side->parting)
            perf_fail(side, "lost the other side: %s", weft_last_error());
        if (!status && side->options.verify)
            perf_buffer_check(side, buffer_of(side, fetch), fetch->number);
        side->received++;
        next = fetches.first[fetch->number & (side->window - 1)] = fetch->next;
        free(fetch);
        status = next ? start_fetch(side, next) : 0;
    }
}

static void on_data_for_gpu(void *arg, weft_am_t *message)
{
    perf_side_t *side = arg;
    uint64_t place = fetches.arrived & (side->window - 1);
    fetch_t *fetch = malloc(sizeof(*fetch));

    if (!fetch)
        perf_fail(side, "out of memory for a message");
    check_length(side, message->length);
    *fetch = (fetch_t){{.done = on_fetched, .arg = side}, message, fetches.arrived++, NULL};
    if (fetches.first[place]) {
        perf_check(side, weft_am_keep(message, &fetch->message));
        fetches.last[place] = fetches.last[place]->next = fetch;
    } else {
        fetches.first[place] = fetches.last[place] = fetch;
        on_fetched(&fetch->op, start_fetch(side, fetch));
    }
}

static void prepare_fetches(perf_side_t *side)
{
    uint64_t bytes = perf_buffer_bytes(side), count = side->options.verify ? side->window : 1;

    fetches.stride = side->options.verify ? bytes : 0;
    fetches.arrived = 0;
    fetches.memory = perf_block_make(side, PERF_RECEIVES, count * bytes, 0);
    for (uint64_t i = 0; i < count; i++)
        perf_buffer_prepare(side, fetches.memory + i * bytes);
    perf_check(side, weft_am_receiver_set(side->worker, DATA, on_data_for_gpu, side));
}

static void prepare(perf_side_t *side)
{
    perf_check(side, weft_am_handler_set(side->worker, DATA,
                                         side->options.verify ? on_data_verify : on_data, side));
    perf_check(side, weft_am_handler_set(side->worker, ACKNOWLEDGE, on_acknowledge, side));
    side->general = side->options.layout || side->options.memory[0] || side->options.memory[1];
    if (perf_memory(side))
        prepare_fetches(side);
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
    if (side->general) {
        perf_transfer(side, slot->buffer, NULL);
        side->transfer.header = side->options.memory[side->driver && !side->alone] ? "" : NULL;
        status = weft_am_send_ex(side->ep, DATA, &side->transfer, &slot->op);
    } else {
        status = weft_am_send(side->ep, DATA, slot->buffer, side->size, 0, &slot->op);
    }
    slot->busy = perf_check(side, status) == WEFT_PENDING;
}

static inline void send_next(perf_side_t *side)
{
    if (side->size > WEFT_MAX_INJECT || side->general) {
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
