/*
 * A memory type: a component that reaches memory which the processor cannot, such as a GPU's.
 *
 * Any thread may call these operations. They leave its state in the vendor's runtime as it was, and
 * fail through weft_fail(). Addresses are of the process's one address space.
 */
#ifndef WEFT_BASE_GPU_H
#define WEFT_BASE_GPU_H

#include <weft/transport.h>

enum { WEFT_GPU_HANDLE = 64 }; /* the bytes by which another process maps an allocation */

typedef struct weft_gpu_component weft_gpu_component_t;

/* The head of a component's struct for one GPU, as one of the program's own contexts sees it. */
typedef struct weft_gpu {
    const weft_gpu_component_t *component;
    uint64_t id;
    weft_list_t node;
} weft_gpu_t;

typedef struct weft_allocation {
    weft_memory_type_t type;
    uint64_t gpu_id; /* never the same twice in a process */
    int32_t ordinal;
    void *owner; /* the component's own */
    /* Only a plain one keeps its pages until it is freed, and so has the last three fields. */
    bool plain;
    uint64_t base, size;
    uint64_t id; /* never the same twice in a process, as its address may be */
} weft_allocation_t;

/* A GPU has a stream for each, whose copies are done in order. */
typedef enum weft_gpu_way { WEFT_INWARD, WEFT_OUTWARD, WEFT_GPU_WAYS } weft_gpu_way_t;

typedef struct weft_gpu_copy {
    uint64_t to, from, length, unused;
} weft_gpu_copy_t;

struct weft_gpu_component {
    const char *name;
    uint32_t types; /* a bit for each of its weft_memory_type_t */
    const weft_tl_setting_t *settings;

    /* Loads the driver without starting it. The rest is called only after 0. `env` may be NULL. */
    int (*load)(const weft_env_t *env);
    /* Starts it, and writes the `detail` and the `features` of weft_memory_info_t. */
    int (*describe)(char detail[WEFT_TL_WHY], char features[2 * WEFT_TL_WHY]);

    /* Says quickly whether the memory is its own, and not the processor's. */
    bool (*owns)(const void *address);
    int (*locate)(const void *address, weft_allocation_t *allocation);
    /* Names the GPU that the calling thread uses, or else the first. */
    int (*choose)(weft_allocation_t *allocation);
    int (*open)(const weft_allocation_t *allocation, weft_gpu_t **gpu);
    void (*close)(weft_gpu_t *gpu);

    /* WEFT_MEMORY_HOST gives pinned memory. Any other type is zeroed. */
    int (*alloc)(weft_gpu_t *gpu, weft_memory_type_t type, size_t size, void **address);
    void (*free)(weft_gpu_t *gpu, bool pinned, void *address);

    /* Starts a copy between any two kinds of memory. */
    int (*copy)(weft_gpu_t *gpu, weft_gpu_way_t way, const weft_gpu_copy_t *copy);
    /* Starts many short ones at once, within this GPU's memory and pinned memory. The list is
     * pinned, and lasts until they are done. */
    int (*copy_all)(weft_gpu_t *gpu, weft_gpu_way_t way, const weft_gpu_copy_t *list, size_t count);
    /* Waits for all that has been started. */
    int (*drain)(weft_gpu_t *gpu, weft_gpu_way_t way);

    /* Makes an event stand for all that has been started. A NULL one is made first. */
    int (*mark)(weft_gpu_t *gpu, weft_gpu_way_t way, void **event);
    /* 0 once that is done; -EAGAIN before, unless it is to wait. */
    int (*poll)(weft_gpu_t *gpu, void *event, bool wait);
    void (*forget)(weft_gpu_t *gpu, void *event);

    int (*share)(weft_gpu_t *gpu, uint64_t base, uint8_t handle[WEFT_GPU_HANDLE]);
    /* Maps another process's allocation, which must have at least `size` bytes. */
    int (*map)(weft_gpu_t *gpu, const uint8_t handle[WEFT_GPU_HANDLE], size_t size, uint64_t *base);
    void (*unmap)(weft_gpu_t *gpu, uint64_t base);

    /* Returns a descriptor for whole pages, which the caller closes. */
    int (*dmabuf)(weft_gpu_t *gpu, uint64_t address, size_t length);
};

#endif
