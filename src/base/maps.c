/* Reads the protection of a range from /proc, which touches none of its pages. */
#include "base/maps.h"

#include <stdio.h>
#include <stdlib.h>

bool weft_maps_allow(weft_span_t span, bool writing)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    size_t size = 0;

    if (!maps)
        return true;
    while (span.start < span.end && getline(&line, &size, maps) > 0) {
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

        if (end <= span.start)
            continue;
        if (start > span.start || rest[1] != 'r' || (writing && rest[2] != 'w'))
            break;
        span.start = end;
    }
    free(line);
    fclose(maps);
    return span.start >= span.end;
}
