/* Turns the histogram of laps into seconds. */
#include "tools/perf/timing.h"

#include <string.h>
#include <time.h>

double timing_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void timing_start(timing_t *timing)
{
    memset(timing->buckets, 0, sizeof(timing->buckets));
    timing->began = timing_now();
    timing->first = timing->last = timing_ticks();
}

/* The round itself calibrates the ticks. */
void timing_stop(timing_t *timing)
{
    uint64_t ticks = timing_ticks() - timing->first;

    timing->seconds = timing_now() - timing->began;
    if (timing->seconds < 1e-9)
        timing->seconds = 1e-9;
    timing->seconds_per_tick = timing->seconds / (double)(ticks ? ticks : 1);
}

static double bucket_middle(uint32_t bucket)
{
    uint32_t shift = bucket >> TIMING_BITS ? (bucket >> TIMING_BITS) - 1 : 0;
    double width = (double)(UINT64_C(1) << shift);

    return (bucket - (shift << TIMING_BITS)) * width + (width - 1) / 2;
}

double timing_percentile(const timing_t *timing, double fraction)
{
    uint64_t total = 0, seen = 0;

    for (uint32_t i = 0; i < TIMING_BUCKETS; i++)
        total += timing->buckets[i];
    for (uint32_t i = 0; i < TIMING_BUCKETS; i++) {
        seen += timing->buckets[i];
        if (seen > 0 && (double)seen >= fraction * (double)total)
            return bucket_middle(i) * timing->seconds_per_tick;
    }
    return 0;
}
