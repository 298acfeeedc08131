/* What a rank of an MPI job does so that others can share its processor. */
#ifndef WEFT_CROWD_H
#define WEFT_CROWD_H

#include <stdint.h>

enum {
    WEFT_CROWD_SPINS = 1024
}; /* empty polls before a yield: many round trips on any transport */

/* Yields the processor, and returns how many empty polls should come before the next yield. */
uint32_t weft_crowd_yield(void);

/* For weft_params_t.defaults. It is empty unless the launcher has crowded the host. */
const char *const *weft_crowd_defaults(void);

#endif
