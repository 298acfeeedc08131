/* Small helpers that every part of the fabric uses. */
#ifndef SM_UTIL_H
#define SM_UTIL_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define SM_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t sm_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t sm_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline bool sm_is_power_of_two(uint64_t value)
{
    return value && !(value & (value - 1));
}

/* Rounded down, and 0 for 0. */
static inline uint32_t sm_log2(uint32_t value)
{
    return value ? 31 - __builtin_clz(value) : 0;
}

/* A fabric without memory cannot model anything. It exits, and its launchers say so. */
static inline void *sm_allocated(void *memory)
{
    if (!memory)
        exit(EXIT_FAILURE);
    return memory;
}

static inline void *sm_alloc(size_t size)
{
    return sm_allocated(calloc(1, size));
}

/* Accepts decimal and 0x numbers up to `limit`, and nothing after them. */
static inline bool sm_parse_number(const char *text, uint32_t limit, uint32_t *number)
{
    char *end;
    unsigned long long value = strtoull(text, &end, text[0] == '0' && text[1] == 'x' ? 16 : 10);

    *number = value;
    return text[0] >= '0' && text[0] <= '9' && !*end && value <= limit;
}

#endif
