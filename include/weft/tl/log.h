/* Log lines, and the one way to report an error. */
#ifndef WEFT_TL_LOG_H
#define WEFT_TL_LOG_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Logs one line, which needs no newline. It keeps errno, and is safe from any thread. */
void weft_log(weft_log_level_t level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Sets this thread's weft_last_error(), which may be among the arguments. */
void weft_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sets weft_last_error() and yields `status`. A macro, so that analyzers see the value. */
#define weft_fail(status, ...) (weft_set_error(__VA_ARGS__), (status))

/* Sets weft_last_error() from errno. It reads "cannot WHAT: ", then the cause and the remedy. */
int weft_set_errno_error(const char *what);

/* The same; returns the negative errno, which is never -EAGAIN. */
static inline int weft_fail_errno(const char *what)
{
    int status = weft_set_errno_error(what);

    return status < 0 ? status : -1;
}

#ifdef __cplusplus
}
#endif

#endif
