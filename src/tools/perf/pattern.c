/* The bytes of --verify, which differ by message, by offset and by direction. */
#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "tools/perf/perf.h"

/* The multipliers are odd, so even the lowest byte differs between neighbours. */
static inline uint64_t word_at(uint64_t key, uint64_t offset)
{
    return htole64(key + offset / 8 * 0xd1342543de82ef95U);
}

static uint64_t key_of(const perf_side_t *side, uint64_t message, bool from_driver)
{
    return ((side->earlier + message) * 2 + 1 + from_driver) * 0x9e3779b97f4a7c15U;
}

void perf_pattern_fill(const perf_side_t *side, uint8_t *data, uint64_t message)
{
    uint64_t key = key_of(side, message, side->driver), size = side->size, at = 0, word;

    for (; at + 8 <= size; at += 8) {
        word = word_at(key, at);
        memcpy(data + at, &word, 8);
    }
    word = word_at(key, at);
    memcpy(data + at, &word, size - at);
}

void perf_pattern_check(perf_side_t *side, const uint8_t *data, uint64_t message)
{
    uint64_t key = key_of(side, message, side->alone || !side->driver), size = side->size, at = 0;

    for (; at + 8 <= size; at += 8) {
        uint64_t word = word_at(key, at);

        if (memcmp(data + at, &word, 8) != 0)
            break;
    }
    /* What is left is the tail, or starts with a wrong word. */
    for (; at < size; at++) {
        uint8_t wanted = (uint8_t)(le64toh(word_at(key, at)) >> at % 8 * 8);

        if (data[at] != wanted)
            perf_fail(side,
                      "wrong data: byte %" PRIu64 " of message %" PRIu64 " (%" PRIu64
                      " bytes) is 0x%02x instead of 0x%02x",
                      at, message, size, data[at], wanted);
    }
    side->verified++;
}
