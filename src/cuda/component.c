/* The CUDA component: its setting, its description, and its table of operations. */
#include <errno.h>
#include <stdio.h>

#include "base/text.h"
#include "cuda/cuda.h"

/* clang-format off */
static const weft_tl_setting_t settings[] = {
    {"WEFT_CUDA", "on", {WEFT_VALUE_SWITCH, NULL, NULL, NULL},
     "Recognize CUDA pointers; off saves a look-up for each buffer where NVIDIA's driver is installed"},
    {0},
};
/* clang-format on */

static bool all_have(int attribute, int count)
{
    int value = 1;

    for (int device = 0; device < count && value; device++)
        if (weft_cu.cuDeviceGetAttribute(&value, attribute, device))
            value = 0;
    return value;
}

static int describe(char detail[WEFT_TL_WHY], char features[2 * WEFT_TL_WHY])
{
    int version = 0, count = 0, result = weft_cu.cuInit(0);
    char name[128] = "";

    if (!result)
        result = weft_cu.cuDeviceGetCount(&count);
    if (result)
        return weft_cuda_check(result, "start the CUDA driver");
    if (!count)
        return weft_fail(-ENODEV, "the CUDA driver sees no GPU (see CUDA_VISIBLE_DEVICES)");
    weft_cu.cuDriverGetVersion(&version);
    weft_cu.cuDeviceGetName(name, sizeof(name), 0);
    snprintf(detail, WEFT_TL_WHY, "a driver for CUDA %d.%d; %d GPU%s %s", version / 1000,
             version % 1000 / 10, count, count == 1 ? "," : "s, the first of them", name);
    snprintf(features, 2 * (size_t)WEFT_TL_WHY, "ipc: %s\ndma-buf: %s\n",
             all_have(CU_DEVICE_HAS_IPC, count)
                 ? "on: over shm and self, plain allocations are copied from GPU to GPU"
                 : "off: a GPU cannot share its memory with other processes",
             all_have(CU_DEVICE_HAS_DMABUF, count)
                 ? "on: a card that takes dma-bufs reads and writes GPU memory in place"
                 : "off: a GPU gives none; that takes NVIDIA's open kernel modules and Linux 5.12");
    weft_append(features, 2 * (size_t)WEFT_TL_WHY,
                "staging: on: all else goes through pinned buffers, on any transport\n");
    return 0;
}

const weft_gpu_component_t weft_cuda_component = {
    .name = "cuda",
    .types = 1 << WEFT_MEMORY_CUDA | 1 << WEFT_MEMORY_CUDA_MANAGED,
    .settings = settings,
    .load = weft_cuda_load,
    .describe = describe,
    .owns = weft_cuda_owns,
    .locate = weft_cuda_locate,
    .choose = weft_cuda_choose,
    .open = weft_cuda_open,
    .close = weft_cuda_close,
    .alloc = weft_cuda_alloc,
    .free = weft_cuda_free,
    .copy = weft_cuda_copy,
    .copy_all = weft_cuda_copy_all,
    .drain = weft_cuda_drain,
    .mark = weft_cuda_mark,
    .poll = weft_cuda_poll,
    .forget = weft_cuda_forget,
    .share = weft_cuda_share,
    .map = weft_cuda_map,
    .unmap = weft_cuda_unmap,
    .dmabuf = weft_cuda_dmabuf,
};
