/* The running timers, as a pairing heap whose root is the first to expire. */
#ifndef WEFT_BASE_TIMERS_H
#define WEFT_BASE_TIMERS_H

#include <weft/tl/async.h>

#ifdef __cplusplus
extern "C" {
#endif

void weft_timers_add(weft_timer_t **root, weft_timer_t *timer);

/* Does nothing to one that is in no heap. */
void weft_timers_remove(weft_timer_t **root, weft_timer_t *timer);

#ifdef __cplusplus
}
#endif

#endif
