/* Lets a transport reach a local buffer: through a region, the registration cache, or anew. */
#ifndef WEFT_CORE_LOCAL_H
#define WEFT_CORE_LOCAL_H

#include "core/mem/reg.h"

/* NULL if registering the buffer fails, or would cost too much; the caller then copies it. */
weft_reg_t *weft_reg_get(weft_context_t *context, const weft_tl_device_t *device, const void *data,
                         size_t length, uint32_t access);

/* Accepts NULL. */
void weft_reg_put(weft_reg_t *reg);

#endif
