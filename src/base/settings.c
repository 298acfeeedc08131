/* The library's general settings, and where the value of any setting comes from. */
#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <weft/tl/log.h>

#include "base/config_file.h"
#include "base/text.h"
#include "base/value.h"

/* clang-format off */
static const weft_tl_setting_t definitions[] = {
    {"WEFT_TLS", "all", {WEFT_VALUE_TEXT, NULL, NULL, NULL},
     "The transports to use, as a list; rc means rc_mlx5 and rc_verbs; ^ excludes"},
    {"WEFT_NET_DEVICES", "all", {WEFT_VALUE_TEXT, NULL, NULL, NULL},
     "The devices to use, as a list of RDMA ports (mlx5_0:1), interface names and IP addresses"},
    {"WEFT_TCP_PORTS", "", {WEFT_VALUE_PORTS, NULL, NULL, NULL},
     "The ports on which workers may listen, as LOW-HIGH; empty for any"},
    {"WEFT_LOG_LEVEL", "warn", {WEFT_VALUE_CHOICE, NULL, NULL, "error|warn|info|debug"},
     "What is logged to stderr"},
    {"WEFT_STATS", "0", {WEFT_VALUE_SWITCH, NULL, NULL, NULL},
     "Whether each endpoint prints its counters to stderr when it is closed"},
    {"WEFT_CONFIG_FILE", "", {WEFT_VALUE_TEXT, NULL, NULL, NULL},
     "A file of NAME=value lines, for the settings that the environment does not have"},
    {"WEFT_MODULE_PATH", "", {WEFT_VALUE_TEXT, NULL, NULL, NULL},
     "Folders, separated by colons, to search first for weft_tl_NAME.so"},
    {"WEFT_PEER_TIMEOUT", "30s", {WEFT_VALUE_TIME, "10ms", "24h", "off"},
     "How long a peer may be silent before its endpoints fail"},
    {"WEFT_CLOSE_TIMEOUT", "1s", {WEFT_VALUE_TIME, "1ms", "1h", NULL},
     "How long each of the two steps of closing a connection may take"},
    {"WEFT_BACKGROUND", "on", {WEFT_VALUE_SWITCH, NULL, NULL, NULL},
     "Whether a thread of Weft's connects and moves data while the program makes no progress"},
    {"WEFT_MAX_LANES", "8", {WEFT_VALUE_COUNT, "1", "8", NULL},
     "The most cards or interfaces that an endpoint uses; 1 turns striping and failover off"},
    {"WEFT_ZCOPY_MIN", "16k", {WEFT_VALUE_SIZE, "1", "1t", "off"},
     "The shortest buffer that a card reads or writes in place"},
    {"WEFT_RNDV_MIN", "auto", {WEFT_VALUE_SIZE, "1", "1t", "auto|off"},
     "The shortest message that its receiver reads in place; auto asks the transport"},
    {"WEFT_REG_CACHE", "auto", {WEFT_VALUE_SIZE, "4k", "1t", "auto|off"},
     "The most memory kept registered for reuse; auto is a quarter of ulimit -l, up to 1g"},
    {"WEFT_TAG_MEMORY", "64m", {WEFT_VALUE_SIZE, "64k", "1t", NULL},
     "A worker's memory for tagged messages that come before their receives"},
    {"WEFT_TAG_RTS_LIMIT", "4m", {WEFT_VALUE_COUNT, "1k", "1g", NULL},
     "The most tagged messages that may wait in a worker with their data still at the sender"},
    {"WEFT_AM_MEMORY", "auto", {WEFT_VALUE_SIZE, "64k", "1024t", "auto"},
     "A worker's memory for the active messages that are arriving; auto is half of the host's"},
    {"WEFT_ACCEPT_LIMIT", "256k", {WEFT_VALUE_COUNT, "1", "1g", NULL},
     "The most connections that a worker accepts from peers for which it has made no endpoint"},
    {0},
};
/* clang-format on */

static const char file_setting[] = "WEFT_CONFIG_FILE", prefix[] = "WEFT_";

/* ---- What was given ---- */

static bool is_blank(const char *text)
{
    return !text[strspn(text, " \t\r\n")];
}

/* The name ends at its '=', if it has one. */
static int give(weft_settings_t *settings, const char *name, const char *text, weft_source_t source,
                uint32_t line)
{
    size_t name_length = strcspn(name, "="), length;
    weft_given_t *given;

    while (isspace((unsigned char)*text))
        text++;
    for (length = strlen(text); length && isspace((unsigned char)text[length - 1]);)
        length--;
    given = calloc(1, sizeof(*given) + name_length + length + 2);
    if (!given)
        return weft_fail(-ENOMEM, "out of memory for the settings");
    given->name = memcpy(given + 1, name, name_length);
    given->text = memcpy((char *)(given + 1) + name_length + 1, text, length);
    given->source = source;
    given->line = line;
    weft_list_append(&settings->given, &given->node);
    return 0;
}

/* The last word of the strongest source, or NULL. An empty variable counts as none, as shells make
 * the two hard to tell apart. */
static const weft_given_t *strongest(const weft_settings_t *settings, const char *name)
{
    const weft_given_t *best = NULL;

    weft_list_each (node, &settings->given) {
        const weft_given_t *given = weft_container_of(node, weft_given_t, node);

        if (strcmp(given->name, name) == 0 && (!best || given->source >= best->source) &&
            (given->source != WEFT_FROM_ENVIRONMENT || !is_blank(given->text)))
            best = given;
    }
    return best;
}

