/* The worker's side of its callback queue. */
#ifndef WEFT_BASE_QUEUE_H
#define WEFT_BASE_QUEUE_H

#include <pthread.h>

#include <weft/tl/queue.h>

#ifdef __cplusplus
extern "C" {
#endif

struct weft_queue {
    bool pending; /* a hint, read without the lock; the lock orders all else */
    bool sleeping;
    int watcher; /* an eventfd for the next task that runs no callback; or -1 */
    int fd;      /* an eventfd, readable when a sleeper must wake */
    pthread_mutex_t lock;
    weft_list_t tasks;
};

int weft_queue_init(weft_queue_t *queue);
void weft_queue_destroy(weft_queue_t *queue);

static inline bool weft_queue_pending(const weft_queue_t *queue)
{
    return __atomic_load_n(&queue->pending, __ATOMIC_RELAXED);
}

/* Runs the tasks that were queued before the call, and returns their number. Without
 * `callbacks`, it leaves those that may run the application's code. */
int weft_queue_run(weft_queue_t *queue, bool callbacks);

/* Makes the next post turn the descriptor readable; -EBUSY if there is a task or a signal. */
int weft_queue_arm(weft_queue_t *queue);

/* Has the next task that runs no callback write to an eventfd; -EBUSY if there is one. */
int weft_queue_watch(weft_queue_t *queue, int fd);

/* Turns the descriptor readable. Safe in a signal handler. */
void weft_queue_signal(weft_queue_t *queue);

#ifdef __cplusplus
}
#endif

#endif
