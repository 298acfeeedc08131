/* Device events, latched under (device, type, resource) and handed to the waiters' workers. */
#ifndef WEFT_TL_EVENTS_H
#define WEFT_TL_EVENTS_H

#include <weft/tl/env.h>
#include <weft/tl/hash.h>
#include <weft/tl/queue.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_waiter weft_waiter_t;
struct weft_waiter {
    /* The caller sets these three. The device's name outlives the waiter, or is NULL for any. */
    weft_event_t key;
    bool repeat;
    void (*fired)(weft_waiter_t *waiter, const weft_event_t *event); /* may cancel the waiter */

    weft_env_t *env; /* NULL while it is not waiting */
    weft_list_t node;
    weft_hash_node_t by_resource;
    weft_task_t task;
    bool spent;
    weft_event_t due;    /* for the next run of the task, if its `device` is set */
    weft_list_t backlog; /* those after it */
    size_t backlog_count;
};

/* Starts to wait. If the event is latched, `fired` is queued at once. */
void weft_waiter_add(weft_env_t *env, weft_queue_t *queue, weft_waiter_t *waiter);

/* Ends a wait, and withdraws its queued callback. Does nothing to a zeroed or cancelled waiter. */
void weft_waiter_cancel(weft_waiter_t *waiter);

/* Latches an event and queues its waiters. The device's name lasts as long as the context. */
void weft_event_raise(weft_env_t *env, const weft_event_t *event);

/* Drops a latched event. */
void weft_event_unlatch(weft_env_t *env, const weft_event_t *event);

#ifdef __cplusplus
}
#endif

#endif
