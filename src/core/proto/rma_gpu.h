/* Puts and gets whose buffer or whose region is on a GPU, for their initiator. */
#ifndef WEFT_CORE_RMA_GPU_H
#define WEFT_CORE_RMA_GPU_H

#include "core/proto/rma_request.h"

/* Makes a new request one of those. */
void weft_rma_involve_gpu(weft_rma_t *rma, bool put);

#endif
