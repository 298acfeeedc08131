/* Structs that start with their size, by which a caller may be of another version. */
#ifndef WEFT_BASE_VERSION_H
#define WEFT_BASE_VERSION_H

#include <stddef.h>

/*
 * Copies a caller's size-first struct into this version's, which is `size` bytes. Fields that
 * the caller lacks are zero; those that this version lacks must be. NULL gives all zeros.
 */
int weft_params_read(void *params, size_t size, const void *given, const char *type);

/* Copies as much of a result as the caller's size-first struct holds, and zeroes the rest. */
int weft_info_write(void *given, const void *info, size_t size, const char *type);

#endif
