/*
 * Gives a child of fork() the pages that libibverbs keeps from it on kernels before 5.12.
 *
 * Those are whole pages, so the child would also lack whatever lies beside a registered buffer.
 * It gets a copy of them instead, as a newer kernel would make.
 */
#ifndef WEFT_BASE_FORKS_H
#define WEFT_BASE_FORKS_H

#include <weft/tl/list.h>

#include "base/spans.h"

typedef struct weft_withheld {
    weft_list_t node;
    weft_span_t pages;
} weft_withheld_t;

/* Call it before adding any other handler of fork(), so that those find a child's pages in place.
 */
void weft_forks_prepare(void);

/* Call the first before a range is registered, and the second after it is deregistered. */
void weft_withheld_add(weft_withheld_t *withheld, weft_span_t span);
void weft_withheld_remove(weft_withheld_t *withheld);

#endif
