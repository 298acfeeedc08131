/*
 * The dispatcher: one event thread for each context, which watches descriptors and runs timers.
 *
 * Its callbacks run with the dispatcher's lock held, must not block, and hand work to a worker
 * by posting a task. That lock, which is recursive, guards all that the event thread shares
 * with workers. So once a watch is removed or a timer stopped, its callback is not running.
 */
#ifndef WEFT_TL_ASYNC_H
#define WEFT_TL_ASYNC_H

#include <pthread.h>
#include <stdint.h>

#include <weft/tl/env.h>
#include <weft/tl/list.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Takes the dispatcher's lock. A thread that holds it may take it again. */
void weft_async_lock(weft_env_t *env);

/* Undoes one weft_async_lock(). */
void weft_async_unlock(weft_env_t *env);

typedef struct weft_watch weft_watch_t;
struct weft_watch {
    void (*ready)(weft_watch_t *watch, uint32_t events); /* NULL while it is not watching */
    int fd;
    uint32_t serial;
};

/*
 * Watches `fd` for epoll `events`. A child of fork() closes every watched descriptor, so that it
 * cannot hide its parent's death from peers.
 */
int weft_watch_add(weft_env_t *env, weft_watch_t *watch, int fd, uint32_t events,
                   void (*ready)(weft_watch_t *watch, uint32_t events));

/* Changes the events of a watch. Does nothing to a zeroed or removed one. */
void weft_watch_modify(weft_env_t *env, weft_watch_t *watch, uint32_t events);

/* Ends a watch, before its descriptor is closed. Does nothing to a zeroed or removed one. */
void weft_watch_remove(weft_env_t *env, weft_watch_t *watch);

typedef struct weft_timer weft_timer_t;
struct weft_timer {
    weft_timer_t *child, *next, **link; /* in the dispatcher's heap; `link` is NULL outside it */
    uint64_t deadline;
    void (*expired)(weft_timer_t *timer);
};

/* Sets up a timer that is not running. */
void weft_timer_init(weft_timer_t *timer, void (*expired)(weft_timer_t *timer));

/* Runs the callback once, after `delay` nanoseconds. A running timer starts anew. */
void weft_timer_start(weft_env_t *env, weft_timer_t *timer, uint64_t delay);

/* Stops a timer, if it is running. */
void weft_timer_stop(weft_env_t *env, weft_timer_t *timer);

/* Starts a thread that takes none of the application's signals, for work that must block. */
int weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg);

/* Reads the monotonic clock, in nanoseconds. */
uint64_t weft_now(void);

#ifdef __cplusplus
}
#endif

#endif
