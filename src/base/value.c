/* Reads the text of a setting as a number, a size, a time, a range or a choice. */
#include "base/value.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <weft/tl/log.h>

typedef struct unit {
    const char *names;
    uint64_t factor;
} unit_t;

static const unit_t size_units[] = {
    {"|b", 1},
    {"k|kb|kib", 1 << 10},
    {"m|mb|mib", 1 << 20},
    {"g|gb|gib", 1 << 30},
    {"t|tb|tib", 1ULL << 40},
    {NULL, 0},
};

static const unit_t time_units[] = {
    {"us", 1000},           {"ms", 1000000},      {"|s|sec", 1000000000},
    {"m|min", 60000000000}, {"h", 3600000000000}, {NULL, 0},
};

/* The place of `word` in "a|b|c", or -1. */
static int find_word(const char *words, const char *word)
{
    for (int place = 0; words; place++) {
        size_t length = strcspn(words, "|");

        if (length == strlen(word) && strncasecmp(words, word, length) == 0)
            return place;
        words = words[length] ? words + length + 1 : NULL;
    }
    return -1;
}

/* By hand, as strtod() follows the application's locale. */
static bool parse_number(weft_value_kind_t kind, const char *text, uint64_t *number)
{
    long double value = 0, scale = 1;
    bool digits = false;

    if (kind == WEFT_VALUE_COUNT && strncmp(text, "0x", 2) == 0) {
        char *end;

        *number = strtoull(text, &end, 16);
        return !*end;
    }
    for (; isdigit((unsigned char)*text); text++, digits = true)
        value = value * 10 + (*text - '0');
    if (*text == '.' && (kind == WEFT_VALUE_SIZE || kind == WEFT_VALUE_TIME))
        for (text++; isdigit((unsigned char)*text); text++, digits = true)
            value += (scale /= 10) * (*text - '0');
    text += strspn(text, " \t");
    for (const unit_t *unit = kind == WEFT_VALUE_TIME ? time_units : size_units; unit->names;
         unit++) {
        if (digits && find_word(unit->names, text) >= 0 && value * unit->factor < 1e19L) {
            *number = (uint64_t)(value * unit->factor + 0.5L);
            return true;
        }
    }
    return false;
}

static bool parse_ports(const char *text, uint64_t *number)
{
    char *end;
    uint64_t low = strtoull(text, &end, 10), high = low;

    end += strspn(end, " \t");
    if (*end == '-')
        high = strtoull(end + 1, &end, 10);
    *number = low | high << 16;
    return !*text || (!*end && low >= 1 && low <= high && high <= UINT16_MAX);
}

int weft_value_parse(const weft_value_type_t *type, const char *text, uint64_t *number)
{
    static const char *const nouns[] = {
        [WEFT_VALUE_COUNT] = "a whole number",
        [WEFT_VALUE_POWER_OF_TWO] = "a power of two",
        [WEFT_VALUE_SIZE] = "a size",
        [WEFT_VALUE_TIME] = "a time",
    };
    int place = find_word(type->words, text);
    uint64_t min = 0, max = 0;

    *number = 0;
    if (type->kind == WEFT_VALUE_TEXT)
        return 0;
    if (type->kind == WEFT_VALUE_PORTS)
        return parse_ports(text, number)
                   ? 0
                   : weft_fail(-EINVAL, "expected LOW-HIGH within 1-65535, as in 50000-50999");
    if (type->kind == WEFT_VALUE_SWITCH) {
        int truth = find_word("0|1|off|on|no|yes|false|true|n|y", text);

        *number = place >= 0 ? WEFT_AUTO : (uint64_t)truth % 2;
        if (place >= 0 || truth >= 0)
            return 0;
        return weft_fail(-EINVAL, "expected on or off, or 1 or 0%s",
                         type->words ? ", or auto" : "");
    }
    if (type->kind == WEFT_VALUE_CHOICE) {
        *number = (uint64_t)place;
        return place < 0 ? weft_fail(-EINVAL, "expected one of %s", type->words) : 0;
    }
    if (place >= 0) {
        *number = strcasecmp(text, "auto") == 0 ? WEFT_AUTO : 0;
        return 0;
    }
    if (!type->min || !type->max || !parse_number(type->kind, type->min, &min) ||
        !parse_number(type->kind, type->max, &max))
        return weft_fail(-EINVAL, "its owner's table lacks a `min` or a `max`");
    if (parse_number(type->kind, text, number) && *number >= min && *number <= max &&
        (type->kind != WEFT_VALUE_POWER_OF_TWO || (*number & (*number - 1)) == 0))
        return 0;
    return weft_fail(-EINVAL, "expected %s from %s to %s%s%s", nouns[type->kind], type->min,
                     type->max, type->words ? ", or " : "", type->words ? type->words : "");
}
