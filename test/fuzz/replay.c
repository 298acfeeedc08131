/* Runs each fuzz target on its corpus, and on prefixes and seeded mutations of it. Prints TAP. */
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

enum {
    MAX_SIZE = 1 << 16,
    MAX_PREFIX = 256,
    MUTATIONS = 4000 /* for each target */,
    MAX_CHANGES = 4
};

/* The input gets a block of its exact size, so that a sanitizer sees any read past it. */
static void run(const fuzz_target_t *target, const uint8_t *data, size_t size, int changes,
                unsigned *seed)
{
    uint8_t *copy = malloc(size ? size : 1);

    FUZZ_CHECK(copy);
    memcpy(copy, data, size);
    for (; size && changes; changes--) {
        size_t at = (size_t)rand_r(seed) % size;
        int random = rand_r(seed);

        copy[at] = random & 0x100 ? random : copy[at] ^ 1 << (random & 7);
    }
    target->run(copy, size);
    free(copy);
}

static bool replay(const fuzz_target_t *target, const char *path, size_t mutations)
{
    static uint8_t data[MAX_SIZE];
    FILE *file = fopen(path, "rb");
    unsigned seed = 1;
    size_t size;

    if (!file)
        return false;
    size = fread(data, 1, sizeof(data), file);
    fclose(file);
    printf("# %s\n", path);
    fflush(stdout);
    run(target, data, size, 0, &seed);
    for (size_t prefix = 0; prefix < size && prefix < MAX_PREFIX; prefix++)
        run(target, data, prefix, 0, &seed);
    for (size_t i = 0; i < mutations; i++)
        run(target, data, size, 1 + (int)(i % MAX_CHANGES), &seed);
    return true;
}

int main(void)
{
    const char *sources = getenv("SRCDIR");
    int count = 0;

    for (const fuzz_target_t *target = fuzz_targets; target; target = target->next) {
        char pattern[PATH_MAX];
        glob_t found = {0};
        bool good;

        snprintf(pattern, sizeof(pattern), "%s/test/fuzz/corpus/%s/*", sources ? sources : ".",
                 target->name);
        good = glob(pattern, 0, NULL, &found) == 0;
        for (size_t i = 0; good && i < found.gl_pathc; i++)
            good = replay(target, found.gl_pathv[i], MUTATIONS / found.gl_pathc);
        printf("%s %d - %s, on %zu inputs\n", good ? "ok" : "not ok", ++count, target->name,
               found.gl_pathc);
        globfree(&found);
    }
    printf("1..%d\n", count);
    return 0;
}
