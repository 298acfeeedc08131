/* Each thread's last error, and words for a status. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <weft/tl/log.h>

#include "base/text.h"

static _Thread_local char last_error[WEFT_MAX_ERROR];

const char *weft_last_error(void)
{
    return last_error;
}

void weft_set_error(const char *format, ...)
{
    char text[sizeof(last_error)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
}

static const char *remedy(int error)
{
    switch (error) {
    case EMFILE:
        return " (raise ulimit -n)";
    case ENFILE:
        return " (raise fs.file-max)";
    case EAGAIN:
        return " (raise ulimit -u, or free some memory)";
    default:
        return "";
    }
}

int weft_set_errno_error(const char *what)
{
    int error = errno ? errno : EIO;

    weft_set_error("cannot %s: %s%s", what, strerror(error), remedy(error));
    return error == EAGAIN ? -ENOMEM : -error;
}

const char *weft_strerror(int status)
{
    switch (status) {
    case 0:
        return "Done";
    case WEFT_PENDING:
        return "Pending";
    case -EAGAIN:
        return "No room now";
    case -ESHUTDOWN:
        return "Closed by the peer";
    default:
        return status < 0 && status > -4096 ? strerror(-status) : "Not a status";
    }
}
