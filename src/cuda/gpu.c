/*
 * A GPU, which is one of the program's CUDA contexts and Weft's two streams in it.
 *
 * The program may destroy or reset a context at any time, and all that Weft has made in it goes
 * too. A context's id never comes again, so each use starts by checking that.
 */
#include <errno.h>
#include <stdlib.h>

#include "cuda/cuda.h"

int weft_cuda_enter(weft_gpu_t *gpu, int *mode)
{
    void *context = weft_cuda_gpu(gpu)->context;
    unsigned long long id = 0;
    int status;

    if (weft_cu.cuCtxGetId(context, &id) || id != gpu->id)
        return weft_fail(-ENODEV, "the CUDA context of the memory has been destroyed or reset: "
                                  "finish its operations and release its regions first");
    status = weft_cuda_check(weft_cu.cuCtxPushCurrent_v2(context), "enter a CUDA context");
    /* Otherwise an allocation or a query here would spoil a graph that the program is capturing. */
    *mode = CU_CAPTURE_RELAXED;
    if (!status)
        weft_cu.cuThreadExchangeStreamCaptureMode(mode);
    return status;
}

int weft_cuda_leave(int mode, int result, const char *what)
{
    void *context;

    weft_cu.cuThreadExchangeStreamCaptureMode(&mode);
    weft_cu.cuCtxPopCurrent_v2(&context);
    return weft_cuda_check(result, what);
}

int weft_cuda_identify(weft_allocation_t *allocation)
{
    void *context = allocation->owner;
    unsigned long long id = 0;
    int result = context ? 0 : weft_cu.cuDevicePrimaryCtxRetain(&context, allocation->ordinal);

    if (!result) {
        result = weft_cu.cuCtxGetId(context, &id);
        if (!allocation->owner)
            weft_cu.cuDevicePrimaryCtxRelease_v2(allocation->ordinal);
    }
    allocation->gpu_id = id;
    return weft_cuda_check(result, "find the CUDA context of a buffer");
}

int weft_cuda_choose(weft_allocation_t *allocation)
{
    int result = weft_cu.cuInit(0);

    *allocation = (weft_allocation_t){.type = WEFT_MEMORY_CUDA};
    if (!result)
        result = weft_cu.cuCtxGetCurrent(&allocation->owner);
    return result ? weft_cuda_check(result, "start the CUDA driver")
                  : weft_cuda_identify(allocation);
}

static int make_streams(weft_cuda_gpu_t *gpu)
{
    int mode, result = 0, status = weft_cuda_enter(&gpu->head, &mode);

    if (status)
        return status;
    for (size_t i = 0; i < WEFT_GPU_WAYS && !result; i++)
        result = weft_cu.cuStreamCreate(&gpu->streams[i], CU_STREAM_IS_NON_BLOCKING);
    return weft_cuda_leave(mode, result, "make a CUDA stream");
}

int weft_cuda_open(const weft_allocation_t *allocation, weft_gpu_t **result)
{
    weft_cuda_gpu_t *gpu = malloc(sizeof(*gpu));
    unsigned long long id = 0;
    int status = 0;

    if (!gpu)
        return weft_fail(-ENOMEM, "out of memory for a GPU");
    *gpu = (weft_cuda_gpu_t){
        .context = allocation->owner, .primary = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!gpu->context) {
        status =
            weft_cuda_check(weft_cu.cuDevicePrimaryCtxRetain(&gpu->context, allocation->ordinal),
                            "use a GPU's primary context");
        gpu->primary = status ? -1 : allocation->ordinal;
    }
    if (!status)
        status = weft_cuda_check(weft_cu.cuCtxGetId(gpu->context, &id), "name a CUDA context");
    gpu->head.id = id;
    if (!status)
        status = make_streams(gpu);
    if (status)
        weft_cuda_close(&gpu->head);
    else
        *result = &gpu->head;
    return status;
}

void weft_cuda_close(weft_gpu_t *head)
{
    weft_cuda_gpu_t *gpu = weft_cuda_gpu(head);
    int mode;

    if (gpu->streams[0] && weft_cuda_enter(head, &mode) == 0) {
        for (size_t i = 0; i < WEFT_GPU_WAYS && gpu->streams[i]; i++)
            weft_cu.cuStreamDestroy_v2(gpu->streams[i]);
        if (gpu->module)
            weft_cu.cuModuleUnload(gpu->module);
        weft_cuda_leave(mode, 0, NULL);
    }
    if (gpu->primary >= 0)
        weft_cu.cuDevicePrimaryCtxRelease_v2(gpu->primary);
    pthread_mutex_destroy(&gpu->lock);
    free(gpu);
}
