/* Every setting that Weft has, and where its value comes from. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/config_file.h"
#include "base/env.h"
#include "base/text.h"
#include "base/value.h"

typedef struct definition {
    const char *name;
    const char *preset;
    weft_value_type_t type;
    const char *help;
} definition_t;

/* clang-format off */
static const definition_t definitions[] = {
    {"WEFT_TLS", "all", {WEFT_VALUE_TEXT, NULL, NULL, NULL},
     "The transports to use, as a list; rc means rc_mlx5 and rc_verbs; ^ excludes"},
    {"WEFT_NET_DEVICES", "all", {WEFT_VALUE_TEXT, NULL, NULL, NULL},
     "The devices to use, as a list of RDMA ports (mlx5_0:1), interface names and IP addresses"},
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
    {"WEFT_ZCOPY_MIN", "16k", {WEFT_VALUE_SIZE, "1", "1t", "off"},
     "The shortest buffer that a card reads or writes in place"},
    {"WEFT_RNDV_MIN", "auto", {WEFT_VALUE_SIZE, "1", "1t", "auto|off"},
     "The shortest message that its receiver reads in place; auto asks the transport"},
    {"WEFT_REG_CACHE", "auto", {WEFT_VALUE_SIZE, "4k", "1t", "auto|off"},
     "The most memory kept registered for reuse; auto is a quarter of ulimit -l, up to 1g"},
    {"WEFT_TAG_MEMORY", "64m", {WEFT_VALUE_SIZE, "64k", "1t", NULL},
     "A worker's memory for tagged messages that come before their receives"},
    {"WEFT_TAG_OFFERS", "4m", {WEFT_VALUE_COUNT, "1k", "1g", NULL},
     "The most tagged messages that may wait in a worker with their data still at the sender"},
    {"WEFT_AM_MEMORY", "auto", {WEFT_VALUE_SIZE, "64k", "1024t", "auto"},
     "A worker's memory for the active messages that are arriving; auto is half of the host's"},
    {"WEFT_ACCEPT_LIMIT", "256k", {WEFT_VALUE_COUNT, "1", "1g", NULL},
     "The most connections that a worker accepts from peers for which it has made no endpoint"},
    {"WEFT_SHM_RING", "auto", {WEFT_VALUE_POWER_OF_TWO, "32k", "16m", "auto"},
     "The shared-memory ring for each peer and direction; auto shrinks it as peers grow"},
    {"WEFT_TCP_PORTS", "", {WEFT_VALUE_PORTS, NULL, NULL, NULL},
     "The ports on which workers may listen, as LOW-HIGH; empty for any"},
    {"WEFT_IB_GID_INDEX", "auto", {WEFT_VALUE_COUNT, "0", "255", "auto"},
     "The GID of RDMA ports; auto prefers RoCE v2 IPv4, global IPv6, link-local, RoCE v1"},
    {"WEFT_IB_PKEY", "auto", {WEFT_VALUE_COUNT, "1", "0xffff", "auto"},
     "The InfiniBand partition, by its key; auto prefers one of which the port is a full member"},
    {"WEFT_IB_PKEY_INDEX", "auto", {WEFT_VALUE_COUNT, "0", "65535", "auto"},
     "The InfiniBand partition, by its index in the port's table"},
    {"WEFT_IB_SL", "0", {WEFT_VALUE_COUNT, "0", "15", NULL},
     "The service level of RDMA traffic"},
    {"WEFT_IB_TRAFFIC_CLASS", "auto", {WEFT_VALUE_COUNT, "0", "255", "auto"},
     "The traffic class (DSCP times 4, plus ECN); on RoCE v2, auto is the port's own or 106"},
    {"WEFT_IB_RELAXED_ORDERING", "on", {WEFT_VALUE_SWITCH, NULL, NULL, NULL},
     "Whether to ask that a card's writes to registered regions may pass each other on the bus"},
    {"WEFT_RC_RX_BUFFERS", "auto", {WEFT_VALUE_POWER_OF_TWO, "16", "16k", "auto"},
     "A worker's shared receive buffers; auto fits the locked-memory limit"},
    {"WEFT_RC_TX_BUFFERS", "auto", {WEFT_VALUE_POWER_OF_TWO, "8", "16k", "auto"},
     "A worker's buffers for copied sends; auto fits the locked-memory limit"},
    {"WEFT_RC_TX_DEPTH", "64", {WEFT_VALUE_POWER_OF_TWO, "16", "4k", NULL},
     "The sends that one queue pair may have in flight"},
    {"WEFT_RC_WINDOW", "auto", {WEFT_VALUE_POWER_OF_TWO, "4", "16k", "auto"},
     "The segments that a peer may send before it needs a grant; auto is half the buffers"},
    {"WEFT_RC_ACK_TIMEOUT", "1s", {WEFT_VALUE_TIME, "1ms", "1h", NULL},
     "How long the card waits for an acknowledgement before each of its 6 retries"},
    {"WEFT_MLX5_DEVX", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 is to make its queues by firmware commands (DevX)"},
    {"WEFT_MLX5_NO_DBR", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 is to do without doorbell records; auto does if it has no BlueFlame"},
    {"WEFT_MLX5_ODP", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "On-demand paging on rc_mlx5: on pins nothing; auto pins regions up to ulimit -l"},
    {"WEFT_MLX5_CONFIDENTIAL", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 lets the card touch only shared memory; auto if the card needs that"},
    {"WEFT_MLX5_ASYNC", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 is to ask the firmware about queue pairs without waiting"},
    {"WEFT_MLX5_EXPORT", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 is to share firmware objects between processes"},
    {"WEFT_XRC_FILE", "", {WEFT_VALUE_TEXT, NULL, NULL, NULL},
     "The file by which a host's processes share an XRC domain; empty for one for each user"},
    {"WEFT_CAPTURE", "auto", {WEFT_VALUE_CHOICE, NULL, NULL, "auto|mlx5|verbs|socket"},
     "The back end of UDP captures and senders; auto takes the first of these that opens"},
};
/* clang-format on */

enum { COUNT = sizeof(definitions) / sizeof(*definitions) };

static const char file_setting[] = "WEFT_CONFIG_FILE";

/* The setting that "NAME=value" or "NAME" is about, or COUNT. */
static size_t find(const char *assignment)
{
    size_t length = strcspn(assignment, "="), i = 0;

    while (i < COUNT &&
           (strncmp(definitions[i].name, assignment, length) != 0 || definitions[i].name[length]))
        i++;
    return i;
}

static void explain_unknown(const char *assignment)
{
    char name[64];
    weft_nearest_t nearest = {.word = name};

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(assignment, "="), assignment);
    for (size_t i = 0; i < COUNT; i++)
        weft_nearest_offer(&nearest, definitions[i].name);
    weft_set_error("%s is not a setting; the nearest is %s (weft-info --config lists them all)",
                   name, nearest.best);
}

void weft_settings_warn_of_unknown(void)
{
    for (char **variable = environ; variable && *variable; variable++) {
        if (strncasecmp(*variable, "WEFT_", 5) == 0 && find(*variable) == COUNT) {
            explain_unknown(*variable);
            weft_log(WEFT_LOG_WARN, "%s", weft_last_error());
        }
    }
}

/* A setting's text, before it is checked. */
typedef struct given {
    const char *text; /* NULL if it was not given */
    const char *source;
    uint32_t line;
} given_t;

static bool is_blank(const char *text)
{
    return !text || !text[strspn(text, " \t\r\n")];
}

/* An empty value stands for the default, as shells make it hard to tell from no value. */
static int assign(weft_setting_t *setting, const definition_t *definition, given_t given)
{
    size_t length;

    if (is_blank(given.text))
        given = (given_t){definition->preset, "default", 0};
    while (isspace((unsigned char)*given.text))
        given.text++;
    for (length = strlen(given.text); length && isspace((unsigned char)given.text[length - 1]);)
        length--;
    *setting = (weft_setting_t){
        definition->name, definition->help, given.source, strndup(given.text, length), 0,
        given.line};
    if (!setting->text)
        return weft_fail(-ENOMEM, "out of memory for the settings");
    if (weft_value_parse(&definition->type, setting->text, &setting->number))
        return weft_fail(-EINVAL, "%s=%.100s (from the %s): %s", setting->name, setting->text,
                         given.source, weft_last_error());
    return 0;
}

static void take_line(void *arg, uint32_t line, const char *name, const char *value)
{
    given_t *given = arg;
    const char *path = given[find(file_setting)].text;
    size_t i = find(name);

    if (i == COUNT) {
        explain_unknown(name);
        weft_log(WEFT_LOG_WARN, "%s:%u: %s", path, line, weft_last_error());
    } else if (strcmp(name, file_setting) == 0) {
        weft_log(WEFT_LOG_WARN, "%s:%u: a file cannot name another: join the two", path, line);
    } else if (!given[i].text || given[i].line) {
        given[i] = (given_t){value, "file", line};
    }
}

static int gather(given_t given[COUNT], const char *const *overrides, char **file)
{
    const char *path;

    for (size_t i = 0; i < COUNT; i++) {
        const char *text = secure_getenv(definitions[i].name);

        given[i] = (given_t){is_blank(text) ? NULL : text, "environment", 0};
    }
    for (; overrides && *overrides; overrides++) {
        size_t i = find(*overrides);
        const char *equals = strchr(*overrides, '=');

        if (!equals)
            return weft_fail(-EINVAL, "the setting '%.100s' is not NAME=value", *overrides);
        if (i == COUNT) {
            explain_unknown(*overrides);
            return -EINVAL;
        }
        given[i] = (given_t){equals + 1, "program", 0};
    }
    path = given[find(file_setting)].text;
    return is_blank(path) ? 0 : weft_config_file_read(path, file, take_line, given);
}

/* An error about a setting starts with its name. */
static void locate(const weft_settings_t *settings, const char *path)
{
    const char *error = weft_last_error();
    char name[64];
    size_t i;

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(error, "=: "), error);
    i = find(name);
    if (i < COUNT && settings->all[i].line)
        weft_set_error("%s:%u: %s", path, settings->all[i].line, weft_last_error());
}

void weft_settings_locate_error(const weft_settings_t *settings)
{
    locate(settings, settings->all[find(file_setting)].text);
}

int weft_settings_read(weft_settings_t *settings, const char *const *overrides)
{
    given_t given[COUNT];
    char *file = NULL;
    int status;

    settings->count = COUNT;
    settings->all = calloc(COUNT, sizeof(*settings->all));
    if (!settings->all)
        return weft_fail(-ENOMEM, "out of memory for the settings");
    status = gather(given, overrides, &file);
    for (size_t i = 0; i < COUNT && !status; i++)
        status = assign(&settings->all[i], &definitions[i], given[i]);
    if (status) {
        locate(settings, given[find(file_setting)].text);
        weft_settings_free(settings);
    }
    free(file);
    return status;
}

void weft_settings_free(weft_settings_t *settings)
{
    for (size_t i = 0; i < settings->count; i++)
        free(settings->all[i].text);
    free(settings->all);
}

uint64_t weft_setting_number(const weft_env_t *env, const char *name)
{
    size_t i = find(name);

    return i < COUNT ? env->settings.all[i].number : 0;
}

const char *weft_setting_text(const weft_env_t *env, const char *name)
{
    size_t i = find(name);

    return i < COUNT ? env->settings.all[i].text : "";
}
