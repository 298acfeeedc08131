/* Reads a settings file, and splits its lines into names and values. */
#include "base/config_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <weft/tl/log.h>

enum { MAX_FILE = 1 << 20 };

static const char mark[] = "\xef\xbb\xbf"; /* of the byte order */

static int load(const char *path, char **text, size_t *length)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY), error = errno;
    ssize_t got = fd < 0 ? -1 : 1;

    *text = malloc(MAX_FILE + 2);
    for (*length = 0; *text && got > 0 && *length <= MAX_FILE; *length += got > 0 ? got : 0) {
        got = TEMP_FAILURE_RETRY(read(fd, *text + *length, MAX_FILE + 1 - *length));
        error = errno;
    }
    if (fd >= 0)
        close(fd);
    if (!*text)
        return weft_fail(-ENOMEM, "out of memory for WEFT_CONFIG_FILE");
    if (got < 0)
        return weft_fail(-error,
                         "WEFT_CONFIG_FILE=%s: cannot read it: %s (correct it, or unset it)", path,
                         strerror(error));
    if (*length > MAX_FILE)
        return weft_fail(-EFBIG, "WEFT_CONFIG_FILE=%s: it is over 1 MiB: is it the right file?",
                         path);
    (*text)[*length] = '\0';
    return 0;
}

/* How many bytes of white space are at `at`. Text from a web page has no-break spaces. */
static size_t blank(const char *at)
{
    if (*at == ' ' || *at == '\t' || *at == '\f' || *at == '\x1a')
        return 1;
    return !strncmp(at, "\xc2\xa0", 2) ? 2 : !strncmp(at, mark, 3) ? 3 : 0;
}

static char *skip_blanks(char *at)
{
    while (blank(at))
        at += blank(at);
    return at;
}

/* Removes quotes, the comment and trailing blanks, in place. Returns what is wrong, or NULL. */
static const char *unquote(char *value)
{
    char *to = value, *end = value, quote = '\0';
    bool spaced = false;

    for (const char *at = value; *at && (quote || *at != '#' || !spaced);) {
        size_t gap = quote ? 0 : blank(at);
        char c = *at;

        at += gap ? gap : 1;
        spaced = gap;
        if (c == '$' && quote != '\'')
            return "variables are not expanded: write the value out, or put it in single quotes";
        if (quote ? c == quote : c == '"' || c == '\'')
            quote = (char)(quote ? '\0' : c);
        else if (c == '\\' && quote != '\'' && (*at == '"' || *at == '\'' || *at == '$'))
            *to++ = *at++;
        else
            *to++ = (char)(gap ? ' ' : c);
        end = gap ? end : to;
    }
    *end = '\0';
    return quote ? "a quote is not closed" : NULL;
}

/* Leaves `*name` NULL for a line that says nothing. */
static const char *split(char *line, char **name, char **value)
{
    char *at = skip_blanks(line), *end;

    *name = NULL;
    if (!*at || *at == '#' || *at == ';')
        return NULL;
    if (strncasecmp(at, "export", 6) == 0 && blank(at + 6))
        at = skip_blanks(at + 6);
    for (end = at; *end && *end != '=' && !blank(end); end++)
        *end = (char)(*end >= 'a' && *end <= 'z' ? *end - 'a' + 'A' : *end);
    *value = skip_blanks(end);
    if (end == at || **value != '=')
        return "expected NAME=value, or a comment that starts with #";
    (*value)++;
    *end = '\0';
    *name = at;
    return unquote(*value);
}

int weft_config_file_read(const char *path, weft_config_line_t take, void *arg)
{
    size_t length;
    char *text;
    int status = load(path, &text, &length);
    char *at = text;

    for (uint32_t line = 1; !status && at < text + length; line++) {
        char *end = at + strcspn(at, "\r\n"), *next = end + 1 + !strncmp(end, "\r\n", 2);
        const char *wrong = "it is not plain text: save the file as UTF-8";
        char *name, *value;

        if (*end || end == text + length) {
            *end = '\0';
            wrong = split(at, &name, &value);
        }
        if (wrong)
            status = weft_fail(-EINVAL, "%s:%u: %s", path, line, wrong);
        else if (name)
            status = take(arg, line, name, skip_blanks(value));
        at = next;
    }
    free(text);
    return status;
}
