/* The part of the CUDA driver's binary interface that Weft uses. Handles are pointers to void. */
#ifndef WEFT_CUDA_ABI_H
#define WEFT_CUDA_ABI_H

#include <stddef.h>

typedef unsigned long long cu_address_t;
typedef struct cu_ipc_handle {
    char bytes[64];
} cu_ipc_handle_t;

enum { CU_OUT_OF_MEMORY = 2, CU_NOT_READY = 600 }; /* results */

enum { /* attributes of a pointer */
       CU_POINTER_CONTEXT = 1,
       CU_POINTER_MEMORY_TYPE = 2,
       CU_POINTER_SYNC_MEMOPS = 6,
       CU_POINTER_BUFFER_ID = 7,
       CU_POINTER_IS_MANAGED = 8,
       CU_POINTER_ORDINAL = 9,
       CU_POINTER_RANGE_START = 11,
       CU_POINTER_RANGE_SIZE = 12,
};

enum { CU_DEVICE_HAS_DMABUF = 124, CU_DEVICE_HAS_IPC = 125 }; /* attributes of a device */

enum {
    CU_MEMORY_ON_DEVICE = 2,
    CU_CAPTURE_RELAXED = 2,
    CU_STREAM_IS_NON_BLOCKING = 1,
    CU_EVENT_IS_UNTIMED = 2,
    CU_PINNED_EVERYWHERE = 3, /* portable, and mapped for kernels */
    CU_MANAGED_FOR_ALL = 1,
    CU_IPC_ENABLE_PEERS = 1,
    CU_RANGE_AS_DMABUF = 1,
};

/* Each call, by the name of its symbol. All return a result, which is 0 for success. */
/* clang-format off */
#define CU_CALLS(CALL)                                                                             \
    CALL(cuInit, (unsigned flags))                                                                 \
    CALL(cuGetErrorString, (int result, const char **text))                                        \
    CALL(cuDriverGetVersion, (int *version))                                                       \
    CALL(cuDeviceGetCount, (int *count))                                                           \
    CALL(cuDeviceGetName, (char *name, int size, int device))                                      \
    CALL(cuDeviceGetAttribute, (int *value, int attribute, int device))                            \
    CALL(cuDevicePrimaryCtxRetain, (void **context, int device))                                   \
    CALL(cuDevicePrimaryCtxRelease_v2, (int device))                                               \
    CALL(cuCtxGetCurrent, (void **context))                                                        \
    CALL(cuCtxGetId, (void *context, unsigned long long *id))                                      \
    CALL(cuCtxPushCurrent_v2, (void *context))                                                     \
    CALL(cuCtxPopCurrent_v2, (void **context))                                                     \
    CALL(cuThreadExchangeStreamCaptureMode, (int *mode))                                           \
    CALL(cuPointerGetAttributes, (unsigned count, int *attributes, void **values, cu_address_t))   \
    CALL(cuPointerSetAttribute, (const void *value, int attribute, cu_address_t))                  \
    CALL(cuMemAlloc_v2, (cu_address_t *address, size_t size))                                      \
    CALL(cuMemAllocManaged, (cu_address_t *address, size_t size, unsigned flags))                  \
    CALL(cuMemFree_v2, (cu_address_t))                                                             \
    CALL(cuMemHostAlloc, (void **address, size_t size, unsigned flags))                            \
    CALL(cuMemFreeHost, (void *address))                                                           \
    CALL(cuMemGetAddressRange_v2, (cu_address_t *base, size_t *size, cu_address_t))                \
    CALL(cuMemGetHandleForAddressRange,                                                            \
         (void *handle, cu_address_t, size_t size, int type, unsigned long long flags))            \
    CALL(cuIpcGetMemHandle, (cu_ipc_handle_t *handle, cu_address_t base))                          \
    CALL(cuIpcOpenMemHandle_v2, (cu_address_t *base, cu_ipc_handle_t handle, unsigned flags))      \
    CALL(cuIpcCloseMemHandle, (cu_address_t base))                                                 \
    CALL(cuMemcpyAsync, (cu_address_t to, cu_address_t from, size_t length, void *stream))         \
    CALL(cuMemsetD8Async, (cu_address_t to, unsigned char value, size_t length, void *stream))     \
    CALL(cuStreamCreate, (void **stream, unsigned flags))                                          \
    CALL(cuStreamSynchronize, (void *stream))                                                      \
    CALL(cuStreamDestroy_v2, (void *stream))                                                       \
    CALL(cuEventCreate, (void **event, unsigned flags))                                            \
    CALL(cuEventRecord, (void *event, void *stream))                                               \
    CALL(cuEventQuery, (void *event))                                                              \
    CALL(cuEventSynchronize, (void *event))                                                        \
    CALL(cuEventDestroy_v2, (void *event))                                                         \
    CALL(cuModuleLoadData, (void **module, const void *image))                                     \
    CALL(cuModuleGetFunction, (void **function, void *module, const char *name))                   \
    CALL(cuModuleUnload, (void *module))                                                           \
    CALL(cuLaunchKernel,                                                                           \
         (void *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads, \
          unsigned threads_y, unsigned threads_z, unsigned shared, void *stream,                   \
          void **parameters, void **extra))
/* clang-format on */

#endif
