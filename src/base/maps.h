/* What the kernel says of this process's mappings. */
#ifndef WEFT_BASE_MAPS_H
#define WEFT_BASE_MAPS_H

#include "base/unmaps.h"

/* Says whether all of a range is mapped readable, and writable if asked. Without /proc: yes. */
bool weft_maps_allow(weft_span_t span, bool writing);

#endif
