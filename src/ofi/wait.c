/* How a caller waits that polls and finds nothing: it spins, yields, and at last sleeps. */
#include <sched.h>
#include <time.h>

#include "ofi/ofi.h"

enum {
    CROWDED_SPINS = 16, /* in place of OFI_SPINS, while processes that take turns share the CPU */
    NAP = 100000,       /* in ns: a blocking call yields for so long, then sleeps in such steps */
};

uint64_t ofi_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/*
 * A yield returns at once unless something else wants the processor. What gives it back soon is
 * likely another rank, which this one may be waiting for. What keeps a whole time slice is not.
 */
void ofi_yield(ofi_domain_t *domain)
{
    uint64_t before = ofi_now(), away;

    sched_yield();
    away = ofi_now() - before;
    __atomic_store_n(&domain->spins, away > 3000 && away < 1000000 ? CROWDED_SPINS : OFI_SPINS,
                     __ATOMIC_RELAXED);
}

bool ofi_wait(uint64_t start, int timeout)
{
    uint64_t waited = ofi_now() - start;

    if (timeout >= 0 && waited >= (uint64_t)timeout * 1000000)
        return false;
    if (waited > 10 * NAP)
        nanosleep(&(struct timespec){0, NAP}, NULL);
    return true;
}
