/* Reads the text of a setting as its type says. */
#ifndef WEFT_BASE_VALUE_H
#define WEFT_BASE_VALUE_H

#include <weft/tl/env.h>

/* Reads `text`, which has no space at its ends. An error says what was expected. */
int weft_value_parse(const weft_value_type_t *type, const char *text, uint64_t *number);

#endif
