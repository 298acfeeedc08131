/* The device table: every (component, device), usable or not, best first. */
#ifndef WEFT_BASE_DEVICES_H
#define WEFT_BASE_DEVICES_H

#include "base/components.h"

typedef struct weft_devices {
    weft_components_t *components; /* the environment's */
    weft_tl_device_t **all;
    size_t count;
} weft_devices_t;

/* Fills a zeroed table as WEFT_TLS and WEFT_NET_DEVICES say. Close it even if this fails. */
int weft_devices_open(weft_devices_t *devices, weft_env_t *env);
void weft_devices_close(weft_devices_t *devices, weft_env_t *env);

static inline bool weft_device_usable(const weft_tl_device_t *device)
{
    return device->why[0] == '\0';
}

/* Appends "shm" or "rc_mlx5 on mlx5_0:1". */
void weft_device_append_name(char *text, size_t size, const weft_tl_device_t *device);

#endif
