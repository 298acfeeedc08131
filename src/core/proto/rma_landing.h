/* The owner's side of puts to a region on a GPU. */
#ifndef WEFT_CORE_RMA_LANDING_H
#define WEFT_CORE_RMA_LANDING_H

#include "core/ep/ep.h"

/* The refusal for the result of a copy that a peer has caused, or 0. It logs the cause. */
uint8_t weft_gpu_refusal(const weft_ep_t *ep, int status);

#endif
