/* Makes, finds and drops the handles, mappings and registrations of GPUs' allocations. */
#include "core/mem/gpu_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/mem/cache.h"

typedef enum kind { HANDLE, MAPPING, REGISTRATION } kind_t;

/* It has no padding, so that it can be compared as bytes. */
typedef struct name {
    uint64_t kind, id;
    const void *user; /* the GPU of a mapping, or the card of a registration */
    uint64_t more;    /* the process of a mapping, or the access of a registration */
} name_t;

struct weft_gpu_entry {
    weft_hash_node_t by_id;
    weft_list_t node;
    name_t name;
    size_t users; /* atomic; the cache is one */
    bool fresh;   /* it has been used since the last sweep */
    bool made;    /* a failure is kept too, as it is no quicker */
    weft_gpu_t *gpu;
    weft_span_t span; /* of the allocation, in its owner's address space */
    union {
        uint8_t handle[WEFT_GPU_HANDLE];
        uint64_t mapped;
        weft_reg_t *reg;
    };
};

static uint64_t this_process;

static weft_gpu_entry_t *entry_at(weft_list_t *node)
{
    return weft_container_of(node, weft_gpu_entry_t, node);
}

static void put(weft_gpu_entry_t *entry)
{
    if (!entry || __atomic_sub_fetch(&entry->users, 1, __ATOMIC_ACQ_REL))
        return;
    if (entry->made && entry->name.kind == MAPPING)
        entry->gpu->component->unmap(entry->gpu, entry->mapped);
    if (entry->made && entry->name.kind == REGISTRATION)
        weft_reg_drop(entry->reg);
    free(entry);
}

static void put_all(weft_list_t *list)
{
    weft_list_t *node;

    while ((node = weft_list_pop(list)))
        put(entry_at(node));
}

/* ---- Under the lock ---- */

static void evict(weft_gpu_cache_t *cache, weft_gpu_entry_t *entry, weft_list_t *evicted)
{
    weft_hash_remove(&cache->by_id, &entry->by_id);
    weft_list_remove(&entry->node);
    weft_list_append(evicted, &entry->node);
}

/* An unmapping may wait for the GPU, which is why the event thread does not do this. */
static void *sweep(void *arg)
{
    weft_gpu_cache_t *cache = arg;

    pthread_mutex_lock(&cache->lock);
    while (!cache->stopping) {
        struct timespec next;
        weft_list_t idle;

        if (weft_list_empty(&cache->entries)) {
            pthread_cond_wait(&cache->changed, &cache->lock);
            continue;
        }
        clock_gettime(CLOCK_MONOTONIC, &next);
        next.tv_sec++;
        pthread_cond_timedwait(&cache->changed, &cache->lock, &next);
        weft_list_init(&idle);
        weft_list_each (node, &cache->entries) {
            weft_gpu_entry_t *entry = entry_at(node);

            if (!entry->fresh && __atomic_load_n(&entry->users, __ATOMIC_RELAXED) == 1)
                evict(cache, entry, &idle);
            entry->fresh = false;
        }
        pthread_mutex_unlock(&cache->lock);
        put_all(&idle);
        pthread_mutex_lock(&cache->lock);
    }
    pthread_mutex_unlock(&cache->lock);
    return NULL;
}

/* ---- Entries, which the caller puts back ---- */

static weft_gpu_entry_t *find(weft_gpu_cache_t *cache, const name_t *name)
{
    weft_gpu_entry_t *found = NULL;
    weft_hash_node_t *node = NULL;

    pthread_mutex_lock(&cache->lock);
    while (!found && (node = weft_hash_find(&cache->by_id, name->id + name->more, node))) {
        weft_gpu_entry_t *entry = weft_container_of(node, weft_gpu_entry_t, by_id);

        if (memcmp(&entry->name, name, sizeof(*name)) == 0) {
            __atomic_add_fetch(&entry->users, 1, __ATOMIC_RELAXED);
            entry->fresh |= entry->made; /* a failure lapses, however often it is met */
            found = entry;
        }
    }
    pthread_mutex_unlock(&cache->lock);
    return found;
}

