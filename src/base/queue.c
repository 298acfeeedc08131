/* The callback queue: tasks posted from any thread, and run inside a worker's progress. */
#include "base/queue.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <weft/tl/log.h>

int weft_queue_init(weft_queue_t *queue)
{
    *queue = (weft_queue_t){.watcher = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    weft_list_init(&queue->tasks);
    queue->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return queue->fd < 0 ? weft_fail_errno("make a worker's wake-up descriptor") : 0;
}

void weft_queue_destroy(weft_queue_t *queue)
{
    if (queue->fd >= 0)
        close(queue->fd);
    pthread_mutex_destroy(&queue->lock);
}

void weft_queue_signal(weft_queue_t *queue)
{
    eventfd_write(queue->fd, 1);
}

void weft_task_init(weft_task_t *task, weft_queue_t *queue, void (*run)(weft_task_t *task))
{
    weft_list_init(&task->node);
    task->queue = queue;
    task->run = run;
    task->calls_back = false;
}

void weft_task_post(weft_task_t *task)
{
    weft_queue_t *queue = task->queue;

    pthread_mutex_lock(&queue->lock);
    if (weft_list_empty(&task->node)) {
        weft_list_append(&queue->tasks, &task->node);
        __atomic_store_n(&queue->pending, true, __ATOMIC_RELAXED);
        if (queue->sleeping)
            weft_queue_signal(queue);
        queue->sleeping = false;
        if (queue->watcher >= 0 && !task->calls_back) {
            eventfd_write(queue->watcher, 1);
            queue->watcher = -1;
        }
    }
    pthread_mutex_unlock(&queue->lock);
}

void weft_task_cancel(weft_task_t *task)
{
    pthread_mutex_lock(&task->queue->lock);
    weft_list_remove(&task->node);
    pthread_mutex_unlock(&task->queue->lock);
}

static void take_transports_tasks(weft_list_t *due, weft_queue_t *queue)
{
    weft_list_init(due);
    weft_list_each (node, &queue->tasks) {
        if (!weft_container_of(node, weft_task_t, node)->calls_back) {
            weft_list_remove(node);
            weft_list_append(due, node);
        }
    }
}

int weft_queue_run(weft_queue_t *queue, bool callbacks)
{
    weft_list_t due, *node;
    int count = 0;

    /* Tasks posted from here on wait for the next call, so one that posts itself cannot spin. */
    pthread_mutex_lock(&queue->lock);
    if (callbacks)
        weft_list_take(&due, &queue->tasks);
    else
        take_transports_tasks(&due, queue);
    __atomic_store_n(&queue->pending, !weft_list_empty(&queue->tasks), __ATOMIC_RELAXED);
    while ((node = weft_list_pop(&due))) {
        weft_task_t *task = weft_container_of(node, weft_task_t, node);

        pthread_mutex_unlock(&queue->lock);
        task->run(task);
        count++;
        pthread_mutex_lock(&queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
    return count;
}

int weft_queue_arm(weft_queue_t *queue)
{
    eventfd_t signals;
    bool idle;

    if (eventfd_read(queue->fd, &signals) == 0)
        return -EBUSY;
    pthread_mutex_lock(&queue->lock);
    idle = weft_list_empty(&queue->tasks);
    queue->sleeping = idle;
    pthread_mutex_unlock(&queue->lock);
    return idle ? 0 : -EBUSY;
}

int weft_queue_watch(weft_queue_t *queue, int fd)
{
    bool idle = true;

    pthread_mutex_lock(&queue->lock);
    weft_list_each (node, &queue->tasks)
        idle &= weft_container_of(node, weft_task_t, node)->calls_back;
    queue->watcher = idle ? fd : -1;
    pthread_mutex_unlock(&queue->lock);
    return idle ? 0 : -EBUSY;
}
