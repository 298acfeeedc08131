/* Listeners, and their callers. */
#ifndef WEFT_CORE_LISTENER_H
#define WEFT_CORE_LISTENER_H

#include <weft/weft.h>

/* From any thread: frees a caller, and returns its socket; or -1 if it has hung up. */
int weft_caller_take(weft_caller_t *caller);

#endif
