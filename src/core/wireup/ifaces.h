/* A worker's interfaces. */
#ifndef WEFT_CORE_IFACES_H
#define WEFT_CORE_IFACES_H

#include "core/ep/worker.h"

/* Opens the nearest device of each wire protocol and network, and packs the address. */
int weft_ifaces_open(weft_worker_t *worker);
void weft_ifaces_close(weft_worker_t *worker);

/* The worker's interface on a device. One that it has to open now is not in its address. */
int weft_iface_on(weft_worker_t *worker, const weft_tl_device_t *device, weft_iface_t **iface);

/* Adds a descriptor, unless it is -1, to the worker's own if that has been made. */
int weft_worker_join(const weft_worker_t *worker, int fd);

#endif
