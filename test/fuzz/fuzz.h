/* How a fuzz target is written: FUZZ_TARGET(name) { ... data, size ... }, in a file of its own. */
#ifndef WEFT_TEST_FUZZ_H
#define WEFT_TEST_FUZZ_H

#include <stddef.h>
#include <stdint.h>

typedef struct fuzz_target {
    const char *name; /* also that of its folder in corpus/ */
    void (*run)(const uint8_t *data, size_t size);
    struct fuzz_target *next;
} fuzz_target_t;

/* All that are linked in. */
extern fuzz_target_t *fuzz_targets;

/* The target adds itself, so that Makefile.am is the only list. */
#define FUZZ_TARGET(name)                                         \
    static void fuzz_##name(const uint8_t *data, size_t size);    \
    __attribute__((constructor)) static void add_##name(void)     \
    {                                                             \
        static fuzz_target_t target = {#name, fuzz_##name, NULL}; \
                                                                  \
        target.next = fuzz_targets;                               \
        fuzz_targets = &target;                                   \
    }                                                             \
    static void fuzz_##name(const uint8_t *data, size_t size)

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* Aborts unless the condition holds. */
#define FUZZ_CHECK(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

#endif
