/* What the files of the CUDA component share. base/gpu.h has the contracts of its operations. */
#ifndef WEFT_CUDA_CUDA_H
#define WEFT_CUDA_CUDA_H

#include <pthread.h>

#include "base/gpu.h"
#include "cuda/abi.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it makes a declaration */
#define WEFT_CUDA_MEMBER(name, parameters) int(*name) parameters;

typedef struct weft_cuda_driver {
    CU_CALLS(WEFT_CUDA_MEMBER)
} weft_cuda_driver_t;

typedef struct weft_cuda_gpu {
    weft_gpu_t head;
    void *context;
    int primary; /* the device whose primary context it has retained, or -1 */
    void *streams[WEFT_GPU_WAYS];
    pthread_mutex_t lock; /* guards the rest */
    bool tried_kernel;
    void *module, *kernel;
} weft_cuda_gpu_t;

static inline weft_cuda_gpu_t *weft_cuda_gpu(weft_gpu_t *head)
{
    return weft_container_of(head, weft_cuda_gpu_t, head);
}

/* ---- driver.c ---- */

extern weft_cuda_driver_t weft_cu;

int weft_cuda_load(const weft_env_t *env);

/* 0 for a result of 0; else an error that says "cannot WHAT", and why. */
int weft_cuda_check(int result, const char *what);

/* ---- gpu.c ---- */

/* Makes the GPU's context the thread's own. On 0, weft_cuda_leave() of `mode` must follow. */
int weft_cuda_enter(weft_gpu_t *gpu, int *mode);

/* It returns weft_cuda_check() of the last two. */
int weft_cuda_leave(int mode, int result, const char *what);

/* Sets the allocation's `gpu_id`, given its context; or, for NULL, its device's primary one. */
int weft_cuda_identify(weft_allocation_t *allocation);
int weft_cuda_choose(weft_allocation_t *allocation);
int weft_cuda_open(const weft_allocation_t *allocation, weft_gpu_t **result);
void weft_cuda_close(weft_gpu_t *head);

/* ---- memory.c ---- */

bool weft_cuda_owns(const void *address);
int weft_cuda_locate(const void *address, weft_allocation_t *allocation);
int weft_cuda_alloc(weft_gpu_t *gpu, weft_memory_type_t type, size_t size, void **address);
void weft_cuda_free(weft_gpu_t *gpu, bool pinned, void *address);
int weft_cuda_share(weft_gpu_t *gpu, uint64_t base, uint8_t handle[WEFT_GPU_HANDLE]);
int weft_cuda_map(weft_gpu_t *gpu, const uint8_t handle[WEFT_GPU_HANDLE], size_t size,
                  uint64_t *base);
void weft_cuda_unmap(weft_gpu_t *gpu, uint64_t base);
int weft_cuda_dmabuf(weft_gpu_t *gpu, uint64_t address, size_t length);

/* ---- copy.c ---- */

int weft_cuda_copy(weft_gpu_t *gpu, weft_gpu_way_t way, const weft_gpu_copy_t *copy);
int weft_cuda_copy_all(weft_gpu_t *head, weft_gpu_way_t way, const weft_gpu_copy_t *list,
                       size_t count);
int weft_cuda_drain(weft_gpu_t *gpu, weft_gpu_way_t way);
int weft_cuda_mark(weft_gpu_t *gpu, weft_gpu_way_t way, void **event);
int weft_cuda_poll(weft_gpu_t *gpu, void *event, bool wait);
void weft_cuda_forget(weft_gpu_t *gpu, void *event);

/* ---- kernel.c ---- */

extern const char weft_cuda_ptx[];

#endif
