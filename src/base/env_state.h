/* The state behind weft_env_t: all that a context holds for its components. */
#ifndef WEFT_BASE_ENV_STATE_H
#define WEFT_BASE_ENV_STATE_H

#include <pthread.h>

#include <weft/transport.h>

#include "base/components.h"
#include "base/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_async {
    pthread_mutex_t lock;
    pthread_t thread;
    bool running;
    bool stopping;
    bool forked; /* this is a child's copy, which has no thread and must touch nothing */
    int epoll_fd;
    weft_watch_t clock;     /* a timerfd */
    uint64_t clock_set_for; /* 0 while it is not set */
    weft_timer_t *timers;   /* see timers.h */
    weft_watch_t **watches; /* by descriptor */
    size_t watch_slots;
    uint32_t serial;
    weft_list_t node; /* among the dispatchers of the process */
} weft_async_t;

/* Guarded by the dispatcher's lock. */
typedef struct weft_events {
    weft_list_t latches;
    weft_hash_t latches_by_resource;
    weft_list_t waiters;
    weft_hash_t waiters_by_resource;
} weft_events_t;

typedef struct weft_topology {
    pthread_mutex_t lock;
    struct hwloc_topology *hwloc; /* loaded on first need: it takes milliseconds */
    bool tried;
    bool numa; /* the host has more than one memory node */
} weft_topology_t;

struct weft_env {
    weft_settings_t settings;
    weft_components_t components;
    pthread_mutex_t listing; /* held while weft_env_setting() loads modules */
    bool listed;             /* it has tried them all */
    weft_host_t host;
    weft_async_t async;
    weft_events_t events;
    weft_topology_t topology;
    weft_list_t shared;
};

int weft_async_init(weft_env_t *env);
int weft_async_start(weft_env_t *env);
void weft_async_destroy(weft_env_t *env);

void weft_events_init(weft_events_t *events);
void weft_events_destroy(weft_events_t *events);

void weft_topology_init(weft_topology_t *topology);
void weft_topology_destroy(weft_topology_t *topology);

/* How far a CPU is from a device's `cpus`: 0 if it is among them, more for each level above. */
uint32_t weft_topology_distance(weft_env_t *env, int32_t cpu, const char *cpus);

void weft_host_init(weft_host_t *host);

#ifdef __cplusplus
}
#endif

#endif
