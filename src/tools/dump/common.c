/* What recording and replaying share: the flag that stops them, errors, and the clock. */
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "tools/dump/dump.h"

volatile sig_atomic_t dump_stopping;

int dump_fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("weft-dump: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return DUMP_FAILED;
}

uint64_t dump_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}
