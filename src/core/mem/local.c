/* Finds the registration that serves a local buffer. */
#include "core/mem/local.h"

#include "core/mem/cache.h"
#include "core/mem/region.h"

weft_reg_t *weft_reg_get(weft_context_t *context, const weft_tl_device_t *device, const void *data,
                         size_t length, uint32_t access)
{
    weft_tl_range_t range = {.address = (void *)data, .length = length, .access = access};
    weft_reg_t *reg;

    /* Only a card's registrations are dear enough to keep. */
    if (!(device->caps & WEFT_CAP_ZCOPY))
        return weft_reg_make(context, device->memory, &range, &reg) ? NULL : reg;
    reg = weft_region_lend_reg(context, &(weft_reg_use_t){device->memory, access},
                               (weft_span_t){(uintptr_t)data, (uintptr_t)data + length});
    return reg ? reg : weft_cache_get(context, device->memory, &range);
}

void weft_reg_put(weft_reg_t *reg)
{
    if (!reg)
        return;
    if (reg->shared)
        weft_cache_put(reg);
    else
        weft_reg_drop(reg);
}
