/* Helpers for settings and messages: sentences built in parts, word lists, near misses. */
#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WORD = 64 }; /* only so much of a word is compared */

void weft_append(char *text, size_t size, const char *format, ...)
{
    size_t length = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text + length, size - length, format, arguments);
    va_end(arguments);
}

void weft_make_printable(char *text)
{
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
}

char **weft_split(const char *text, size_t *count)
{
    static const char separators[] = ", \t\r\n";
    size_t length = strlen(text);
    size_t most = length / 2 + 1;
    char **words = malloc(most * sizeof(*words) + length + 1);
    char *rest;

    if (!words)
        return NULL;
    *count = 0;
    for (char *word = strtok_r(memcpy(words + most, text, length + 1), separators, &rest); word;
         word = strtok_r(NULL, separators, &rest))
        words[(*count)++] = word;
    return words;
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The edits that turn one word into the other, ignoring case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, MAX_WORD), b_length = strnlen(b, MAX_WORD);
    size_t row[MAX_WORD + 1];

    for (size_t j = 0; j <= MAX_WORD; j++)
        row[j] = j;
    for (size_t i = 0; i < a_length; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < b_length; j++) {
            size_t swap = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));

            diagonal = row[j + 1];
            row[j + 1] = smaller(swap, smaller(row[j], diagonal) + 1);
        }
    }
    return row[b_length];
}

void weft_nearest_offer(weft_nearest_t *nearest, const char *candidate)
{
    size_t distance = edit_distance(nearest->word, candidate);

    if (!nearest->best || distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}
