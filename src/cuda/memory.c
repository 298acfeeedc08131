/* Recognizes and allocates CUDA's memory, and shares it with other processes and with cards. */
#include <errno.h>

#include "cuda/cuda.h"

_Static_assert(sizeof(cu_ipc_handle_t) == WEFT_GPU_HANDLE, "a handle fills its place");

/* Pinned memory is the processor's. Managed memory is not: no card or other process reaches it. */
bool weft_cuda_owns(const void *address)
{
    unsigned type = 0;

    weft_cu.cuPointerGetAttributes(1, (int[]){CU_POINTER_MEMORY_TYPE}, (void *[]){&type},
                                   (uintptr_t)address);
    return type == CU_MEMORY_ON_DEVICE;
}

int weft_cuda_locate(const void *address, weft_allocation_t *allocation)
{
    int names[] = {CU_POINTER_CONTEXT,     CU_POINTER_ORDINAL,    CU_POINTER_BUFFER_ID,
                   CU_POINTER_RANGE_START, CU_POINTER_RANGE_SIZE, CU_POINTER_IS_MANAGED,
                   CU_POINTER_SYNC_MEMOPS};
    unsigned managed = 0, synchronous = 0;
    void *values[] = {&allocation->owner, &allocation->ordinal, &allocation->id,
                      &allocation->base,  &allocation->size,    &managed,
                      &synchronous};
    int result;

    *allocation = (weft_allocation_t){0};
    result = weft_cu.cuPointerGetAttributes(sizeof(names) / sizeof(names[0]), names, values,
                                            (uintptr_t)address);
    if (result)
        return weft_cuda_check(result, "describe a CUDA pointer");
    allocation->type = managed ? WEFT_MEMORY_CUDA_MANAGED : WEFT_MEMORY_CUDA;
    allocation->plain = allocation->owner && !managed; /* pools and mapped ranges have no context */
    /* Without this, cudaMemcpy() and cudaMemset() may return before their bytes have landed. */
    if (allocation->plain && !synchronous)
        weft_cu.cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_SYNC_MEMOPS, (uintptr_t)address);
    return weft_cuda_identify(allocation);
}

static int alloc_zeroed(weft_gpu_t *gpu, bool managed, size_t size, void **address)
{
    void *stream = weft_cuda_gpu(gpu)->streams[WEFT_INWARD];
    cu_address_t start;
    int result = managed ? weft_cu.cuMemAllocManaged(&start, size, CU_MANAGED_FOR_ALL)
                         : weft_cu.cuMemAlloc_v2(&start, size);

    if (result)
        return result;
    result = weft_cu.cuMemsetD8Async(start, 0, size, stream);
    if (!result)
        result = weft_cu.cuStreamSynchronize(stream);
    if (result)
        weft_cu.cuMemFree_v2(start);
    else
        *address = (void *)(uintptr_t)start;
    return result;
}

int weft_cuda_alloc(weft_gpu_t *gpu, weft_memory_type_t type, size_t size, void **address)
{
    int mode, status = weft_cuda_enter(gpu, &mode);

    if (status)
        return status;
    if (type == WEFT_MEMORY_HOST)
        return weft_cuda_leave(mode, weft_cu.cuMemHostAlloc(address, size, CU_PINNED_EVERYWHERE),
                               "allocate pinned memory");
    return weft_cuda_leave(mode, alloc_zeroed(gpu, type == WEFT_MEMORY_CUDA_MANAGED, size, address),
                           "allocate GPU memory");
}

void weft_cuda_free(weft_gpu_t *gpu, bool pinned, void *address)
{
    int mode;

    if (weft_cuda_enter(gpu, &mode))
        return;
    if (pinned)
        weft_cu.cuMemFreeHost(address);
    else
        weft_cu.cuMemFree_v2((uintptr_t)address);
    weft_cuda_leave(mode, 0, NULL);
}

int weft_cuda_share(weft_gpu_t *gpu, uint64_t base, uint8_t handle[WEFT_GPU_HANDLE])
{
    cu_ipc_handle_t made = {{0}};
    int mode, status = weft_cuda_enter(gpu, &mode);

    if (!status)
        status = weft_cuda_leave(mode, weft_cu.cuIpcGetMemHandle(&made, base), "share GPU memory");
    memcpy(handle, &made, sizeof(made));
    return status;
}

int weft_cuda_map(weft_gpu_t *gpu, const uint8_t handle[WEFT_GPU_HANDLE], size_t size,
                  uint64_t *base)
{
    cu_address_t mapped = 0, start = 0;
    cu_ipc_handle_t given;
    size_t length = 0;
    int result, mode, status = weft_cuda_enter(gpu, &mode);

    if (status)
        return status;
    memcpy(&given, handle, sizeof(given));
    result = weft_cu.cuIpcOpenMemHandle_v2(&mapped, given, CU_IPC_ENABLE_PEERS);
    /* The size is the peer's word, and a kernel that ran past the end would ruin the context. */
    if (!result && (weft_cu.cuMemGetAddressRange_v2(&start, &length, mapped) ||
                    length - (mapped - start) < size)) {
        weft_cu.cuIpcCloseMemHandle(mapped);
        status = weft_fail(-EINVAL, "a peer's GPU memory is shorter than it says");
    }
    *base = mapped;
    result = weft_cuda_leave(mode, result, "map a peer's GPU memory");
    return status ? status : result;
}

void weft_cuda_unmap(weft_gpu_t *gpu, uint64_t base)
{
    int mode;

    if (weft_cuda_enter(gpu, &mode))
        return;
    weft_cu.cuIpcCloseMemHandle(base);
    weft_cuda_leave(mode, 0, NULL);
}

int weft_cuda_dmabuf(weft_gpu_t *gpu, uint64_t address, size_t length)
{
    int fd = -1, mode, status = weft_cuda_enter(gpu, &mode);

    if (!status)
        status = weft_cuda_leave(
            mode,
            weft_cu.cuMemGetHandleForAddressRange(&fd, address, length, CU_RANGE_AS_DMABUF, 0),
            "export GPU memory as a dma-buf");
    return status ? status : fd;
}