static weft_gpu_entry_t *make(const name_t *name, weft_gpu_t *gpu, uint64_t base, uint64_t size)
{
    weft_gpu_entry_t *entry = malloc(sizeof(*entry));

    if (entry)
        *entry = (weft_gpu_entry_t){
            .name = *name, .users = 1, .fresh = true, .gpu = gpu, .span = {base, base + size}};
    return entry;
}

/* Takes the result of making it. Two threads may each keep one, and the second then lapses. */
static void keep(weft_gpu_cache_t *cache, weft_gpu_entry_t *entry, int status)
{
    entry->made = !status;
    if (status)
        weft_log(WEFT_LOG_DEBUG, "GPU memory is staged instead: %s", weft_last_error());
    pthread_mutex_lock(&cache->lock);
    if (!cache->started)
        cache->started = !weft_thread_start(&cache->sweeper, "weft-gpus", sweep, cache);
    if (cache->started) {
        if (weft_list_empty(&cache->entries))
            pthread_cond_signal(&cache->changed);
        entry->users++;
        weft_list_append(&cache->entries, &entry->node);
        weft_hash_add(&cache->by_id, &entry->by_id, entry->name.id + entry->name.more);
    }
    pthread_mutex_unlock(&cache->lock);
}

/* ---- Handles and mappings ---- */

static void name_this_process(void)
{
    if (weft_random(&this_process, sizeof(this_process)))
        this_process = 0;
}

/* 0 if it has none. A child of fork() cannot use its parent's GPU, and so never shares it. */
static uint64_t process_id(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, name_this_process);
    return this_process;
}

bool weft_gpu_export(weft_context_t *context, const weft_place_t *place,
                     uint8_t packed[WEFT_PACKED_HANDLE])
{
    const weft_allocation_t *allocation = &place->allocation;
    const name_t name = {HANDLE, allocation->id, place->gpu, 0};
    weft_gpu_entry_t *entry;
    bool made;

    if (!allocation->plain || !process_id())
        return false;
    entry = find(&context->gpu_cache, &name);
    if (!entry && (entry = make(&name, place->gpu, allocation->base, allocation->size)))
        keep(&context->gpu_cache, entry,
             place->gpu->component->share(place->gpu, allocation->base, entry->handle));
    made = entry && entry->made;
    if (made) {
        weft_pack(&packed, process_id(), 8);
        weft_pack(&packed, allocation->type, 8);
        weft_pack(&packed, allocation->id, 8);
        weft_pack(&packed, allocation->base, 8);
        weft_pack(&packed, allocation->size, 8);
        weft_pack_bytes(&packed, entry->handle, WEFT_GPU_HANDLE);
    }
    put(entry);
    return made;
}

/* The driver will not map an allocation while it has one that lay at the same address. */
static void evict_overlapping(weft_gpu_cache_t *cache, const weft_gpu_entry_t *new)
{
    weft_list_t stale;

    weft_list_init(&stale);
    pthread_mutex_lock(&cache->lock);
    weft_list_each (node, &cache->entries) {
        weft_gpu_entry_t *old = entry_at(node);

        if (old->name.kind == MAPPING && old->name.more == new->name.more &&
            old->name.id != new->name.id &&
            old->span.start < new->span.end &&new->span.start < old->span.end)
            evict(cache, old, &stale);
    }
    pthread_mutex_unlock(&cache->lock);
    put_all(&stale);
}

/* A process cannot open its own handles, and has no need to. */
static bool import_own(weft_context_t *context, const weft_gpu_t *gpu, uint64_t id,
                       weft_import_t *import)
{
    weft_place_t place;

    if (weft_place_find(context, (void *)(uintptr_t)import->base, &place) ||
        !weft_place_holds(&place, import->base, import->size) || place.allocation.id != id)
        return false;
    import->near = place.gpu == gpu;
    return true;
}

