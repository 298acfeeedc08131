/* The course of a run: the greeting, then for each size its warm-up rounds and a timed one. */
#include <inttypes.h>
#include <string.h>

#include "tools/perf/perf.h"

enum { SWEEP_SIZES = 23 }; /* the powers of two from 1 byte to 4 MiB */

static const char protocol[] = "weft-perf-1";
static const double warm_seconds = 0.02, single_seconds = 0.5, sweep_seconds = 0.1;

static void begin_round(perf_side_t *side, uint64_t size, uint64_t count)
{
    bool resize = !side->memory || size != side->size;

    side->earlier += side->count;
    side->size = size;
    side->count = count;
    side->sent = side->received = side->acknowledged = side->verified = 0;
    side->moved = true;
    if (resize)
        perf_allocate(side);
    side->options.test->prepare(side);
}

/* Returns how many messages the two sides verified between them. */
static uint64_t drive_round(perf_side_t *side, uint64_t size, uint64_t count)
{
    const char *words[2];
    uint64_t theirs = 0;

    begin_round(side, size, count);
    if (!side->alone) {
        perf_say(side, "round %" PRIu64 " %" PRIu64, size, count);
        perf_hear(side, words, 1);
        perf_expect(side, words[0], "ready");
    }
    timing_start(&side->timing);
    side->options.test->drive(side);
    timing_stop(&side->timing);
    perf_wait_slots(side);
    if (!side->alone) {
        perf_hear(side, words, 2);
        perf_expect(side, words[0], "verified");
        if (!perf_number(words[1], 0, INT64_MAX, &theirs))
            perf_fail(side, "the other side sent a malformed count");
    }
    return side->verified + theirs;
}

/* Warms up in growing rounds, and returns the rate of the last. The first may be connecting. */
static double warm_up(perf_side_t *side, uint64_t size)
{
    uint64_t most = side->options.count ? side->options.count : UINT32_MAX, count = 1;

    drive_round(side, size, count);
    do {
        count = count * 4 < most ? count * 4 : most;
        drive_round(side, size, count);
    } while (side->timing.seconds < warm_seconds && count < most);
    return (double)count / side->timing.seconds;
}

static void measure(perf_side_t *side, uint64_t size, double seconds, bool first)
{
    const perf_options_t *options = &side->options;
    double rate = warm_up(side, size);
    uint64_t count = options->count ? options->count : (uint64_t)(rate * seconds) + 1;
    uint64_t messages = options->test->ping_pong && !side->alone ? 2 * count : count;
    uint64_t verified = drive_round(side, size, count);

    if (options->verify && verified != messages)
        perf_fail(side, "%" PRIu64 " messages were verified instead of %" PRIu64, verified,
                  messages);
    perf_report(side, first, verified == messages);
}

void perf_drive(perf_side_t *side)
{
    const perf_options_t *options = &side->options;
    const uint64_t smallest = options->test->atomic ? 4 : 1;
    const size_t sizes = options->test->atomic ? 2 : SWEEP_SIZES;
    const char *word;

    if (side->alone) {
        perf_say(side, "bye");
        perf_control_close(side);
    } else {
        perf_say(side, "%s %s %s %s %s %s,%s", protocol, options->test->name,
                 options->verify ? "verify" : "-", options->sleep ? "sleep" : "-",
                 perf_layouts[options->layout], perf_memories[options->memory[0]],
                 perf_memories[options->memory[1]]);
    }
    perf_meet(side);

    if (options->size != PERF_SWEEP)
        measure(side, options->size, single_seconds, true);
    for (size_t i = 0; options->size == PERF_SWEEP && i < sizes; i++) {
        perf_show_progress(side, smallest << i, i + 1, sizes);
        measure(side, smallest << i, sweep_seconds, i == 0);
    }

    /* Each side closes only when it knows that the other expects it. */
    side->parting = true;
    if (!side->alone) {
        perf_say(side, "bye");
        perf_hear(side, &word, 1);
        perf_expect(side, word, "bye");
    }
}

/* Takes over the driver's choices. False if the driver needs no responder. */
static bool hear_greeting(perf_side_t *side)
{
    perf_options_t *options = &side->options;
    const perf_test_t *test;
    weft_memory_type_t memory[2] = {WEFT_MEMORY_HOST, WEFT_MEMORY_HOST};
    const char *words[6];

    perf_hear(side, words, 6);
    if (!options->listen && strcmp(words[0], "bye") == 0)
        return false;
    perf_expect(side, words[0], protocol);
    test = perf_find_test(words[1]);
    if (!test)
        perf_fail(side, "the listener, weft-perf %s, does not have that test", weft_version());
    if (options->test && options->test != test)
        perf_fail(side, "the listener runs %s and the driver %s: name the same test on both",
                  options->test->name, test->name);
    if (options->verify && strcmp(words[2], "verify") != 0)
        perf_fail(side, "only the listener has --verify: give it to the driver");
    if (options->layout && strcmp(words[4], perf_layouts[options->layout]) != 0)
        perf_fail(side, "the listener's --layout is not the driver's: give it to the driver");
    if (words[4][0] && !perf_find_layout(words[4], &options->layout))
        perf_fail(side, "the driver has a layout that this weft-perf lacks: use one version");
    if (options->layout == PERF_BLOCKS && !perf_is_put_or_get(test))
        perf_fail(side, "the driver's layout is not one for its test");
    if ((words[5][0] && !perf_find_memories(words[5], memory)) ||
        (options->layout == PERF_STRIDED && memory[1]))
        perf_fail(side, "the driver has a memory type that this weft-perf lacks: use one version");
    if ((options->memory[0] || options->memory[1]) &&
        memcmp(memory, options->memory, sizeof(memory)) != 0)
        perf_fail(side, "the listener's --memory is not the driver's: give it to the driver");
    memcpy(options->memory, memory, sizeof(memory));
    options->test = test;
    options->verify = strcmp(words[2], "verify") == 0;
    options->sleep |= strcmp(words[3], "sleep") == 0;
    return true;
}

void perf_respond(perf_side_t *side)
{
    const char *words[3];
    uint64_t size, count;

    if (!hear_greeting(side))
        return;
    if (!side->context)
        perf_open(side);
    perf_meet(side);
    for (perf_hear(side, words, 3); strcmp(words[0], "bye") != 0; perf_hear(side, words, 3)) {
        perf_expect(side, words[0], "round");
        if (!perf_number(words[1], 0, PERF_MAX_SIZE, &size) ||
            !perf_number(words[2], 0, INT64_MAX, &count))
            perf_fail(side, "the other side asked for a malformed round");
        begin_round(side, size, count);
        perf_say(side, "ready");
        side->options.test->respond(side);
        perf_wait_slots(side);
        perf_say(side, "verified %" PRIu64, side->verified);
    }
    perf_say(side, "bye");
}
