/* The registration cache. It keeps only what the unmap monitor watches, so nothing goes stale. */
#include "core/pin.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "core/region.h"

enum {
    MAX_ENTRIES = 256, /* the list is searched from its most recent end */
    LIMIT_SHARE = 4,   /* of the locked-memory limit */
    MAX_AUTO = 1 << 30,
};

static size_t size_of(const weft_pin_t *pin)
{
    return pin->span.end - pin->span.start;
}

void weft_pin_free(weft_pin_t *pin)
{
    while (pin->count)
        pin->memory->dereg(pin->memory, &pin->pieces[--pin->count]);
    free(pin);
}

static int make(weft_context_t *context, weft_tl_memory_t *memory, weft_tl_range_t range,
                weft_pin_t **result)
{
    uintptr_t start = (uintptr_t)range.address;
    size_t left = range.length;
    weft_pin_t *pin =
        malloc(sizeof(*pin) + (left / memory->max_length + 1) * sizeof(weft_tl_region_t));

    if (!pin)
        return weft_fail(-ENOMEM, "out of memory for a registration");
    *pin =
        (weft_pin_t){memory, {start, start + left}, range.access, .users = 1, .context = context};
    for (; left; pin->count++) {
        int status;

        range.length = left < memory->max_length ? left : memory->max_length;
        status = memory->reg(memory, &range, &pin->pieces[pin->count]);
        if (status) {
            weft_pin_free(pin);
            return status;
        }
        range.address = (char *)range.address + range.length;
        range.offset += range.length;
        left -= range.length;
    }
    *result = pin;
    return 0;
}

/* ---- The cache; all under its lock ---- */

static void evict(weft_cache_t *cache, weft_pin_t *pin)
{
    weft_list_remove(&pin->node);
    cache->count--;
    cache->bytes -= size_of(pin);
    pin->cached = false;
    weft_unmaps_unwatch(pin->span);
    if (pin->users == 0)
        weft_pin_free(pin);
}

static void evict_span(weft_cache_t *cache, weft_span_t span)
{
    weft_list_each (node, &cache->pins) {
        weft_pin_t *pin = weft_container_of(node, weft_pin_t, node);

        if (pin->span.start < span.end && span.start < pin->span.end)
            evict(cache, pin);
    }
}

static void catch_up(weft_cache_t *cache)
{
    weft_span_t span;

    while (weft_unmaps_next(&cache->place, &span))
        evict_span(cache, span);
}

/* The monitor is started on first use. Without it, nothing is cached. */
static bool usable(weft_cache_t *cache)
{
    if (!cache->joined && cache->limit) {
        cache->joined = weft_unmaps_join(&cache->place) == 0;
        if (!cache->joined) {
            weft_log(WEFT_LOG_INFO, "registrations are not cached: %s", weft_last_error());
            cache->limit = 0;
        }
    }
    return cache->joined && weft_unmaps_settled();
}

static weft_pin_t *find(weft_cache_t *cache, const weft_tl_memory_t *memory, weft_span_t span,
                        uint32_t access)
{
    weft_list_each (node, &cache->pins) {
        weft_pin_t *pin = weft_container_of(node, weft_pin_t, node);

        if (weft_pin_covers(pin, memory, span, access)) {
            weft_list_remove(node);
            weft_list_append(cache->pins.next, node);
            pin->users++;
            return pin;
        }
    }
    return NULL;
}

static void keep(weft_cache_t *cache, weft_pin_t *pin)
{
    if (size_of(pin) > cache->limit)
        return;
    while (cache->count == MAX_ENTRIES || cache->bytes + size_of(pin) > cache->limit)
        evict(cache, weft_container_of(cache->pins.prev, weft_pin_t, node));
    catch_up(cache);
    /* The caller is using the buffer, so it has not been unmapped since it was registered. */
    if (!weft_unmaps_watch(pin->span))
        return;
    weft_list_append(cache->pins.next, &pin->node);
    cache->count++;
    cache->bytes += size_of(pin);
    pin->cached = true;
}

/* ---- Its users ---- */

int weft_mem_invalidate(weft_context_t *context, const void *address, size_t length)
{
    uintptr_t start = (uintptr_t)address;

    pthread_mutex_lock(&context->cache.lock);
    evict_span(&context->cache,
               (weft_span_t){start, length > ~start ? UINTPTR_MAX : start + length});
    pthread_mutex_unlock(&context->cache.lock);
    return 0;
}

bool weft_cache_clear(weft_context_t *context)
{
    bool any;

    pthread_mutex_lock(&context->cache.lock);
    any = context->cache.count != 0;
    evict_span(&context->cache, (weft_span_t){0, UINTPTR_MAX});
    pthread_mutex_unlock(&context->cache.lock);
    return any;
}

int weft_pin_make(weft_context_t *context, weft_tl_memory_t *memory, const weft_tl_range_t *range,
                  weft_pin_t **pin)
{
    int status = make(context, memory, *range, pin);

    if (status == -ENOMEM && weft_cache_clear(context))
        status = make(context, memory, *range, pin);
    return status;
}

weft_pin_t *weft_pin(weft_context_t *context, const weft_tl_device_t *device, const void *data,
                     size_t length, uint32_t access)
{
    weft_tl_range_t range = {.address = (void *)data, .length = length, .access = access};
    weft_span_t span = {(uintptr_t)data, (uintptr_t)data + length};
    weft_cache_t *cache = &context->cache;
    weft_pin_t *pin;
    bool caching;

    /* Only a card's registrations are dear enough to keep. */
    if (!(device->caps & WEFT_CAP_ZCOPY))
        return make(context, device->memory, range, &pin) ? NULL : pin;
    pin = weft_region_pin(context, device->memory, span, access);
    if (pin)
        return pin;
    pthread_mutex_lock(&cache->lock);
    caching = usable(cache);
    if (caching) {
        catch_up(cache);
        pin = find(cache, device->memory, span, access);
    }
    pthread_mutex_unlock(&cache->lock);
    if (pin)
        return pin;
    if (weft_pin_make(context, device->memory, &range, &pin)) {
        weft_log(WEFT_LOG_DEBUG, "a buffer is copied instead: %s", weft_last_error());
        return NULL;
    }
    pthread_mutex_lock(&cache->lock);
    if (caching)
        keep(cache, pin);
    pin->shared = pin->cached;
    pthread_mutex_unlock(&cache->lock);
    return pin;
}

void weft_unpin(weft_pin_t *pin)
{
    bool last = true;

    if (!pin || pin->of_region)
        return;
    if (pin->shared) {
        pthread_mutex_t *lock = &pin->context->cache.lock;

        pthread_mutex_lock(lock);
        last = --pin->users == 0 && !pin->cached;
        pthread_mutex_unlock(lock);
    }
    if (last)
        weft_pin_free(pin);
}

void weft_cache_init(weft_context_t *context)
{
    weft_cache_t *cache = &context->cache;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    pthread_mutex_init(&cache->lock, NULL);
    weft_list_init(&cache->pins);
    cache->limit = weft_setting_number(&context->env, "WEFT_REG_CACHE");
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (cache->limit == WEFT_AUTO)
        cache->limit =
            limit.rlim_cur / LIMIT_SHARE < MAX_AUTO ? limit.rlim_cur / LIMIT_SHARE : MAX_AUTO;
}

void weft_cache_destroy(weft_context_t *context)
{
    weft_cache_clear(context);
    if (context->cache.joined)
        weft_unmaps_leave();
    pthread_mutex_destroy(&context->cache.lock);
}
