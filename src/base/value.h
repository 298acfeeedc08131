/* The types of settings, and how their text is read. */
#ifndef WEFT_BASE_VALUE_H
#define WEFT_BASE_VALUE_H

#include <stdint.h>

typedef enum weft_value_kind {
    WEFT_VALUE_TEXT,
    WEFT_VALUE_COUNT,
    WEFT_VALUE_POWER_OF_TWO, /* a count or a size */
    WEFT_VALUE_SIZE,         /* bytes: 4096, 64k, 64KiB, 1.5M */
    WEFT_VALUE_TIME,         /* nanoseconds: 500ms, 1.5s, 2min; bare numbers are seconds */
    WEFT_VALUE_PORTS,        /* 5000-5099, 5000 or nothing: the lowest, plus the highest << 16 */
    WEFT_VALUE_SWITCH,
    WEFT_VALUE_CHOICE, /* the place of a word in `words` */
} weft_value_kind_t;

typedef struct weft_value_type {
    weft_value_kind_t kind;
    const char *min, *max; /* as a user would write them */
    const char *words;     /* "a|b": the choices; else any of "auto" and "off" */
} weft_value_type_t;

/* Reads `text`, which has no space at its ends. An error says what was expected. */
int weft_value_parse(const weft_value_type_t *type, const char *text, uint64_t *number);

#endif
