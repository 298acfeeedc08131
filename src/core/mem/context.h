/* A context: the settings, devices, event thread and memory that its workers share. */
#ifndef WEFT_CORE_CONTEXT_H
#define WEFT_CORE_CONTEXT_H

#include "base/devices.h"
#include "base/env.h"
#include "base/spans.h"
#include "base/version.h"

struct weft_domain {
    weft_domain_type_t type;
    weft_context_t *context;
    weft_list_t node; /* guarded by the dispatcher's lock */
    weft_domain_params_t params;
    char name[64];
};

typedef struct weft_regions {
    pthread_rwlock_t lock; /* held for reading while a peer's request touches a region */
    weft_list_t all;
    weft_hash_t by_id;
    weft_span_node_t *by_address;
} weft_regions_t;

enum { WEFT_CACHE_REFUSALS = 8 };

/* A mapping that could not be watched. */
typedef struct weft_cache_refusal {
    weft_span_t span;
    uint32_t uses; /* for so many more, it is taken to be the same */
} weft_cache_refusal_t;

/* The registration cache. */
typedef struct weft_cache {
    pthread_mutex_t lock;
    weft_list_t regs; /* the most recently used first */
    weft_span_node_t *by_address;
    size_t count, bytes;
    uint64_t limit;
    bool joined;    /* it listens to the unmap monitor */
    uint64_t place; /* in that monitor's news */
    size_t refused;
    weft_cache_refusal_t refusals[WEFT_CACHE_REFUSALS];
} weft_cache_t;

/* The GPUs whose memory the context has seen. */
typedef struct weft_gpus {
    size_t count; /* of the components whose drivers are there */
    const weft_gpu_component_t *components[WEFT_MAX_GPU_COMPONENTS];
    pthread_mutex_t lock; /* guards the list, which only grows */
    weft_list_t all;
    pthread_mutex_t atomic_lock; /* held for each atomic on a GPU's memory */
} weft_gpus_t;

/* See gpu_cache.h. */
typedef struct weft_gpu_cache {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    weft_list_t entries;
    weft_hash_t by_id;
    pthread_t sweeper;
    bool started, stopping;
} weft_gpu_cache_t;

struct weft_context {
    weft_gpus_t gpus;
    weft_env_t env;
    weft_devices_t devices;
    weft_list_t workers, domains; /* guarded by the dispatcher's lock */
    weft_domain_t host_domain, rdma_domain;
    weft_regions_t regions;
    weft_cache_t cache;
    weft_gpu_cache_t gpu_cache;
};

#endif
