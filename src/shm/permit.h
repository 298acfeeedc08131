/*
 * A permit for one cross-process copy, which the process whose memory it reaches can take back.
 *
 * No check in the copier's own code could do that, since it may be stopped between the check and
 * the copy. So the copy's iovec lies in shared memory, and the kernel reads it from there as the
 * system call starts. Once its length is 0, only a copy that is under way can still touch the
 * range, and a thread is never stopped inside one.
 */
#ifndef WEFT_SHM_PERMIT_H
#define WEFT_SHM_PERMIT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

typedef struct weft_shm_permit {
    uint32_t thread;    /* that holds it, or 0 */
    struct iovec range; /* its holder passes this very struct to the kernel */
} weft_shm_permit_t;

/* The calling thread's id. `pid` is that of its process. */
uint32_t weft_shm_thread(uint32_t pid);

static inline void weft_shm_permit_return(weft_shm_permit_t *permit)
{
    /* Pairs with the loads in weft_shm_permit_revoke(): the copy comes before it. */
    __atomic_store_n(&permit->thread, 0, __ATOMIC_RELEASE);
}

/* Once it returns, the holder touches the range no more. It waits only for a copy under way. */
void weft_shm_permit_revoke(weft_shm_permit_t *permit);

#endif
