/* Weft's own components, for weft_env_init(). */
#ifndef WEFT_BUILTIN_BUILTIN_H
#define WEFT_BUILTIN_BUILTIN_H

#include "base/components.h"

extern const weft_builtin_t weft_builtin[];

#endif
