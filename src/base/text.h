/* Helpers for settings and messages: sentences built in parts, word lists, near misses. */
#ifndef WEFT_BASE_TEXT_H
#define WEFT_BASE_TEXT_H

#include <stddef.h>

enum { WEFT_MAX_ERROR = 2048 }; /* room for an error that lists every transport */

/* Appends to the string in `text`, and drops what does not fit in `size` bytes. */
void weft_append(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Replaces all but printable ASCII in a peer's words, which end up in log lines. */
void weft_make_printable(char *text);

/* Splits at commas and white space. One free() releases the result; NULL if out of memory. */
char **weft_split(const char *text, size_t *count);

/* Finds the candidate nearest to a mistyped word. Set `word`, and zero the rest. */
typedef struct weft_nearest {
    const char *word;
    const char *best;
    size_t distance;
} weft_nearest_t;

void weft_nearest_offer(weft_nearest_t *nearest, const char *candidate);

#endif
