/* Makes and ends loans, whose registrations are the cache's. */
#include "core/mem/loan.h"

#include <stdlib.h>

#include "core/mem/local.h"

weft_mem_t *weft_loan_make(weft_context_t *context, const void *data, size_t length)
{
    weft_mem_t *loan = malloc(sizeof(*loan));

    if (!loan || weft_random(&loan->id, sizeof(loan->id))) {
        free(loan);
        return NULL;
    }
    loan->span = (weft_span_t){(uintptr_t)data, (uintptr_t)data + length};
    loan->context = context;
    loan->access = WEFT_ACCESS_READ;
    loan->flags = 0;
    loan->gpu = NULL;
    loan->reg_count = 0;
    pthread_rwlock_wrlock(&context->regions.lock);
    weft_hash_add(&context->regions.by_id, &loan->by_id, loan->id);
    pthread_rwlock_unlock(&context->regions.lock);
    return loan;
}

void weft_loan_add(weft_mem_t *loan, const weft_tl_device_t *card)
{
    weft_reg_t *reg;

    if (loan->reg_count == WEFT_MAX_MEMORIES || weft_region_reg_on(loan, card->memory))
        return;
    reg = weft_reg_get(loan->context, card, (void *)loan->span.start,
                       loan->span.end - loan->span.start, WEFT_ACCESS_READ);
    if (reg && reg->count == 1 && reg->access & WEFT_ACCESS_READ)
        loan->regs[loan->reg_count++] = reg;
    else
        weft_reg_put(reg);
}

void weft_loan_end(weft_mem_t *loan)
{
    if (!loan)
        return;
    pthread_rwlock_wrlock(&loan->context->regions.lock);
    weft_hash_remove(&loan->context->regions.by_id, &loan->by_id);
    pthread_rwlock_unlock(&loan->context->regions.lock);
    while (loan->reg_count)
        weft_reg_put(loan->regs[--loan->reg_count]);
    free(loan);
}
