/* Turns Weft's statuses into UCX's. */
#ifndef WEFT_UCP_STATUS_H
#define WEFT_UCP_STATUS_H

#include <ucp/api/ucp.h>

/* A UCX status has no room for a cause, so this logs weft_last_error(), unless it is routine. */
ucs_status_t ucx_failure(int status);

static inline ucs_status_t ucx_status(int status)
{
    return __builtin_expect(status == 0, 1) ? UCS_OK : ucx_failure(status);
}

/* The same with no word in the log. */
ucs_status_t ucx_quiet_failure(int status);

/* Logs a sentence, and returns the status. */
ucs_status_t ucx_refuse(ucs_status_t status, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

/* Logs that Weft lacks this, and returns UCS_ERR_UNSUPPORTED. */
ucs_status_t ucx_unsupported(const char *what);

#endif
