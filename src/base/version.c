/* The library's version, and structs that start with their size, which other versions may pass. */
#include "base/version.h"

#include <errno.h>
#include <string.h>

#include <weft/tl/log.h>

#include "config.h"

enum { MAX_STRUCT = 4096 }; /* a larger `size` was never set */

const char *weft_version(void)
{
    return PACKAGE_VERSION;
}

static int read_size(const void *given, const char *type, size_t *size)
{
    if (!given)
        return weft_fail(-EINVAL, "the %s is NULL", type);
    memcpy(size, given, sizeof(*size));
    if (*size <= sizeof(*size) || *size > MAX_STRUCT)
        return weft_fail(-EINVAL, "a %s has size %zu: set it to sizeof(%s)", type, *size, type);
    return 0;
}

int weft_params_read(void *params, size_t size, const void *given, const char *type)
{
    size_t given_size;

    memset(params, 0, size);
    if (!given)
        return 0;
    if (read_size(given, type, &given_size))
        return -EINVAL;
    for (size_t i = size; i < given_size; i++)
        if (((const uint8_t *)given)[i])
            return weft_fail(-E2BIG, "a %s sets a field that Weft %s lacks: upgrade the library",
                             type, weft_version());
    memcpy(params, given, given_size < size ? given_size : size);
    return 0;
}

int weft_info_write(void *given, const void *info, size_t size, const char *type)
{
    size_t given_size;

    if (read_size(given, type, &given_size))
        return -EINVAL;
    memset(given, 0, given_size);
    memcpy(given, info, given_size < size ? given_size : size);
    memcpy(given, &given_size, sizeof(given_size));
    return 0;
}
