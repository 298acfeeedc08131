/* A loan: the buffer of one send, as a region that its receiver may read over any lane. */
#ifndef WEFT_CORE_LOAN_H
#define WEFT_CORE_LOAN_H

#include "core/mem/region.h"

/* NULL if that fails. Messages reach it, and so does each card that it is then added to. */
weft_mem_t *weft_loan_make(weft_context_t *context, const void *data, size_t length);

/* Does nothing if the registration fails, or would cost too much. */
void weft_loan_add(weft_mem_t *loan, const weft_tl_device_t *card);

/* Accepts NULL. */
void weft_loan_end(weft_mem_t *loan);

#endif
