/* Makes endpoints on this side. */
#ifndef WEFT_CORE_CREATE_H
#define WEFT_CORE_CREATE_H

#include "core/ep/ep.h"

/*
 * The worker's loop on a card: an endpoint to itself, for work that only that card may do. It is
 * never reported, and is freed when it ends, so ask for it again for each operation.
 */
int weft_loop_on(weft_worker_t *worker, const weft_tl_device_t *device, weft_ep_t **loop);

#endif
