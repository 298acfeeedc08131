/* What the stand-in has beyond the calls that Weft makes: those of its tests, and two controls. */
#ifndef SOFTCUDA_SOFTCUDA_H
#define SOFTCUDA_SOFTCUDA_H

#include "cuda/abi.h"

typedef struct cu_location {
    int type, id; /* 1 and an ordinal, for a GPU */
} cu_location_t;

typedef struct cu_properties {
    int type, handle_types; /* 1 and 0, for plain pages */
    cu_location_t location;
    void *unused;
    unsigned char compression, for_cards, more[6];
} cu_properties_t;

typedef struct cu_access {
    cu_location_t location;
    int flags; /* 3 to read and write */
} cu_access_t;

typedef unsigned long long cu_pages_t;

/* clang-format off */
#define CU_TEST_CALLS(CALL)                                                                        \
    CALL(cuCtxCreate_v2, (void **context, unsigned flags, int device))                             \
    CALL(cuCtxDestroy_v2, (void *context))                                                         \
    CALL(cuCtxSetCurrent, (void *context))                                                         \
    CALL(cuCtxSynchronize, (void))                                                                 \
    CALL(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *active))                   \
    CALL(cuMemcpy, (cu_address_t to, cu_address_t from, size_t length))                            \
    CALL(cuMemAllocAsync, (cu_address_t *address, size_t size, void *stream))                      \
    CALL(cuMemAddressReserve, (cu_address_t *address, size_t size, size_t alignment,               \
                               cu_address_t wish, unsigned long long flags))                       \
    CALL(cuMemAddressFree, (cu_address_t address, size_t size))                                    \
    CALL(cuMemCreate, (cu_pages_t *pages, size_t size, const cu_properties_t *properties,          \
                       unsigned long long flags))                                                  \
    CALL(cuMemRelease, (cu_pages_t pages))                                                         \
    CALL(cuMemMap, (cu_address_t address, size_t size, size_t offset, cu_pages_t pages,            \
                    unsigned long long flags))                                                     \
    CALL(cuMemSetAccess, (cu_address_t address, size_t size, const cu_access_t *access,            \
                          size_t count))                                                           \
    CALL(cuMemUnmap, (cu_address_t address, size_t size))

/*
 * The first says how often this process has made a call. The second makes that call's next use
 * fail; for "copy", the next copy fails as it is carried out, and ruins its context. For
 * "handle", no process can open the next handle that this one makes.
 */
#define SOFTCUDA_CALLS(CALL)                                                                       \
    CALL(softcuda_count, (const char *call))                                                       \
    CALL(softcuda_fail, (const char *call))
/* clang-format on */

#endif
