/* The list of fuzz targets, and how one fails. */
#include <stdio.h>
#include <stdlib.h>

#include "fuzz.h"

fuzz_target_t *fuzz_targets;

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}
