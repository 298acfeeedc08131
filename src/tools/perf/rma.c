/*
 * The remote-memory tests. The driver works on a region of the responder's, which has one slot for
 * each operation that --verify keeps open, and asks the responder by messages to fill or check
 * them.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "tools/perf/perf.h"

enum { QUESTION, ANSWER };
enum { REGION_BYTES = 2 << 20 }; /* fits a small locked-memory limit, unless one slot does not */

typedef enum task { SHARE, FILL, CHECK, END } task_t;

/* Little-endian on the wire. */
typedef struct question {
    uint64_t task, first, count;
} question_t;

static struct {
    weft_mem_t *mem; /* the responder's, like the size of its slots */
    uint64_t slot_size;
    weft_rkey_t *rkey; /* the driver's, like the next three */
    uint64_t address;
    uint64_t size;
    uint64_t word; /* what the atomics have made of the first slot */
    uint64_t answer[1 + WEFT_MAX_KEY / 8];
} state;

static uint64_t slot_count(const perf_side_t *side)
{
    uint64_t count = side->options.verify ? side->window : 1;

    while (count > 1 && count * side->size > REGION_BYTES)
        count /= 2;
    return count;
}

static uint64_t offset_of(const perf_side_t *side, uint64_t message)
{
    return side->options.verify ? message % slot_count(side) * side->size : 0;
}

static perf_slot_t *free_slot(perf_side_t *side, uint64_t message)
{
    perf_slot_t *slot = &side->slots[message & (side->window - 1)];

    while (slot->busy)
        perf_poll(side);
    return slot;
}

static void started(perf_side_t *side, perf_slot_t *slot, int status)
{
    slot->busy = perf_check(side, status) == WEFT_PENDING;
}

static void await(perf_side_t *side, perf_slot_t *slot, int status)
{
    for (started(side, slot, status); slot->busy;)
        perf_poll(side);
}

/* ---- The responder ---- */

static size_t share(perf_side_t *side)
{
    weft_mem_params_t params = {.size = sizeof(params),
                                .length = slot_count(side) * side->size + 1,
                                .access = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE,
                                .memory_type = perf_memory(side)};
    const void *key;
    size_t length;

    params.access |= side->options.test->atomic ? WEFT_ACCESS_ATOMIC : 0;
    weft_mem_release(state.mem);
    state.mem = NULL;
    perf_check(side, weft_mem_alloc(side->context, &params, &state.mem));
    state.slot_size = side->size;
    if (!params.memory_type)
        memset(weft_mem_address(state.mem), 0, params.length); /* so that no get reads a hole */
    perf_check(side, weft_rkey_pack(state.mem, &key, &length));
    state.answer[0] = htole64((uintptr_t)weft_mem_address(state.mem));
    memcpy(state.answer + 1, key, length);
    return sizeof(state.answer[0]) + length;
}

/* Slots may be filled or checked only in a region that was shared for this round's size. */
static bool makes_sense(const perf_side_t *side, const question_t *question)
{
    uint64_t task = le64toh(question->task), count = le64toh(question->count);

    if (task == SHARE || task == END)
        return !count;
    return (task == FILL || task == CHECK) && state.mem && state.slot_size == side->size &&
           count <= slot_count(side);
}

/* A slot on a GPU goes through the first buffer, which the responder has no other use for. */
static void fill_or_check(perf_side_t *side, uint64_t message, bool fill)
{
    uint8_t *slot = (uint8_t *)weft_mem_address(state.mem) + offset_of(side, message);
    uint8_t *own = perf_memory(side) ? side->memory : slot;

    if (fill)
        perf_pattern_fill(side, own, message);
    if (own != slot)
        perf_check(side, weft_memory_copy(side->context, fill ? slot : own, fill ? own : slot,
                                          side->size));
    if (!fill)
        perf_pattern_check(side, own, message);
}

static void on_question(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    static perf_slot_t answering;
    const question_t *question = data;
    perf_side_t *side = arg;
    uint64_t task;

    if (length != sizeof(*question) || !makes_sense(side, question))
        perf_fail(side, "the other side sent a malformed question");
    task = le64toh(question->task);
    for (uint64_t i = 0; i < le64toh(question->count); i++)
        fill_or_check(side, le64toh(question->first) + i, task == FILL);
    side->received += task == END;
    answering.op = side->slots[0].op;
    perf_check(side, weft_am_send(from, ANSWER, state.answer, task == SHARE ? share(side) : 0, 0,
                                  &answering.op));
}

static void respond(perf_side_t *side)
{
    perf_slot_t *slot = &side->slots[0];

    while (!side->received)
        perf_poll(side);
    await(side, slot, weft_ep_flush(side->ep, &slot->op));
}

/* ---- The driver ---- */

static void on_answer(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    const uint64_t *words = data;
    perf_side_t *side = arg;

    side->acknowledged++;
    if (length <= sizeof(*words))
        return;
    weft_rkey_release(state.rkey);
    state.rkey = NULL;
    state.address = le64toh(words[0]);
    state.size = side->size;
    state.word = 0;
    perf_check(side, weft_rkey_unpack(from, words + 1, length - sizeof(*words), &state.rkey));
}

static void ask(perf_side_t *side, task_t task, uint64_t first, uint64_t count)
{
    question_t question = {htole64(task), htole64(first), htole64(count)};
    perf_slot_t *slot = free_slot(side, 0);
    uint64_t before = side->acknowledged;

    await(side, slot, weft_am_send(side->ep, QUESTION, &question, sizeof(question), 0, &slot->op));
    while (side->acknowledged == before)
        perf_poll(side);
}

