/* The callback queue: tasks posted from any thread, and run inside a worker's progress. */
#ifndef WEFT_TL_QUEUE_H
#define WEFT_TL_QUEUE_H

#include <weft/tl/list.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_queue weft_queue_t;

typedef struct weft_task weft_task_t;
struct weft_task {
    weft_list_t node;
    weft_queue_t *queue;
    void (*run)(weft_task_t *task); /* may post, cancel or free its own task */
    bool calls_back;
};

/* Sets up a task that is not queued. */
void weft_task_init(weft_task_t *task, weft_queue_t *queue, void (*run)(weft_task_t *task));

/* The same for one that may run the application's code, other than through an upcall or a
 * completion. The background thread leaves it to weft_progress(). */
static inline void weft_task_init_callback(weft_task_t *task, weft_queue_t *queue,
                                           void (*run)(weft_task_t *task))
{
    weft_task_init(task, queue, run);
    task->calls_back = true;
}

/* Queues a task, from any thread. It wakes a sleeping worker. One that is queued runs only once. */
void weft_task_post(weft_task_t *task);

/* Withdraws a task if it is queued. Call it from the worker's thread. */
void weft_task_cancel(weft_task_t *task);

#ifdef __cplusplus
}
#endif

#endif
