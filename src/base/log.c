/* The log: a stack of handlers above stderr. */
#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

enum { MAX_HANDLERS = 16 };

typedef struct log_handler {
    weft_log_handler_t run;
    void *arg;
    weft_log_level_t level;
} log_handler_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static log_handler_t handlers[MAX_HANDLERS];
static size_t handler_count;
static weft_log_level_t stderr_level = WEFT_LOG_WARN;
/* The most that anyone wants. Read without the lock, so that an unwanted line costs one load. */
static _Atomic weft_log_level_t wanted_level = WEFT_LOG_WARN;

static void update_wanted_level(void)
{
    weft_log_level_t level = stderr_level;

    for (size_t i = 0; i < handler_count; i++)
        if (handlers[i].level > level)
            level = handlers[i].level;
    wanted_level = level;
}

void weft_log_set_level(weft_log_level_t level)
{
    pthread_mutex_lock(&lock);
    stderr_level = level;
    update_wanted_level();
    pthread_mutex_unlock(&lock);
}

void weft_log_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
}

int weft_log_push(weft_log_level_t level, weft_log_handler_t handler, void *arg)
{
    int status = 0;

    if (!handler || level > WEFT_LOG_DEBUG)
        return weft_fail(-EINVAL, "weft_log_push needs a handler and a WEFT_LOG_* level");
    pthread_mutex_lock(&lock);
    if (handler_count == MAX_HANDLERS)
        status = weft_fail(-ENOSPC, "the log already has %d handlers: pop one", MAX_HANDLERS);
    else
        handlers[handler_count++] = (log_handler_t){handler, arg, level};
    update_wanted_level();
    pthread_mutex_unlock(&lock);
    return status;
}

int weft_log_pop(void)
{
    int status = 0;

    pthread_mutex_lock(&lock);
    if (handler_count == 0)
        status = weft_fail(-ENOENT, "the log has no handler to pop");
    else
        handler_count--;
    update_wanted_level();
    pthread_mutex_unlock(&lock);
    return status;
}

void weft_log(weft_log_level_t level, const char *format, ...)
{
    static const char *const names[] = {"error", "warning", "info", "debug"};
    char line[WEFT_MAX_ERROR];
    int saved_errno = errno;
    int taken = 0;
    va_list arguments;

    if (level > atomic_load_explicit(&wanted_level, memory_order_relaxed))
        return;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&lock);
    for (size_t i = handler_count; i-- > 0 && !taken;)
        if (level <= handlers[i].level)
            taken = handlers[i].run(handlers[i].arg, level, line);
    if (!taken && level <= stderr_level)
        dprintf(STDERR_FILENO, "weft[%d] %s: %s\n", (int)getpid(), names[level], line);
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}