bool weft_gpu_import(weft_context_t *context, weft_gpu_t *gpu,
                     const uint8_t packed[WEFT_PACKED_HANDLE], weft_import_t *import)
{
    uint64_t process = weft_unpack(&packed, 8), type = weft_unpack(&packed, 8);
    const name_t name = {MAPPING, weft_unpack(&packed, 8), gpu, process};
    weft_gpu_entry_t *entry;

    *import = (weft_import_t){.base = weft_unpack(&packed, 8), .near = true};
    import->size = weft_unpack(&packed, 8);
    if (type >= 32 || !(gpu->component->types >> type & 1) || import->size > ~import->base)
        return false;
    if (process == process_id())
        return import_own(context, gpu, name.id, import);
    entry = find(&context->gpu_cache, &name);
    if (!entry && (entry = make(&name, gpu, import->base, import->size))) {
        evict_overlapping(&context->gpu_cache, entry);
        keep(&context->gpu_cache, entry,
             gpu->component->map(gpu, packed, import->size, &entry->mapped));
    }
    if (!entry || !entry->made || entry->span.start != import->base ||
        entry->span.end != import->base + import->size) {
        put(entry);
        return false;
    }
    import->entry = entry;
    import->shift = entry->mapped - import->base;
    return true;
}

void weft_import_end(weft_import_t *import)
{
    put(import->entry);
    import->entry = NULL;
}

/* ---- Registrations ---- */

int weft_gpu_reg_make(weft_context_t *context, weft_gpu_t *gpu, weft_tl_memory_t *card,
                      weft_tl_range_t range, weft_reg_t **reg)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    int status;

    range.access |= WEFT_TL_DMABUF;
    range.offset = (uintptr_t)range.address % page;
    range.fd = gpu->component->dmabuf(gpu, (uintptr_t)range.address - range.offset,
                                      (range.offset + range.length + page - 1) / page * page);
    if (range.fd < 0)
        return range.fd;
    status = weft_reg_make(context, card, &range, reg);
    close(range.fd);
    return status;
}

static int register_span(weft_context_t *context, weft_gpu_t *gpu, const weft_reg_use_t *use,
                         weft_span_t span, weft_reg_t **reg)
{
    weft_tl_range_t range = {(void *)span.start, span.end - span.start, .access = use->access};

    return weft_gpu_reg_make(context, gpu, (weft_tl_memory_t *)use->memory, range, reg);
}

/* Programs cut many buffers from one allocation, so all of that is registered. */
weft_reg_t *weft_gpu_reg_get(weft_context_t *context, const weft_reg_use_t *use, weft_span_t span)
{
    weft_gpu_entry_t *entry;
    weft_reg_t *reg = NULL;
    weft_place_t place;
    name_t name;

    if (weft_place_find(context, (void *)span.start, &place) || !place.gpu ||
        place.allocation.type == WEFT_MEMORY_CUDA_MANAGED)
        return NULL;
    /* The pages behind any other kind can change, and no id would show it. */
    if (!place.allocation.plain) {
        if (span.end - span.start >= WEFT_UNCACHED_MIN)
            register_span(context, place.gpu, use, span, &reg);
        return reg;
    }
    if (!weft_place_holds(&place, span.start, span.end - span.start))
        return NULL;
    name = (name_t){REGISTRATION, place.allocation.id, use->memory, use->access};
    entry = find(&context->gpu_cache, &name);
    if (!entry && (entry = make(&name, place.gpu, place.allocation.base, place.allocation.size)))
        keep(&context->gpu_cache, entry,
             register_span(context, place.gpu, use, entry->span, &entry->reg));
    if (entry && entry->made) {
        reg = entry->reg;
        __atomic_add_fetch(&reg->users, 1, __ATOMIC_RELAXED);
    }
    put(entry);
    return reg;
}

/* ---- Its life ---- */

void weft_gpu_cache_init(weft_context_t *context)
{
    weft_gpu_cache_t *cache = &context->gpu_cache;
    pthread_condattr_t attributes;

    pthread_mutex_init(&cache->lock, NULL);
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&cache->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    weft_list_init(&cache->entries);
    weft_hash_init(&cache->by_id);
}

void weft_gpu_cache_destroy(weft_context_t *context)
{
    weft_gpu_cache_t *cache = &context->gpu_cache;

    pthread_mutex_lock(&cache->lock);
    cache->stopping = true;
    pthread_cond_signal(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
    if (cache->started)
        pthread_join(cache->sweeper, NULL);
    put_all(&cache->entries);
    weft_hash_free(&cache->by_id);
    pthread_cond_destroy(&cache->changed);
    pthread_mutex_destroy(&cache->lock);
}
