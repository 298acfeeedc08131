/* Lets a card reach a buffer that the application has not registered. */
#include "core/pin.h"

#include <stdlib.h>

weft_pin_t *weft_pin(weft_worker_t *worker, weft_tl_memory_t *memory, const void *data,
                     size_t length)
{
    weft_pin_t *pin = malloc(sizeof(*pin));

    (void)worker;
    if (pin && memory->reg(memory, &(weft_tl_range_t){.address = (void *)data, .length = length},
                           &pin->region) == 0) {
        pin->memory = memory;
        return pin;
    }
    free(pin);
    return NULL;
}

void weft_unpin(weft_pin_t *pin)
{
    pin->memory->dereg(pin->memory, &pin->region);
    free(pin);
}
