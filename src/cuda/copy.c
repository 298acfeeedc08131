/* Starts copies on a GPU's streams, and learns of their ends. */
#include <errno.h>

#include "cuda/cuda.h"

enum { THREADS = 128 }; /* of the kernel, for each copy */

static const char copying[] = "copy GPU memory";

static void *stream_of(weft_gpu_t *gpu, weft_gpu_way_t way)
{
    return weft_cuda_gpu(gpu)->streams[way];
}

static int copy_each(void *stream, const weft_gpu_copy_t *list, size_t count)
{
    int result = 0;

    for (size_t i = 0; i < count && !result; i++)
        result = weft_cu.cuMemcpyAsync(list[i].to, list[i].from, list[i].length, stream);
    return result;
}

int weft_cuda_copy(weft_gpu_t *gpu, weft_gpu_way_t way, const weft_gpu_copy_t *copy)
{
    int mode, status = weft_cuda_enter(gpu, &mode);

    return status ? status
                  : weft_cuda_leave(mode, copy_each(stream_of(gpu, way), copy, 1), copying);
}

/* NULL where the driver cannot compile it, as in a container that lacks its PTX compiler. */
static void *kernel_of(weft_cuda_gpu_t *gpu)
{
    int result = 0;

    pthread_mutex_lock(&gpu->lock);
    if (!gpu->tried_kernel) {
        result = weft_cu.cuModuleLoadData(&gpu->module, weft_cuda_ptx);
        if (!result)
            result = weft_cu.cuModuleGetFunction(&gpu->kernel, gpu->module, "weft_copy_all");
    }
    gpu->tried_kernel = true;
    pthread_mutex_unlock(&gpu->lock);
    if (weft_cuda_check(result, "load a kernel"))
        weft_log(WEFT_LOG_INFO, "pieces of GPU memory are copied one by one: %s",
                 weft_last_error());
    return gpu->kernel;
}

int weft_cuda_copy_all(weft_gpu_t *head, weft_gpu_way_t way, const weft_gpu_copy_t *list,
                       size_t count)
{
    void *kernel, *stream = stream_of(head, way);
    int result, mode, status = weft_cuda_enter(head, &mode);

    if (status)
        return status;
    kernel = kernel_of(weft_cuda_gpu(head));
    result = kernel ? weft_cu.cuLaunchKernel(kernel, (unsigned)count, 1, 1, THREADS, 1, 1, 0,
                                             stream, (void *[]){(void *)&list}, NULL)
                    : copy_each(stream, list, count);
    return weft_cuda_leave(mode, result, copying);
}

int weft_cuda_drain(weft_gpu_t *gpu, weft_gpu_way_t way)
{
    int mode, status = weft_cuda_enter(gpu, &mode);

    return status
               ? status
               : weft_cuda_leave(mode, weft_cu.cuStreamSynchronize(stream_of(gpu, way)), copying);
}

int weft_cuda_mark(weft_gpu_t *gpu, weft_gpu_way_t way, void **event)
{
    int result, mode, status = weft_cuda_enter(gpu, &mode);

    if (status)
        return status;
    result = *event ? 0 : weft_cu.cuEventCreate(event, CU_EVENT_IS_UNTIMED);
    if (!result)
        result = weft_cu.cuEventRecord(*event, stream_of(gpu, way));
    return weft_cuda_leave(mode, result, copying);
}

int weft_cuda_poll(weft_gpu_t *gpu, void *event, bool wait)
{
    int result, mode, status = weft_cuda_enter(gpu, &mode);

    if (status)
        return status;
    result = (wait ? weft_cu.cuEventSynchronize : weft_cu.cuEventQuery)(event);
    status = weft_cuda_leave(mode, result == CU_NOT_READY ? 0 : result, copying);
    return result == CU_NOT_READY ? -EAGAIN : status;
}

void weft_cuda_forget(weft_gpu_t *gpu, void *event)
{
    int mode;

    if (weft_cuda_enter(gpu, &mode))
        return;
    weft_cu.cuEventDestroy_v2(event);
    weft_cuda_leave(mode, 0, NULL);
}
