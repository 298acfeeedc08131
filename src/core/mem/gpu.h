/* Finds out which GPU a pointer belongs to, and copies its memory for callers that can wait. */
#ifndef WEFT_CORE_GPU_H
#define WEFT_CORE_GPU_H

#include "core/mem/context.h"

/* Where a pointer leads. */
typedef struct weft_place {
    weft_gpu_t *gpu; /* NULL for the processor's memory; it lasts as long as the context */
    weft_allocation_t allocation;
} weft_place_t;

void weft_gpus_init(weft_context_t *context);
void weft_gpus_destroy(weft_context_t *context);

/* Says whether any pointer could be a GPU's. It is all that a host without a driver pays. */
static inline bool weft_has_gpus(const weft_context_t *context)
{
    return __builtin_expect(context->gpus.count != 0, 0);
}

/* The component whose memory that is, or NULL. */
static inline const weft_gpu_component_t *weft_gpu_owner(const weft_context_t *context,
                                                         const void *address)
{
    for (size_t i = 0; i < context->gpus.count; i++)
        if (context->gpus.components[i]->owns(address))
            return context->gpus.components[i];
    return NULL;
}

int weft_place_find(weft_context_t *context, const void *address, weft_place_t *place);

/* Says whether a plain allocation has all of a range. */
static inline bool weft_place_holds(const weft_place_t *place, uint64_t address, uint64_t length)
{
    uint64_t offset = address - place->allocation.base;

    return place->gpu && place->allocation.plain && offset <= place->allocation.size &&
           length <= place->allocation.size - offset;
}

/* Allocates zeroed memory on the calling thread's GPU, which frees it too. */
int weft_gpu_alloc(weft_context_t *context, weft_memory_type_t type, size_t size, weft_gpu_t **gpu,
                   void **address);

/* Copies after whatever Weft has started that way, and waits. */
int weft_gpu_copy_now(weft_gpu_t *gpu, weft_gpu_way_t way, void *to, const void *from,
                      size_t length);

/* Waits for every copy that the context has started. */
void weft_gpus_drain(weft_context_t *context);

#endif
