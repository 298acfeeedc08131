/* libFuzzer's entry: runs the target that FUZZ_TARGET names in the environment. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const fuzz_target_t *choose(void)
{
    const char *name = getenv("FUZZ_TARGET");

    for (const fuzz_target_t *target = fuzz_targets; name && target; target = target->next)
        if (strcmp(target->name, name) == 0)
            return target;
    fprintf(stderr, "FUZZ_TARGET must name a folder of test/fuzz/corpus\n");
    _Exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const fuzz_target_t *target;

    if (!target)
        target = choose();
    target->run(data, size);
    return 0;
}
