/* The fabric's event loop: watched descriptors and timers. Times are in nanoseconds. */
#ifndef SM_LOOP_H
#define SM_LOOP_H

#include <stdint.h>

#define SM_FOREVER UINT64_MAX

enum { SM_US = 1000, SM_MS = 1000 * SM_US, SM_SECOND = 1000 * SM_MS };

struct sm_watch {
    int fd;
    void (*ready)(struct sm_watch *watch, uint32_t events);
};

struct sm_timer {
    uint64_t deadline;
    uint32_t position; /* in the heap; 0 while the timer is not running */
    void (*expired)(struct sm_timer *timer);
};

uint64_t sm_now(void);
int sm_loop_init(void);

/* Waits at most `timeout`, then serves one ready descriptor and the expired timers. */
void sm_loop_turn(uint64_t timeout);

/* Starts to watch for epoll `events`, or changes them. */
void sm_watch_set(struct sm_watch *watch, uint32_t events);
/* Closes the descriptor, unless it is -1. */
void sm_watch_close(struct sm_watch *watch);

void sm_timer_start(struct sm_timer *timer, uint64_t delay);
void sm_timer_stop(struct sm_timer *timer);

#endif
