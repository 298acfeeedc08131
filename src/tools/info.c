/* weft-info: prints the transports, why each is used or not, and the settings. */
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include <weft/weft.h>

#include "tools/json.h"
#include "tools/lanes.h"

static const char usage[] =
    "Usage: weft-info [--why] [--config] [--json]\n"
    "Lists Weft's transports, best first, with their devices and limits.\n"
    "\n"
    "  --why      say when each transport is chosen, or why it cannot be; and how\n"
    "             GPU memory can move\n"
    "  --config   print the settings and their sources, as a file for WEFT_CONFIG_FILE\n"
    "  --json     print one object a line\n"
    "  --version  print the library's version\n"
    "  --help     print this text\n";

static const struct {
    uint64_t bit;
    const char *name;
} capabilities[] = {
    {WEFT_CAP_PROCESSES, "processes"},   {WEFT_CAP_HOSTS, "hosts"}, {WEFT_CAP_ZCOPY, "zcopy"},
    {WEFT_CAP_EVENTS, "events"},         {WEFT_CAP_RMA, "rma"},     {WEFT_CAP_ATOMIC64, "atomic64"},
    {WEFT_CAP_ATOMIC_ALL, "atomic_all"},
};

static void print_capabilities(uint64_t caps, const char *quote)
{
    const char *comma = "";

    for (size_t i = 0; i < sizeof(capabilities) / sizeof(capabilities[0]); i++) {
        if (caps & capabilities[i].bit) {
            printf("%s%s%s%s", comma, quote, capabilities[i].name, quote);
            comma = ",";
        }
    }
}

static void print_transport_json(weft_context_t *context, const weft_transport_info_t *info)
{
    json_text("{", "transport", info->transport);
    json_text(",", "device", info->device);
    printf(",\"usable\":%s", info->usable ? "true" : "false");
    json_text(",", "why", info->why);
    json_text(",", "detail", info->detail);
    json_text(",", "features", info->features);
    if (info->usable) {
        printf(",\"max_inline\":%" PRIu64 ",\"max_segment\":%" PRIu64 ",\"capabilities\":[",
               info->max_inline, info->max_segment);
        print_capabilities(info->caps, "\"");
        putchar(']');
        lanes_print(context, info, true);
    }
    puts("}");
}

static void print_features(const char *line)
{
    while (*line) {
        int length = (int)strcspn(line, "\n");

        printf("    %.*s\n", length, line);
        line += length + (line[length] != '\0');
    }
}

static void print_transport(weft_context_t *context, const weft_transport_info_t *info, bool why)
{
    printf("%-10s %-12s ", info->transport, info->device[0] ? info->device : "-");
    if (info->usable) {
        printf("%-6s %8" PRIu64 " %8" PRIu64 "  %s", "yes", info->max_inline, info->max_segment,
               info->caps ? "" : "-");
        print_capabilities(info->caps, "");
        putchar('\n');
    } else {
        puts("no");
    }
    if (info->detail[0])
        printf("    %s\n", info->detail);
    if (why)
        printf("    %s: %s\n", info->usable ? "used" : "not used", info->why);
    if (why)
        lanes_print(context, info, false);
    if (why)
        print_features(info->features);
}

static int print_memory_types(weft_context_t *context, bool json)
{
    weft_memory_info_t info = {.size = sizeof(info)};
    int status;

    if (!json)
        printf("\n%-23s %s\n", "memory", "usable");
    for (size_t i = 0; (status = weft_memory_query(context, i, &info)) == 0; i++) {
        if (json) {
            json_text("{", "memory", info.name);
            printf(",\"usable\":%s", info.usable ? "true" : "false");
            json_text(",", "why", info.detail);
            json_text(",", "features", info.features);
            puts("}");
        } else {
            printf("%-23s %s\n    %s\n", info.name, info.usable ? "yes" : "no", info.detail);
            print_features(info.features);
        }
    }
    return status == -ENOENT ? 0 : status;
}

static int print_transports(weft_context_t *context, bool json, bool why)
{
    weft_transport_info_t info = {.size = sizeof(info)};
    bool all_usable = true;
    int status;

    if (!json)
        printf("%-10s %-12s %-6s %8s %8s  %s\n", "transport", "device", "usable", "inline",
               "segment", "capabilities");
    for (size_t i = 0; (status = weft_transport_query(context, i, &info)) == 0; i++) {
        all_usable = all_usable && info.usable;
        if (json)
            print_transport_json(context, &info);
        else
            print_transport(context, &info, why);
    }
    if (!json && !why && !all_usable)
        puts("\n`weft-info --why` says why a transport is not usable.");
    return status == -ENOENT ? 0 : status;
}

/* A file cannot name another, so that setting is only a comment. */
static void print_setting(const weft_setting_info_t *info)
{
    const char *quote = strpbrk(info->value, " \t#$\"'\\;&|<>()`\xc2\xef") ? "'" : "";

    printf("# %s\n%s%s=%s", info->help, strcmp(info->name, "WEFT_CONFIG_FILE") ? "" : "# ",
           info->name, quote);
    for (const char *at = info->value; *at; at++)
        if (*at == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*at);
    printf("%s  # %s\n", quote, info->source);
}

static int print_settings(weft_context_t *context, bool json)
{
    weft_setting_info_t info = {.size = sizeof(info)};
    int status;

    for (size_t i = 0; (status = weft_setting_query(context, i, &info)) == 0; i++) {
        if (json) {
            json_text("{", "setting", info.name);
            json_text(",", "value", info.value);
            json_text(",", "source", info.source);
            json_text(",", "help", info.help);
            puts("}");
        } else {
            print_setting(&info);
        }
    }
    return status == -ENOENT ? 0 : status;
}

static int print_all(bool json, bool config, bool why)
{
    weft_context_t *context;
    int status = weft_open(NULL, &context);

    if (status < 0) {
        fprintf(stderr, "weft-info: %s\n", weft_last_error());
        return 1;
    }
    if (why || !config)
        status = print_transports(context, json, why);
    if (status == 0 && why)
        status = print_memory_types(context, json);
    if (why && config && !json)
        putchar('\n');
    if (status == 0 && config)
        status = print_settings(context, json);
    if (status < 0)
        fprintf(stderr, "weft-info: %s\n", weft_last_error());
    weft_close(context);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("weft-info: cannot write the output");
        return 1;
    }
    return status < 0;
}

int main(int argc, char **argv)
{
    bool json = false, config = false, why = false;

    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--json") == 0) {
            json = true;
        } else if (strcmp(argv[i], "--config") == 0) {
            config = true;
        } else if (strcmp(argv[i], "--why") == 0) {
            why = true;
        } else if (strcmp(argv[i], "--version") == 0) {
            return printf("Weft %s\n", weft_version()) < 0;
        } else if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            return fputs(usage, stdout) < 0;
        } else {
            fprintf(stderr, "weft-info: unknown argument '%s'\n%s", argv[i], usage);
            return 2;
        }
    }
    return print_all(json, config, why);
}
