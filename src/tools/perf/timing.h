/* A clock that is cheap enough to read for every message, and a histogram of its intervals. */
#ifndef WEFT_PERF_TIMING_H
#define WEFT_PERF_TIMING_H

#include <stdint.h>

/* Each power of two has 2^7 buckets, so a percentile is within 0.4% of the true one. */
enum { TIMING_BITS = 7, TIMING_BUCKETS = 64 << TIMING_BITS };

typedef struct timing {
    uint64_t last; /* in ticks */
    uint64_t first;
    double began; /* in seconds */
    double seconds;
    double seconds_per_tick;
    uint64_t buckets[TIMING_BUCKETS];
} timing_t;

/* Monotonic seconds. */
double timing_now(void);

static inline uint64_t timing_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;

    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return (uint64_t)(timing_now() * 1e9);
#endif
}

/* Records the time since the last lap. */
static inline void timing_lap(timing_t *timing)
{
    uint64_t now = timing_ticks(), ticks = now - timing->last;
    uint32_t shift = 63 - TIMING_BITS - __builtin_clzll(ticks | 1U << TIMING_BITS);

    timing->last = now;
    timing->buckets[(shift << TIMING_BITS) + (ticks >> shift)]++;
}

void timing_start(timing_t *timing);
void timing_stop(timing_t *timing);

/* The lap, in seconds, that this fraction of all laps did not exceed. */
double timing_percentile(const timing_t *timing, double fraction);

#endif
