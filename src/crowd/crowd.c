/* What a rank of an MPI job does so that others can share its processor. */
#include "crowd/crowd.h"

#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CROWDED_SPINS = 16 }; /* while processes that take turns share the processor */

static uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/*
 * A yield returns at once unless something else wants the processor. What gives it back soon is
 * likely another rank, which this one may be waiting for. What keeps a whole time slice is not.
 */
uint32_t weft_crowd_yield(void)
{
    uint64_t before = now(), away;

    sched_yield();
    away = now() - before;
    return away > 3000 && away < 1000000 ? CROWDED_SPINS : WEFT_CROWD_SPINS;
}

/* Says whether the launcher has started more than two ranks for each of its processors. */
static bool crowded(void)
{
    const char *ranks = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    cpu_set_t cpus;

    if (!ranks)
        ranks = getenv("MPI_LOCALNRANKS");
    return ranks && sched_getaffinity(getppid(), sizeof(cpus), &cpus) == 0 &&
           strtol(ranks, NULL, 10) > 2 * CPU_COUNT(&cpus);
}

/*
 * Long rings pay when both sides copy at once. Ranks that take turns never do: one copy in place
 * is then faster than two, and short rings stay in the cache.
 */
const char *const *weft_crowd_defaults(void)
{
    static const char *const some[] = {"WEFT_SHM_RING=32k", "WEFT_RNDV_MIN=16k", NULL};
    static const char *const none[] = {NULL};

    return crowded() ? some : none;
}
