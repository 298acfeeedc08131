/* What the kernel says of this process's mappings. It touches none of their pages. */
#ifndef WEFT_BASE_MAPS_H
#define WEFT_BASE_MAPS_H

#include "base/spans.h"

typedef struct weft_mapping {
    weft_span_t span;
    int protection; /* PROT_* */
    bool shared;
    bool own; /* private and of no file, so that only this process's calls can replace its pages */
} weft_mapping_t;

/* Visits the mappings that overlap a range, in order, while it returns true. False without /proc.
 */
bool weft_maps_walk(weft_span_t span, bool (*visit)(const weft_mapping_t *mapping, void *arg),
                    void *arg);

/* Says whether all of a range is mapped readable, and writable if asked. Without /proc: yes. */
bool weft_maps_allow(weft_span_t span, bool writing);

#endif