static int take_environment(weft_settings_t *settings)
{
    int status = 0;

    /* A set-user-ID program must not obey its caller's environment. */
    if (getauxval(AT_SECURE))
        return 0;
    for (char **variable = environ; variable && *variable && !status; variable++) {
        const char *equals = strchr(*variable, '=');

        if (equals && strncasecmp(*variable, prefix, strlen(prefix)) == 0)
            status = give(settings, *variable, equals + 1, WEFT_FROM_ENVIRONMENT, 0);
    }
    return status;
}

static int take_list(weft_settings_t *settings, const char *const *list, weft_source_t source)
{
    int status = 0;

    for (; list && *list && !status; list++) {
        const char *equals = strchr(*list, '=');

        if (!equals)
            return weft_fail(-EINVAL, "the setting '%.100s' is not NAME=value", *list);
        status = give(settings, *list, equals + 1, source, 0);
    }
    return status;
}

static int take_line(void *arg, uint32_t line, const char *name, const char *value)
{
    weft_settings_t *settings = arg;

    if (strcmp(name, file_setting) != 0)
        return give(settings, name, value, WEFT_FROM_FILE, line);
    weft_log(WEFT_LOG_WARN, "%s:%u: a file cannot name another: join the two", settings->path,
             line);
    return 0;
}

static int take_file(weft_settings_t *settings)
{
    const weft_given_t *path = strongest(settings, file_setting);

    if (!path || is_blank(path->text))
        return 0;
    settings->path = path->text;
    return weft_config_file_read(path->text, take_line, settings);
}

/* ---- What is defined ---- */

const weft_setting_t *weft_settings_find(const weft_settings_t *settings, const char *name)
{
    const weft_setting_t *setting = settings->first;

    while (setting && strcmp(setting->name, name) != 0)
        setting = weft_setting_next(setting);
    return setting;
}

/* An empty value stands for the default. */
static int define(weft_settings_t *settings, const weft_tl_setting_t *row)
{
    static const char *const sources[] = {"program", "file", "environment", "program"};
    const weft_given_t *given = strongest(settings, row->name);
    weft_setting_t made = {row->name, row->help, "default", row->preset, 0, 0, NULL}, *setting;

    if (given && !is_blank(given->text)) {
        made.source = sources[given->source];
        made.text = given->text;
        made.line = given->line;
    }
    if (weft_value_parse(&row->type, made.text, &made.number)) {
        weft_set_error("%s=%.100s (from the %s): %s", made.name, made.text, made.source,
                       weft_last_error());
        return made.line
                   ? weft_fail(-EINVAL, "%s:%u: %s", settings->path, made.line, weft_last_error())
                   : -EINVAL;
    }
    setting = malloc(sizeof(*setting));
    if (!setting)
        return weft_fail(-ENOMEM, "out of memory for the settings");
    *setting = made;
    __atomic_store_n(settings->end, setting, __ATOMIC_RELEASE); /* pairs with weft_setting_next() */
    settings->end = &setting->next;
    return 0;
}

int weft_settings_add(weft_settings_t *settings, const weft_tl_setting_t *table)
{
    int status = 0;

    for (; table && table->name && !status; table++)
        if (!weft_settings_find(settings, table->name))
            status = define(settings, table);
    return status;
}

int weft_settings_check_table(const weft_tl_setting_t *table)
{
    uint64_t number;

    for (; table && table->name; table++) {
        if (strncmp(table->name, prefix, strlen(prefix)) != 0 || !table->preset || !table->help)
            return weft_fail(-ENOEXEC, "its setting %s needs the prefix %s, a default and help",
                             table->name, prefix);
        if (weft_value_parse(&table->type, table->preset, &number))
            return weft_fail(-ENOEXEC, "the default of its setting %s is wrong: %s", table->name,
                             weft_last_error());
    }
    return 0;
}

int weft_settings_read(weft_settings_t *settings, const weft_params_t *params)
{
    int status;

    *settings = (weft_settings_t){.end = &settings->first};
    weft_list_init(&settings->given);
    status = take_environment(settings);
    if (!status)
        status = take_list(settings, params->settings, WEFT_FROM_PROGRAM);
    if (!status)
        status = take_list(settings, params->defaults, WEFT_FROM_PROGRAM_DEFAULTS);
    if (!status)
        status = take_file(settings);
    return status ? status : weft_settings_add(settings, definitions);
}

void weft_settings_free(weft_settings_t *settings)
{
    while (settings->first) {
        weft_setting_t *setting = settings->first;

        settings->first = setting->next;
        free(setting);
    }
    weft_list_each (node, &settings->given)
        free(weft_container_of(node, weft_given_t, node));
}

/* ---- Errors ---- */

int weft_settings_refuse(const weft_settings_t *settings, const weft_given_t *given)
{
    char name[64];
    weft_nearest_t nearest = {.word = name};

    snprintf(name, sizeof(name), "%s", given->name);
    for (const weft_setting_t *known = settings->first; known; known = weft_setting_next(known))
        weft_nearest_offer(&nearest, known->name);
    weft_set_error("%s is not a setting; the nearest is %s (weft-info --config lists them all)",
                   name, nearest.best);
    if (given->source == WEFT_FROM_PROGRAM || given->source == WEFT_FROM_PROGRAM_DEFAULTS)
        return -EINVAL;
    if (given->line)
        weft_set_error("%s:%u: %s", settings->path, given->line, weft_last_error());
    weft_log(WEFT_LOG_WARN, "%s", weft_last_error());
    return 0;
}

/* An error about a setting starts with its name. */
void weft_settings_locate_error(const weft_settings_t *settings)
{
    const char *error = weft_last_error();
    const weft_setting_t *setting;
    char name[64];

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(error, "=: "), error);
    setting = weft_settings_find(settings, name);
    if (setting && setting->line)
        weft_set_error("%s:%u: %s", settings->path, setting->line, weft_last_error());
}
