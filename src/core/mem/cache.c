/* Keeps a card's registrations of local buffers for reuse. */
#include "core/mem/cache.h"

#include <errno.h>
#include <sys/resource.h>

#include "base/maps.h"
#include "base/text.h"
#include "base/unmaps.h"

enum {
    MAX_ENTRIES = 16384,
    LIMIT_SHARE = 4, /* of the locked-memory limit */
    MAX_AUTO = 1 << 30,
    /* A mapping that cannot be watched is passed over so often, before it is looked at again. */
    REFUSAL_USES = 1000,
};

static weft_reg_t *reg_of(const weft_span_node_t *node)
{
    return weft_container_of(node, weft_reg_t, by_address);
}

static size_t size_of(weft_span_t span)
{
    return span.end - span.start;
}

/* ---- Under the lock ---- */

/* Its mapping stays watched, since others may lie in it. */
static void evict(weft_cache_t *cache, weft_reg_t *reg)
{
    weft_list_remove(&reg->node);
    weft_spans_remove(&cache->by_address, &reg->by_address);
    cache->count--;
    cache->bytes -= size_of(reg->span);
    reg->cached = false;
    if (reg->users == 0)
        weft_reg_free(reg);
}

static void evict_span(weft_cache_t *cache, weft_span_t span)
{
    weft_span_node_t *node;

    while ((node = weft_spans_overlapping(cache->by_address, span)))
        evict(cache, reg_of(node));
}

static void catch_up(weft_cache_t *cache)
{
    weft_span_t span;

    while (cache->joined && weft_unmaps_next(&cache->place, &span))
        evict_span(cache, span);
}

/* The monitor is started on first use. */
static bool usable(weft_cache_t *cache)
{
    if (!cache->joined && cache->limit) {
        cache->joined = weft_unmaps_join(&cache->place) == 0;
        if (!cache->joined)
            weft_log(WEFT_LOG_DEBUG, "a registration is not cached: %s", weft_last_error());
    }
    return cache->joined && weft_unmaps_settled();
}

static bool serves(const weft_span_node_t *node, const void *wanted)
{
    return weft_reg_serves(reg_of(node), wanted);
}

static weft_reg_t *find(weft_cache_t *cache, const weft_reg_use_t *use, weft_span_t span)
{
    weft_span_node_t *node = weft_spans_covering(cache->by_address, span, serves, use);
    weft_reg_t *reg = node ? reg_of(node) : NULL;

    if (reg) {
        weft_list_remove(&reg->node);
        weft_list_append(cache->regs.next, &reg->node);
        reg->users++;
    }
    return reg;
}

/* Looking at a mapping can cost more than copying a buffer, so the last refusals are remembered. */
static bool watch(weft_cache_t *cache, weft_span_t span)
{
    weft_span_t refused;

    for (size_t i = 0; i < WEFT_CACHE_REFUSALS; i++) {
        weft_cache_refusal_t *known = &cache->refusals[i];

        if (known->uses && known->span.start < span.end && span.start < known->span.end) {
            known->uses--;
            return false;
        }
    }
    if (weft_unmaps_watch(span, &refused))
        return true;
    cache->refusals[cache->refused++ % WEFT_CACHE_REFUSALS] =
        (weft_cache_refusal_t){refused, REFUSAL_USES};
    return false;
}

/* `watched_at` is the place in the news at which its range was last known to be watched. */
static void keep(weft_cache_t *cache, weft_reg_t *reg, uint64_t watched_at)
{
    catch_up(cache);
    /* The caller is using the buffer, so it is still mapped. But a watch may have been ended. */
    if (cache->place != watched_at && !watch(cache, reg->span))
        return;
    while (cache->count == MAX_ENTRIES || cache->bytes + size_of(reg->span) > cache->limit)
        evict(cache, weft_container_of(cache->regs.prev, weft_reg_t, node));
    weft_list_append(cache->regs.next, &reg->node);
    weft_spans_add(&cache->by_address, &reg->by_address, reg->span);
    cache->count++;
    cache->bytes += size_of(reg->span);
    reg->cached = reg->shared = true;
}

/* ---- Its users ---- */

bool weft_cache_shrink(weft_context_t *context, size_t bytes)
{
    weft_cache_t *cache = &context->cache;
    size_t before;

    pthread_mutex_lock(&cache->lock);
    before = cache->bytes;
    catch_up(cache);
    for (weft_list_t *node = cache->regs.prev;
         node != &cache->regs && before - cache->bytes < bytes;) {
        weft_reg_t *reg = weft_container_of(node, weft_reg_t, node);

        node = node->prev;
        if (reg->users == 0)
            evict(cache, reg);
    }
    bytes = before - cache->bytes;
    pthread_mutex_unlock(&cache->lock);
    return bytes != 0;
}

