/*
 * A worker's gate, through which each public call enters.
 *
 * An ordinary worker has an owner, the thread that calls it, and the gate is biased to that thread:
 * it only marks that it is inside, and then checks that the gate is not barred. The background
 * thread bars the gate, has the kernel fence every thread, and goes on only if it sees no mark.
 * A thread-safe worker's gate is always barred, and so its callers take the lock.
 *
 * The mark does not count. So outside of progress no public call is made from inside another,
 * except as its last step. docs/ordering.md has the argument for the memory order.
 */
#ifndef WEFT_CORE_GATE_H
#define WEFT_CORE_GATE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Why a gate is barred. */
enum {
    WEFT_GATE_SHARED = 1 << 0,
    WEFT_GATE_BORROWED = 1 << 1,
    WEFT_GATE_CHORES = 1 << 2,  /* the next progress has those to do first */
    WEFT_GATE_WATCHED = 1 << 3, /* the background thread sleeps until the next call rings `bell` */
    /* A pointer may be a GPU's. That closes only the fast ways in, which do not look. */
    WEFT_GATE_GPUS = 1 << 4,
};

typedef struct weft_gate weft_gate_t;
struct weft_gate {
    bool inside;
    uint8_t barred;
    bool shared;
    uint32_t polls; /* rises by 2 with each progress; odd inside it, and always if it is shared */

    int bell;             /* an eventfd, or -1 */
    pthread_mutex_t lock; /* recursive; it guards the rest */
    uint32_t depth;
    void (*leaving)(weft_gate_t *gate); /* runs once before a shared gate is next unlocked */
    bool still_armed;                   /* its last call has left the worker armed */
};

void weft_gate_init(weft_gate_t *gate, bool shared, bool gpus);

static inline uint8_t weft_gate_barred(const weft_gate_t *gate)
{
    return __atomic_load_n(&gate->barred, __ATOMIC_ACQUIRE); /* pairs with weft_gate_return() */
}

/* Returns why it is barred. */
static inline uint8_t weft_gate_mark(weft_gate_t *gate)
{
    __atomic_store_n(&gate->inside, true, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST); /* weft_gate_borrow() makes it a full fence */
    return weft_gate_barred(gate);
}

/* The fast way in. If it says no, WEFT_ENTER() must follow. */
static inline bool weft_gate_try(weft_gate_t *gate)
{
    return __builtin_expect(!weft_gate_mark(gate), 1);
}

/* The way out after that. It returns `result`. */
static inline int weft_gate_exit(weft_gate_t *gate, int result)
{
    __atomic_store_n(&gate->inside, false, __ATOMIC_RELEASE); /* pairs with weft_gate_borrow() */
    return result;
}

/* Waits until the calling thread may be inside. */
void weft_gate_wait(weft_gate_t *gate);

/* For a shared gate only. */
void weft_gate_unlock(weft_gate_t *gate);

static inline weft_gate_t *weft_gate_enter(weft_gate_t *gate)
{
    if (__builtin_expect(weft_gate_mark(gate) & ~WEFT_GATE_GPUS, 0))
        weft_gate_wait(gate);
    return gate;
}

static inline void weft_gate_leave(weft_gate_t *const *gate)
{
    if (__builtin_expect((*gate)->shared, 0))
        weft_gate_unlock(*gate);
    else
        weft_gate_exit(*gate, 0);
}

/* A declaration, which keeps the calling thread inside the worker until the end of its block. */
#define WEFT_ENTER(worker)                                                         \
    weft_gate_t *const entered __attribute__((cleanup(weft_gate_leave), unused)) = \
        weft_gate_enter(&(worker)->gate)

/* For the background thread: takes the worker if no other thread is inside, and gives it back. */
bool weft_gate_borrow(weft_gate_t *gate);
void weft_gate_return(weft_gate_t *gate);

/* Says whether a borrower should give the worker back, as another thread may be waiting. */
static inline bool weft_gate_is_wanted(const weft_gate_t *gate)
{
    return gate->shared || __atomic_load_n(&gate->inside, __ATOMIC_RELAXED);
}

/* The first is for a borrower. The second says whether no call has come since. */
void weft_gate_watch(weft_gate_t *gate);
bool weft_gate_unwatch(weft_gate_t *gate);

#endif
