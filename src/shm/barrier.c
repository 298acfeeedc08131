/* membarrier(), with which a reader fences on behalf of its writers, on the rare day it must. */
#include <linux/membarrier.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#else
#define __libc_single_threaded 0
#endif

#include "shm/shm.h"

/* It is the whole process that takes barriers, and a child of fork() inherits that. */
static atomic_bool working;

static void *enroll(void *unused)
{
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0)
        working = true;
    return unused;
}

void *weft_shm_barriers_enable(void)
{
    pthread_t *thread;

    if (working)
        return NULL;
    if (__libc_single_threaded)
        return enroll(NULL);
    /* With several threads the kernel takes many milliseconds. Writers fence until it is done. */
    thread = malloc(sizeof(*thread));
    if (thread && weft_thread_start(thread, "weft-barriers", enroll, NULL) == 0)
        return thread;
    free(thread);
    return NULL;
}

void weft_shm_barriers_join(void *handle)
{
    pthread_join(*(pthread_t *)handle, NULL);
    free(handle);
}

bool weft_shm_barriers_work(void)
{
    return atomic_load_explicit(&working, memory_order_relaxed);
}

void weft_shm_barrier(void)
{
    /* It fails only for lack of memory, or under a filter installed since. A store leaves its
     * processor's buffer in far less than this sleep. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0))
        usleep(1000);
}