int weft_cache_make_way(weft_context_t *context, weft_tl_memory_t *memory,
                        const weft_tl_range_t *range, weft_reg_t **reg)
{
    int status = weft_reg_make(context, memory, range, reg);

    while (status == -ENOMEM && weft_cache_shrink(context, range->length))
        status = weft_reg_make(context, memory, range, reg);
    return status;
}

weft_reg_t *weft_cache_get(weft_context_t *context, weft_tl_memory_t *memory,
                           const weft_tl_range_t *range)
{
    weft_span_t span = {(uintptr_t)range->address, (uintptr_t)range->address + range->length};
    weft_cache_t *cache = &context->cache;
    bool keeping = false, may_evict;
    weft_reg_t *reg = NULL;
    uint64_t watched_at;
    int status;

    if (memory->alloc) /* it reaches only what it has allocated */
        return NULL;
    pthread_mutex_lock(&cache->lock);
    if (!memory->withholds_pages && usable(cache)) {
        catch_up(cache);
        reg = find(cache, &(weft_reg_use_t){memory, range->access}, span);
        keeping = !reg && range->length <= cache->limit && watch(cache, span);
    }
    watched_at = cache->place;
    may_evict = range->length <= cache->bytes; /* else all might go, and to no avail */
    pthread_mutex_unlock(&cache->lock);
    if (reg || (!keeping && range->length < WEFT_UNCACHED_MIN))
        return reg;
    status = weft_reg_make(context, memory, range, &reg);
    if (status == -ENOMEM && may_evict && weft_cache_shrink(context, range->length))
        status = weft_reg_make(context, memory, range, &reg);
    if (status) {
        weft_log(WEFT_LOG_DEBUG, "a buffer is copied instead: %s", weft_last_error());
        return NULL;
    }
    pthread_mutex_lock(&cache->lock);
    if (keeping)
        keep(cache, reg, watched_at);
    pthread_mutex_unlock(&cache->lock);
    return reg;
}

void weft_cache_put(weft_reg_t *reg)
{
    pthread_mutex_t *lock = &reg->context->cache.lock;
    bool last;

    pthread_mutex_lock(lock);
    last = --reg->users == 0 && !reg->cached;
    pthread_mutex_unlock(lock);
    if (last)
        weft_reg_free(reg);
}

static bool unwatch_if_unused(const weft_mapping_t *mapping, void *arg)
{
    const weft_cache_t *cache = arg;

    if (mapping->own && !weft_spans_overlapping(cache->by_address, mapping->span))
        weft_unmaps_unwatch(mapping->span);
    return true;
}

int weft_mem_invalidate(weft_context_t *context, const void *address, size_t length)
{
    uintptr_t start = (uintptr_t)address;
    weft_span_t span = {start, length > ~start ? UINTPTR_MAX : start + length};
    weft_cache_t *cache = &context->cache;

    pthread_mutex_lock(&cache->lock);
    evict_span(cache, span);
    if (cache->joined)
        weft_maps_walk(span, unwatch_if_unused, cache);
    pthread_mutex_unlock(&cache->lock);
    return 0;
}

/* ---- Its life ---- */

/* Tells the user, through weft-info, if a card's buffers will be copied. */
static void check_device(weft_cache_t *cache, weft_tl_device_t *device)
{
    const char *why = NULL;

    if (device->memory->withholds_pages)
        why = "a child of fork() would lack them";
    else if (weft_unmaps_probe())
        why = weft_last_error();
    if (!why)
        return;
    cache->limit = 0;
    weft_log(WEFT_LOG_INFO, "%s: registrations are not cached: %s", device->name, why);
    weft_append(device->detail, sizeof(device->detail),
                "; buffers below %d MiB are copied, as registrations are not cached: %s",
                WEFT_UNCACHED_MIN >> 20, why);
}

void weft_cache_init(weft_context_t *context)
{
    weft_cache_t *cache = &context->cache;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    bool wanted;

    pthread_mutex_init(&cache->lock, NULL);
    weft_list_init(&cache->regs);
    cache->limit = weft_setting_number(&context->env, "WEFT_REG_CACHE");
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (cache->limit == WEFT_AUTO)
        cache->limit =
            limit.rlim_cur / LIMIT_SHARE < MAX_AUTO ? limit.rlim_cur / LIMIT_SHARE : MAX_AUTO;
    wanted = cache->limit;
    for (size_t i = 0; i < context->devices.count && wanted; i++) {
        weft_tl_device_t *device = context->devices.all[i];

        if (weft_device_usable(device) && device->caps & WEFT_CAP_ZCOPY && device->memory)
            check_device(cache, device);
    }
}

void weft_cache_destroy(weft_context_t *context)
{
    evict_span(&context->cache, (weft_span_t){0, UINTPTR_MAX});
    if (context->cache.joined)
        weft_unmaps_leave();
    pthread_mutex_destroy(&context->cache.lock);
}
