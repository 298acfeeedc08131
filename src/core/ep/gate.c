/* The slow ways through a worker's gate: its lock, and the background thread's borrowing. */
#include "core/ep/gate.h"

#include <linux/membarrier.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

void weft_gate_init(weft_gate_t *gate, bool shared, bool gpus)
{
    *gate = (weft_gate_t){.barred = (shared ? WEFT_GATE_SHARED : 0) | (gpus ? WEFT_GATE_GPUS : 0),
                          .shared = shared,
                          .polls = shared,
                          .bell = -1,
                          .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
}

void weft_gate_watch(weft_gate_t *gate)
{
    __atomic_or_fetch(&gate->barred, WEFT_GATE_WATCHED, __ATOMIC_RELAXED);
}

bool weft_gate_unwatch(weft_gate_t *gate)
{
    return __atomic_fetch_and(&gate->barred, (uint8_t)~WEFT_GATE_WATCHED, __ATOMIC_RELAXED) &
           WEFT_GATE_WATCHED;
}

/* An owner keeps its mark while it waits: a borrower that has yet to look then gives up. */
void weft_gate_wait(weft_gate_t *gate)
{
    pthread_mutex_lock(&gate->lock);
    gate->still_armed = false;
    if (weft_gate_barred(gate) & WEFT_GATE_WATCHED && weft_gate_unwatch(gate))
        eventfd_write(gate->bell, 1);
    if (gate->shared)
        gate->depth++;
    else
        pthread_mutex_unlock(&gate->lock);
}

void weft_gate_unlock(weft_gate_t *gate)
{
    void (*leaving)(weft_gate_t *) = gate->leaving;

    if (--gate->depth == 0 && leaving) {
        gate->leaving = NULL;
        leaving(gate);
    }
    pthread_mutex_unlock(&gate->lock);
}

static void enroll(void)
{
    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
}

/* Progress comes last, as a call in one of its callbacks clears the mark. */
static bool is_unmarked(const weft_gate_t *gate)
{
    return !__atomic_load_n(&gate->inside, __ATOMIC_ACQUIRE) &&
           __atomic_load_n(&gate->polls, __ATOMIC_ACQUIRE) % 2 == 0;
}

static bool owner_is_outside(weft_gate_t *gate)
{
    if (!is_unmarked(gate))
        return false;
    __atomic_or_fetch(&gate->barred, WEFT_GATE_BORROWED, __ATOMIC_SEQ_CST);
    /* Where a filter denies the call, a store still leaves its processor long before this sleep. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0))
        usleep(1000);
    return is_unmarked(gate);
}

bool weft_gate_borrow(weft_gate_t *gate)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!gate->shared)
        pthread_once(&once, enroll); /* it takes many milliseconds */
    if (pthread_mutex_trylock(&gate->lock))
        return false;
    if (gate->shared || owner_is_outside(gate))
        return true;
    weft_gate_return(gate);
    return false;
}

void weft_gate_return(weft_gate_t *gate)
{
    __atomic_and_fetch(&gate->barred, (uint8_t)~WEFT_GATE_BORROWED, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&gate->lock);
}