static void flush(perf_side_t *side)
{
    perf_slot_t *slot = free_slot(side, 0);

    await(side, slot, weft_ep_flush(side->ep, &slot->op));
}

static void put(perf_side_t *side, uint64_t message)
{
    uint64_t address = state.address + offset_of(side, message);
    perf_slot_t *slot = free_slot(side, message);

    if (side->options.verify)
        perf_buffer_fill(side, slot->buffer, message);
    started(side, slot,
            side->options.layout
                ? weft_put_ex(side->ep, address, state.rkey,
                              perf_transfer(side, slot->buffer, NULL), &slot->op)
                : weft_put(side->ep, slot->data, side->size, address, state.rkey, 0, &slot->op));
}

static void put_and_flush(perf_side_t *side, uint64_t message)
{
    put(side, message);
    flush(side);
}

static void get(perf_side_t *side, uint64_t message)
{
    uint64_t address = state.address + offset_of(side, message);
    perf_slot_t *slot = free_slot(side, message);

    started(side, slot,
            side->options.layout
                ? weft_get_ex(side->ep, address, state.rkey,
                              perf_transfer(side, slot->buffer, NULL), &slot->op)
                : weft_get(side->ep, slot->data, side->size, address, state.rkey, 0, &slot->op));
}

static void get_and_wait(perf_side_t *side, uint64_t message)
{
    get(side, message);
    free_slot(side, message);
}

/* Each takes the word one further, and must find it where the last one left it. */
static void step_word(perf_side_t *side, weft_atomic_t atomic)
{
    perf_slot_t *slot = &side->slots[0];
    uint64_t wide = 0;
    uint32_t narrow = 0;

    await(side, slot,
          weft_atomic_fetch(side->ep, &atomic, side->size == 4 ? (void *)&narrow : &wide,
                            state.address, state.rkey, 0, &slot->op));
    if (side->options.verify &&
        (side->size == 4 ? narrow != (uint32_t)state.word : wide != state.word))
        perf_fail(side, "wrong data: an atomic found %" PRIu64 " instead of %" PRIu64,
                  wide | narrow, state.word);
    side->verified += side->options.verify;
    state.word++;
}

static void fetch_and_add(perf_side_t *side, uint64_t message)
{
    (void)message;
    step_word(side, (weft_atomic_t){WEFT_ATOMIC_ADD, (uint32_t)side->size, 1, 0});
}

static void compare_and_swap(perf_side_t *side, uint64_t message)
{
    (void)message;
    step_word(side,
              (weft_atomic_t){WEFT_ATOMIC_CAS, (uint32_t)side->size, state.word + 1, state.word});
}

/* `check` says who verifies: FILL for the driver, CHECK for the responder, END for `operate`. */
static inline void drive(perf_side_t *side, void (*operate)(perf_side_t *, uint64_t), task_t check)
{
    bool batches = side->options.verify && check != END;
    uint64_t batch = batches ? slot_count(side) : side->count;

    if (!state.rkey || state.size != side->size)
        ask(side, SHARE, 0, 0); /* in a warm-up round */
    for (uint64_t first = 0; first < side->count; first += batch) {
        uint64_t count = side->count - first < batch ? side->count - first : batch;

        if (batches && check == FILL)
            ask(side, FILL, first, count);
        for (uint64_t i = first; i < first + count; i++) {
            operate(side, i);
            timing_lap(&side->timing);
        }
        flush(side);
        if (batches && check == CHECK)
            ask(side, CHECK, first, count);
        for (uint64_t i = first; batches && check == FILL && i < first + count; i++)
            perf_buffer_check(side, free_slot(side, i)->buffer, i);
    }
    ask(side, END, 0, 0);
}

static void drive_put_lat(perf_side_t *side)
{
    drive(side, put_and_flush, CHECK);
}

static void drive_put_bw(perf_side_t *side)
{
    drive(side, put, CHECK);
}

static void drive_get_lat(perf_side_t *side)
{
    drive(side, get_and_wait, FILL);
}

static void drive_get_bw(perf_side_t *side)
{
    drive(side, get, FILL);
}

static void drive_fadd(perf_side_t *side)
{
    drive(side, fetch_and_add, END);
}

static void drive_cas(perf_side_t *side)
{
    drive(side, compare_and_swap, END);
}

static void prepare(perf_side_t *side)
{
    if (side->options.test->atomic && side->size != 4 && side->size != 8)
        perf_fail(side, "an atomic is 4 or 8 bytes wide: give -s 4 or -s 8");
    perf_check(side, weft_am_handler_set(side->worker, QUESTION, on_question, side));
    perf_check(side, weft_am_handler_set(side->worker, ANSWER, on_answer, side));
}

bool perf_is_put_or_get(const perf_test_t *test)
{
    return test->prepare == prepare && !test->atomic;
}

void perf_release_key(void)
{
    weft_rkey_release(state.rkey);
    state.rkey = NULL;
}

const perf_test_t perf_put_lat = {
    "put_lat", "one put and its flush at a time", false, prepare, drive_put_lat, respond, false};
const perf_test_t perf_put_bw = {
    "put_bw", "a stream of puts, then a flush", false, prepare, drive_put_bw, respond, false};
const perf_test_t perf_get_lat = {
    "get_lat", "one get at a time", false, prepare, drive_get_lat, respond, false};
const perf_test_t perf_get_bw = {
    "get_bw", "a stream of gets", false, prepare, drive_get_bw, respond, false};
const perf_test_t perf_fadd = {
    "fadd", "one fetch-and-add at a time, of 4 or 8 bytes", false, prepare, drive_fadd, respond,
    true};
const perf_test_t perf_cas = {
    "cas", "one compare-and-swap at a time, of 4 or 8 bytes", false, prepare, drive_cas, respond,
    true};
