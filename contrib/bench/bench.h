/* What the benchmark programs share: a clock, a CPU, and a way to give up. */
#ifndef BENCH_H
#define BENCH_H

#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline void need(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "failed: %s\n", what);
        exit(1);
    }
}

static inline double seconds_of(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline double seconds_now(void)
{
    return seconds_of(CLOCK_MONOTONIC);
}

static inline long number(const char *text)
{
    char *end;
    long value = strtol(text, &end, 10);

    need(end != text && !*end && value >= 0, "an argument is no number");
    return value;
}

static inline void run_on(const char *cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(number(cpu), &set);
    need(sched_setaffinity(0, sizeof(set), &set) == 0, "binding to a CPU");
}

#endif
