/* A context: the settings, devices and event thread that its workers share. */
#ifndef WEFT_CORE_CONTEXT_H
#define WEFT_CORE_CONTEXT_H

#include "base/devices.h"
#include "base/env.h"

struct weft_context {
    weft_env_t env;
    weft_devices_t devices;
    weft_list_t workers; /* guarded by the dispatcher's lock */
};

/*
 * Copies a caller's size-first struct into this version's, which is `size` bytes. Fields that
 * the caller lacks are zero; those that this version lacks must be. NULL gives all zeros.
 */
int weft_params_read(void *params, size_t size, const void *given, const char *type);

/* Copies as much of a result as the caller's size-first struct holds, and zeroes the rest. */
int weft_info_write(void *given, const void *info, size_t size, const char *type);

#endif
