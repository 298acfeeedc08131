/*
 * Loads the CUDA driver, and words its errors.
 *
 * Weft hooks nothing, so it cannot hear of a driver that the program loads later. It therefore
 * loads the driver itself, but does not start it. Until the program does, that owns no pointer.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

#include "cuda/cuda.h"

#define SYMBOL(name, parameters) {#name, offsetof(weft_cuda_driver_t, name)},

weft_cuda_driver_t weft_cu;

static char why[WEFT_TL_WHY]; /* empty if it has been loaded */

static void load(void)
{
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {CU_CALLS(SYMBOL)};
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);

    if (!library)
        snprintf(why, sizeof(why), "NVIDIA's driver does not load: %s", dlerror());
    for (size_t i = 0; library && !why[0] && i < sizeof(symbols) / sizeof(symbols[0]); i++) {
        void *call = dlsym(library, symbols[i].name);

        memcpy((char *)&weft_cu + symbols[i].offset, &call, sizeof(call));
        if (!call)
            snprintf(why, sizeof(why), "NVIDIA's driver lacks %s: install one for CUDA 12 or later",
                     symbols[i].name);
    }
}

int weft_cuda_load(const weft_env_t *env)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (env && !weft_setting_number(env, "WEFT_CUDA"))
        return weft_fail(-ENOENT, "WEFT_CUDA is off");
    pthread_once(&once, load);
    return why[0] ? weft_fail(-ENOENT, "%s", why) : 0;
}

int weft_cuda_check(int result, const char *what)
{
    const char *text = NULL;

    if (!result)
        return 0;
    weft_cu.cuGetErrorString(result, &text);
    return weft_fail(result == CU_OUT_OF_MEMORY ? -ENOMEM : -EIO, "cannot %s: %s (CUDA error %d)",
                     what, text ? text : "the cause is unknown", result);
}
