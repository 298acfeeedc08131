/* Keeps a context's memory types and GPUs. */
#include "core/mem/gpu.h"

#include <errno.h>
#include <stdio.h>

void weft_gpus_init(weft_context_t *context)
{
    const weft_components_t *components = &context->env.components;
    weft_gpus_t *gpus = &context->gpus;

    pthread_mutex_init(&gpus->lock, NULL);
    pthread_mutex_init(&gpus->atomic_lock, NULL);
    weft_list_init(&gpus->all);
    for (size_t i = 0; i < components->gpu_count; i++)
        if (components->gpus[i]->load(&context->env) == 0)
            gpus->components[gpus->count++] = components->gpus[i];
}

static weft_gpu_t *gpu_at(weft_list_t *node)
{
    return weft_container_of(node, weft_gpu_t, node);
}

void weft_gpus_destroy(weft_context_t *context)
{
    weft_list_each (node, &context->gpus.all)
        gpu_at(node)->component->close(gpu_at(node));
    pthread_mutex_destroy(&context->gpus.atomic_lock);
    pthread_mutex_destroy(&context->gpus.lock);
}

/* ---- Finding ---- */

/* It is opened on first use. */
static int find_gpu(weft_gpus_t *gpus, const weft_gpu_component_t *component, weft_place_t *place)
{
    int status = 0;

    place->gpu = NULL;
    pthread_mutex_lock(&gpus->lock);
    for (weft_list_t *node = gpus->all.prev; node != &gpus->all && !place->gpu; node = node->prev)
        if (gpu_at(node)->component == component && gpu_at(node)->id == place->allocation.gpu_id)
            place->gpu = gpu_at(node);
    if (!place->gpu && !(status = component->open(&place->allocation, &place->gpu))) {
        place->gpu->component = component;
        weft_list_append(&gpus->all, &place->gpu->node);
    }
    pthread_mutex_unlock(&gpus->lock);
    return status;
}

int weft_place_find(weft_context_t *context, const void *address, weft_place_t *place)
{
    const weft_gpu_component_t *component = weft_gpu_owner(context, address);
    int status = component ? component->locate(address, &place->allocation) : 0;

    place->gpu = NULL;
    return status || !component ? status : find_gpu(&context->gpus, component, place);
}

int weft_gpu_alloc(weft_context_t *context, weft_memory_type_t type, size_t size, weft_gpu_t **gpu,
                   void **address)
{
    const weft_components_t *components = &context->env.components;

    for (size_t i = 0; i < components->gpu_count; i++) {
        const weft_gpu_component_t *component = components->gpus[i];
        weft_place_t place;
        int status;

        if (!(component->types >> type & 1))
            continue;
        if (component->load(&context->env))
            return weft_fail(-EOPNOTSUPP, "cannot allocate %s memory: %s", component->name,
                             weft_last_error());
        status = component->choose(&place.allocation);
        if (!status)
            status = find_gpu(&context->gpus, component, &place);
        if (status)
            return status;
        *gpu = place.gpu;
        return component->alloc(place.gpu, type, size, address);
    }
    return weft_fail(-EINVAL, "%d is not a WEFT_MEMORY_* type of Weft %s", (int)type,
                     weft_version());
}

/* ---- Copying ---- */

int weft_gpu_copy_now(weft_gpu_t *gpu, weft_gpu_way_t way, void *to, const void *from,
                      size_t length)
{
    int status = gpu->component->copy(
        gpu, way, &(weft_gpu_copy_t){(uintptr_t)to, (uintptr_t)from, .length = length});

    return status ? status : gpu->component->drain(gpu, way);
}

void weft_gpus_drain(weft_context_t *context)
{
    weft_gpus_t *gpus = &context->gpus;

    pthread_mutex_lock(&gpus->lock);
    for (weft_list_t *node = gpus->all.next; node != &gpus->all; node = node->next) {
        pthread_mutex_unlock(&gpus->lock);
        for (weft_gpu_way_t way = 0; way < WEFT_GPU_WAYS; way++)
            gpu_at(node)->component->drain(gpu_at(node), way);
        pthread_mutex_lock(&gpus->lock);
    }
    pthread_mutex_unlock(&gpus->lock);
}

/* ---- The calls ---- */

weft_memory_type_t weft_memory_type(weft_context_t *context, const void *address)
{
    const weft_gpu_component_t *component = weft_gpu_owner(context, address);
    weft_allocation_t allocation;

    if (!component)
        return WEFT_MEMORY_HOST;
    return component->locate(address, &allocation)
               ? (weft_memory_type_t)__builtin_ctz(component->types)
               : allocation.type;
}

int weft_memory_copy(weft_context_t *context, void *to, const void *from, size_t length)
{
    weft_place_t place;
    int status;

    if (!length)
        return 0;
    for (weft_gpu_way_t way = 0; weft_has_gpus(context) && way < WEFT_GPU_WAYS; way++) {
        status = weft_place_find(context, way == WEFT_INWARD ? to : from, &place);
        if (status || place.gpu)
            return status ? status : weft_gpu_copy_now(place.gpu, way, to, from, length);
    }
    memcpy(to, from, length);
    return 0;
}

int weft_memory_query(weft_context_t *context, size_t index, weft_memory_info_t *given)
{
    static __thread char detail[WEFT_TL_WHY], features[2 * WEFT_TL_WHY];
    const weft_components_t *components = &context->env.components;
    weft_memory_info_t info = {.detail = detail, .features = ""};
    const weft_gpu_component_t *component;

    if (index >= components->gpu_count)
        return weft_fail(-ENOENT, "there is no memory component number %zu", index);
    component = components->gpus[index];
    info.name = component->name;
    info.usable = !component->load(&context->env) && !component->describe(detail, features);
    if (info.usable)
        info.features = features;
    else
        snprintf(detail, sizeof(detail), "%s", weft_last_error());
    return weft_info_write(given, &info, sizeof(info), "weft_memory_info_t");
}
