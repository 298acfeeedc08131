/* Device events, latched under (device, type, resource) and handed to the waiters' workers. */
#include <stdlib.h>

#include "base/env_state.h"

enum { MAX_BACKLOG = 65536 }; /* for one waiter whose worker makes no progress */

/* A latch, or an entry of a waiter's backlog. */
typedef struct record {
    weft_list_t node;
    weft_hash_node_t by_resource;
    weft_event_t event;
} record_t;

void weft_events_init(weft_events_t *events)
{
    weft_list_init(&events->latches);
    weft_list_init(&events->waiters);
    weft_hash_init(&events->latches_by_resource);
    weft_hash_init(&events->waiters_by_resource);
}

static void free_records(weft_list_t *records)
{
    weft_list_each (node, records)
        free(weft_container_of(node, record_t, node));
    weft_list_init(records);
}

void weft_events_destroy(weft_events_t *events)
{
    free_records(&events->latches);
    weft_hash_free(&events->latches_by_resource);
    weft_hash_free(&events->waiters_by_resource);
}

static record_t *record(weft_list_t *records, const weft_event_t *event)
{
    record_t *made = calloc(1, sizeof(*made));

    if (!made) {
        weft_log(WEFT_LOG_ERROR, "%s: out of memory: an event is not remembered", event->device);
        return NULL;
    }
    made->event = *event;
    weft_list_append(records, &made->node);
    return made;
}

static bool same_device(const weft_event_t *key, const weft_event_t *event)
{
    return !key->device || strcmp(key->device, event->device) == 0;
}

static bool selects(const weft_event_t *key, const weft_event_t *event)
{
    return key->type == event->type && same_device(key, event) &&
           (key->resource == WEFT_ANY_RESOURCE || key->resource == event->resource);
}

/* ---- Waiters ---- */

static void offer(weft_waiter_t *waiter, const weft_event_t *event)
{
    bool fatal = event->type == WEFT_EVENT_DEVICE_FATAL && same_device(&waiter->key, event);

    if (waiter->spent || !(fatal || selects(&waiter->key, event)))
        return;
    waiter->spent = !waiter->repeat;
    if (!waiter->due.device)
        waiter->due = *event;
    else if (waiter->backlog_count == MAX_BACKLOG)
        weft_log(WEFT_LOG_WARN, "%s: an event is dropped: call weft_progress()", event->device);
    else if (record(&waiter->backlog, event))
        waiter->backlog_count++;
    weft_task_post(&waiter->task);
}

static void run_waiter(weft_task_t *task)
{
    weft_waiter_t *waiter = weft_container_of(task, weft_waiter_t, task);
    weft_event_t event;
    weft_list_t *node;

    weft_async_lock(waiter->env);
    event = waiter->due;
    waiter->due.device = NULL;
    node = weft_list_pop(&waiter->backlog);
    if (node) {
        record_t *next = weft_container_of(node, record_t, node);

        waiter->due = next->event;
        waiter->backlog_count--;
        free(next);
        weft_task_post(task);
    }
    weft_async_unlock(waiter->env);
    if (event.device)
        waiter->fired(waiter, &event);
}

static void offer_latches(weft_events_t *events, weft_waiter_t *waiter, uint64_t resource)
{
    weft_hash_node_t *node = NULL;

    while ((node = weft_hash_find(&events->latches_by_resource, resource, node)))
        offer(waiter, &weft_container_of(node, record_t, by_resource)->event);
}

void weft_waiter_add(weft_env_t *env, weft_queue_t *queue, weft_waiter_t *waiter)
{
    weft_events_t *events = &env->events;
    uint64_t resource = waiter->key.resource;

    waiter->env = env;
    waiter->spent = false;
    waiter->due.device = NULL;
    waiter->backlog_count = 0;
    weft_list_init(&waiter->backlog);
    weft_task_init_callback(&waiter->task, queue, run_waiter);

    weft_async_lock(env);
    weft_list_append(&events->waiters, &waiter->node);
    weft_hash_add(&events->waiters_by_resource, &waiter->by_resource, resource);
    if (resource == WEFT_ANY_RESOURCE) {
        weft_list_each (node, &events->latches)
            offer(waiter, &weft_container_of(node, record_t, node)->event);
    } else {
        offer_latches(events, waiter, resource);
        if (resource != 0)
            offer_latches(events, waiter, 0); /* where a fatal event is */
    }
    weft_async_unlock(env);
}

void weft_waiter_cancel(weft_waiter_t *waiter)
{
    weft_env_t *env = waiter->env;

    if (!env)
        return;
    weft_async_lock(env);
    weft_list_remove(&waiter->node);
    weft_hash_remove(&env->events.waiters_by_resource, &waiter->by_resource);
    weft_task_cancel(&waiter->task);
    free_records(&waiter->backlog);
    weft_async_unlock(env);
    waiter->env = NULL;
}

/* ---- Events ---- */

void weft_event_unlatch(weft_env_t *env, const weft_event_t *event)
{
    weft_hash_t *latches = &env->events.latches_by_resource;
    weft_hash_node_t *node, *next;

    weft_async_lock(env);
    for (node = weft_hash_find(latches, event->resource, NULL); node; node = next) {
        record_t *latch = weft_container_of(node, record_t, by_resource);

        next = weft_hash_find(latches, event->resource, node);
        if (selects(event, &latch->event)) {
            weft_hash_remove(latches, node);
            weft_list_remove(&latch->node);
            free(latch);
        }
    }
    weft_async_unlock(env);
}

static void latch(weft_env_t *env, const weft_event_t *event)
{
    weft_event_t opposite = *event;
    record_t *made;

    weft_event_unlatch(env, event);
    if (event->type == WEFT_EVENT_PORT_UP || event->type == WEFT_EVENT_PORT_DOWN) {
        opposite.type =
            event->type == WEFT_EVENT_PORT_UP ? WEFT_EVENT_PORT_DOWN : WEFT_EVENT_PORT_UP;
        weft_event_unlatch(env, &opposite);
    }
    made = record(&env->events.latches, event);
    if (made)
        weft_hash_add(&env->events.latches_by_resource, &made->by_resource, event->resource);
}

static void offer_to_waiters(weft_events_t *events, const weft_event_t *event, uint64_t resource)
{
    weft_hash_node_t *node = NULL;

    while ((node = weft_hash_find(&events->waiters_by_resource, resource, node)))
        offer(weft_container_of(node, weft_waiter_t, by_resource), event);
}

void weft_event_raise(weft_env_t *env, const weft_event_t *event)
{
    weft_async_lock(env);
    latch(env, event);
    if (event->type == WEFT_EVENT_DEVICE_FATAL) {
        weft_list_each (node, &env->events.waiters)
            offer(weft_container_of(node, weft_waiter_t, node), event);
    } else {
        offer_to_waiters(&env->events, event, event->resource);
        offer_to_waiters(&env->events, event, WEFT_ANY_RESOURCE);
    }
    weft_async_unlock(env);
}
