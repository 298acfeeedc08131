/* Turns Weft's statuses into UCX's. */
#include "ucp/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>

#include <weft/tl/log.h>

typedef struct meaning {
    int error;
    ucs_status_t status;
    bool routine; /* programs expect it; or it ended an endpoint, which is reported once */
} meaning_t;

static const meaning_t meanings[] = {
    {EAGAIN, UCS_ERR_NO_RESOURCE, true},
    {EBUSY, UCS_ERR_BUSY, true},
    {ECANCELED, UCS_ERR_CANCELED, true},
    {EMSGSIZE, UCS_ERR_MESSAGE_TRUNCATED, true},
    {EREMOTEIO, UCS_ERR_REJECTED, true},
    {ESHUTDOWN, UCS_ERR_CONNECTION_RESET, true},
    {ECONNRESET, UCS_ERR_CONNECTION_RESET, true},
    {ECONNREFUSED, UCS_ERR_NOT_CONNECTED, true},
    {ECONNABORTED, UCS_ERR_REJECTED, true},
    {ETIMEDOUT, UCS_ERR_ENDPOINT_TIMEOUT, true},
    {ENETDOWN, UCS_ERR_ENDPOINT_TIMEOUT, true},
    {EHOSTUNREACH, UCS_ERR_UNREACHABLE, false},
    {ENETUNREACH, UCS_ERR_UNREACHABLE, false},
    {EADDRINUSE, UCS_ERR_BUSY, false},
    {EADDRNOTAVAIL, UCS_ERR_INVALID_ADDR, false},
    {EFAULT, UCS_ERR_INVALID_ADDR, false},
    {ERANGE, UCS_ERR_INVALID_ADDR, false},
    {ENOKEY, UCS_ERR_INVALID_ADDR, false},
    {EEXIST, UCS_ERR_ALREADY_EXISTS, false},
    {EINVAL, UCS_ERR_INVALID_PARAM, false},
    {ENODEV, UCS_ERR_NO_DEVICE, false},
    {ENOMEM, UCS_ERR_NO_MEMORY, false},
    {EOPNOTSUPP, UCS_ERR_UNSUPPORTED, false},
    {EPROTONOSUPPORT, UCS_ERR_UNSUPPORTED, false},
    {0, UCS_ERR_IO_ERROR, false},
};

static const meaning_t *meaning_of(int status)
{
    const meaning_t *meaning = meanings;

    while (meaning->error && meaning->error != -status)
        meaning++;
    return meaning;
}

ucs_status_t ucx_quiet_failure(int status)
{
    return meaning_of(status)->status;
}

ucs_status_t ucx_failure(int status)
{
    const meaning_t *meaning = meaning_of(status);

    if (!meaning->routine)
        weft_log(WEFT_LOG_ERROR, "%s", weft_last_error());
    return meaning->status;
}

ucs_status_t ucx_refuse(ucs_status_t status, const char *format, ...)
{
    char line[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    weft_log(WEFT_LOG_ERROR, "%s", line);
    return status;
}

ucs_status_t ucx_unsupported(const char *what)
{
    return ucx_refuse(UCS_ERR_UNSUPPORTED,
                      "Weft's libucp does not support %s: a program that needs it must run on UCX",
                      what);
}
