/* Makes and frees registrations, and finds the one that serves a local buffer. */
#include "core/pin.h"

#include <errno.h>
#include <stdlib.h>

#include "core/cache.h"
#include "core/region.h"

void weft_pin_free(weft_pin_t *pin)
{
    while (pin->count)
        pin->memory->dereg(pin->memory, &pin->pieces[--pin->count]);
    if (pin->withheld.node.next)
        weft_withheld_remove(&pin->withheld);
    free(pin);
}

int weft_pin_make(weft_context_t *context, weft_tl_memory_t *memory, const weft_tl_range_t *whole,
                  weft_pin_t **result)
{
    weft_tl_range_t range = *whole;
    uintptr_t start = (uintptr_t)range.address;
    size_t left = range.length;
    weft_pin_t *pin =
        malloc(sizeof(*pin) + (left / memory->max_length + 1) * sizeof(weft_tl_region_t));

    if (!pin)
        return weft_fail(-ENOMEM, "out of memory for a registration");
    *pin =
        (weft_pin_t){memory, {start, start + left}, range.access, .users = 1, .context = context};
    if (memory->withholds_pages && !(range.access & WEFT_TL_DMABUF))
        weft_withheld_add(&pin->withheld, pin->span);
    for (; left; pin->count++) {
        int status;

        range.length = left < memory->max_length ? left : memory->max_length;
        status = memory->reg(memory, &range, &pin->pieces[pin->count]);
        if (status) {
            weft_pin_free(pin);
            return status;
        }
        range.address = (char *)range.address + range.length;
        range.offset += range.length;
        left -= range.length;
    }
    *result = pin;
    return 0;
}

weft_pin_t *weft_pin(weft_context_t *context, const weft_tl_device_t *device, const void *data,
                     size_t length, uint32_t access)
{
    weft_tl_range_t range = {.address = (void *)data, .length = length, .access = access};
    weft_pin_t *pin;

    /* Only a card's registrations are dear enough to keep. */
    if (!(device->caps & WEFT_CAP_ZCOPY))
        return weft_pin_make(context, device->memory, &range, &pin) ? NULL : pin;
    pin = weft_region_pin(context, &(weft_pin_use_t){device->memory, access},
                          (weft_span_t){(uintptr_t)data, (uintptr_t)data + length});
    return pin ? pin : weft_cache_get(context, device->memory, &range);
}

void weft_unpin(weft_pin_t *pin)
{
    if (!pin || pin->of_region)
        return;
    if (pin->shared)
        weft_cache_put(pin);
    else
        weft_pin_free(pin);
}
