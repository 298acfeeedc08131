/* Makes and frees registrations. */
#include "core/mem/reg.h"

#include <errno.h>
#include <stdlib.h>

void weft_reg_free(weft_reg_t *reg)
{
    while (reg->count)
        reg->memory->dereg(reg->memory, &reg->pieces[--reg->count]);
    if (reg->withheld.node.next)
        weft_withheld_remove(&reg->withheld);
    free(reg);
}

int weft_reg_make(weft_context_t *context, weft_tl_memory_t *memory, const weft_tl_range_t *whole,
                  weft_reg_t **result)
{
    weft_tl_range_t range = *whole;
    uintptr_t start = (uintptr_t)range.address;
    size_t left = range.length;
    weft_reg_t *reg =
        malloc(sizeof(*reg) + (left / memory->max_length + 1) * sizeof(weft_tl_region_t));

    if (!reg)
        return weft_fail(-ENOMEM, "out of memory for a registration");
    *reg =
        (weft_reg_t){memory, {start, start + left}, range.access, .users = 1, .context = context};
    if (memory->withholds_pages && !(range.access & WEFT_TL_DMABUF))
        weft_withheld_add(&reg->withheld, reg->span);
    for (; left; reg->count++) {
        int status;

        range.length = left < memory->max_length ? left : memory->max_length;
        status = memory->reg(memory, &range, &reg->pieces[reg->count]);
        if (status) {
            weft_reg_free(reg);
            return status;
        }
        range.address = (char *)range.address + range.length;
        range.offset += range.length;
        left -= range.length;
    }
    *result = reg;
    return 0;
}
