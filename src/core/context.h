/* A context: the settings, devices and event thread that its workers share. */
#ifndef WEFT_CORE_CONTEXT_H
#define WEFT_CORE_CONTEXT_H

#include "base/devices.h"
#include "base/env.h"
#include "core/domain.h"

typedef struct weft_regions {
    pthread_rwlock_t lock; /* held for reading while a peer's request touches a region */
    weft_list_t all;
    weft_hash_t by_id;
    void *by_address; /* a tree of tsearch() */
} weft_regions_t;

/* The registration cache. */
typedef struct weft_cache {
    pthread_mutex_t lock;
    weft_list_t pins; /* the most recently used first */
    size_t count, bytes;
    uint64_t limit;
    bool joined;    /* it listens to the unmap monitor */
    uint64_t place; /* in that monitor's news */
} weft_cache_t;

struct weft_context {
    weft_env_t env;
    weft_devices_t devices;
    weft_list_t workers, domains; /* guarded by the dispatcher's lock */
    weft_domain_t host_domain, rdma_domain;
    weft_regions_t regions;
    weft_cache_t cache;
};

/*
 * Copies a caller's size-first struct into this version's, which is `size` bytes. Fields that
 * the caller lacks are zero; those that this version lacks must be. NULL gives all zeros.
 */
int weft_params_read(void *params, size_t size, const void *given, const char *type);

/* Copies as much of a result as the caller's size-first struct holds, and zeroes the rest. */
int weft_info_write(void *given, const void *info, size_t size, const char *type);

#endif
