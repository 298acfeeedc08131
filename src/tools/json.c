/* Prints strings as JSON, whatever bytes they hold. */
#include "tools/json.h"

#include <stdint.h>
#include <stdio.h>

/* The length of the well-formed multibyte character at `text`, or 0. */
static int multibyte_length(const uint8_t *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    uint32_t code = text[0] & (0x7fU >> length);

    if (text[0] < 0xc0 || text[0] > 0xf4)
        return 0;
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return 0;
    return length;
}

void json_text(const char *before, const char *key, const char *value)
{
    printf("%s\"%s\":\"", before, key);
    for (const uint8_t *at = (const uint8_t *)value; *at; at++) {
        int length = multibyte_length(at);

        if (length) {
            fwrite(at, 1, length, stdout);
            at += length - 1;
        } else if (*at < 0x20 || *at >= 0x80) {
            printf("\\u%04x", *at < 0x20 ? *at : 0xfffd);
        } else {
            printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
        }
    }
    putchar('"');
}
