/* Callers and peers of another version: size-first structs, and transports' addresses. */
#ifndef WEFT_BASE_VERSION_H
#define WEFT_BASE_VERSION_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <weft/tl/log.h>

/*
 * Copies a caller's size-first struct into this version's, which is `size` bytes. Fields that
 * the caller lacks are zero; those that this version lacks must be. NULL gives all zeros.
 */
int weft_params_read(void *params, size_t size, const void *given, const char *type);

/* Copies as much of a result as the caller's size-first struct holds, and zeroes the rest. */
int weft_info_write(void *given, const void *info, size_t size, const char *type);

/*
 * Refuses a transport's address whose first byte is not `version`. An empty one passes, for the
 * caller to refuse by its length. Inline, since modules reach only what the library exports.
 */
static inline int weft_version_check(const uint8_t *address, size_t length, int version)
{
    if (length == 0 || address[0] == version)
        return 0;
    return weft_fail(
        -EPROTONOSUPPORT,
        "the peer has version %u of this transport, and this process has %d: upgrade the older",
        address[0], version);
}

#endif
