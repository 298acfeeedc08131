/* UCX's variables, as defaults for Weft's settings. docs/ucx.md has the same table. */
#include "ucp/config.h"

#include <stdlib.h>
#include <string.h>

#include "crowd/crowd.h"
#include "ucp/status.h"
#include "ucp/values.h"

static const struct variable {
    const char *name, *setting;
    void (*rewrite)(const char *value, FILE *out);
} variables[] = {
    {"TLS", "WEFT_TLS", ucx_value_transports},
    {"NET_DEVICES", "WEFT_NET_DEVICES", ucx_value_devices},
    {"LOG_LEVEL", "WEFT_LOG_LEVEL", ucx_value_level},
    {"RNDV_THRESH", "WEFT_RNDV_MIN", ucx_value_threshold},
    {"ZCOPY_THRESH", "WEFT_ZCOPY_MIN", ucx_value_threshold},
    {"IB_GID_INDEX", "WEFT_IB_GID_INDEX", ucx_value_same},
    {"IB_PKEY", "WEFT_IB_PKEY", ucx_value_same},
    {"IB_SL", "WEFT_IB_SL", ucx_value_same},
    {"IB_TRAFFIC_CLASS", "WEFT_IB_TRAFFIC_CLASS", ucx_value_same},
    {"IB_PCI_RELAXED_ORDERING", "WEFT_IB_RELAXED_ORDERING", ucx_value_switch},
    {"RC_TIMEOUT", "WEFT_RC_ACK_TIMEOUT", ucx_value_time},
    {"KEEPALIVE_INTERVAL", "WEFT_PEER_TIMEOUT", ucx_value_time},
    {"RCACHE_MAX_SIZE", "WEFT_REG_CACHE", ucx_value_limit},
    {"TCP_PORT_RANGE", "WEFT_TCP_PORTS", ucx_value_ports},
    {"MODULE_DIR", "WEFT_MODULE_PATH", ucx_value_same},
};

enum { COUNT = sizeof(variables) / sizeof(*variables), MAX_CROWD_DEFAULTS = 8 };

struct ucp_config {
    char *values[COUNT]; /* as UCX spells them; or NULL */
};

static ucs_status_t set(ucp_config_t *config, size_t index, const char *value)
{
    char *copy = strdup(value);

    if (!copy)
        return UCS_ERR_NO_MEMORY;
    free(config->values[index]);
    config->values[index] = copy;
    return UCS_OK;
}

static void release(ucp_config_t *config)
{
    for (size_t i = 0; config && i < COUNT; i++)
        free(config->values[i]);
    free(config);
}

/* A library's own prefix wins, as in OMPI_UCX_TLS; older versions of UCX put it second. */
static const char *look_up(const char *prefix, const char *name)
{
    const char *value = NULL;
    char full[256];

    if (prefix && *prefix) {
        snprintf(full, sizeof(full), "%s_UCX_%s", prefix, name);
        value = getenv(full);
        snprintf(full, sizeof(full), "UCX_%s_%s", prefix, name);
        value = value ? value : getenv(full);
    }
    snprintf(full, sizeof(full), "UCX_%s", name);
    return value ? value : getenv(full);
}

ucs_status_t ucp_config_read(const char *prefix, const char *filename, ucp_config_t **result)
{
    ucp_config_t *config = calloc(1, sizeof(*config));

    (void)filename; /* UCX reads no such file either */
    if (!config)
        return UCS_ERR_NO_MEMORY;
    for (size_t i = 0; i < COUNT; i++) {
        const char *value = look_up(prefix, variables[i].name);

        if (value && *value && set(config, i, value)) {
            release(config);
            return UCS_ERR_NO_MEMORY;
        }
    }
    *result = config;
    return UCS_OK;
}

void ucp_config_release(ucp_config_t *config)
{
    release(config);
}

ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value)
{
    for (size_t i = 0; i < COUNT; i++)
        if (strcmp(variables[i].name, name) == 0)
            return set(config, i, value);
    return UCS_OK; /* it tunes something that only UCX has */
}

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t flags)
{
    if (flags & UCS_CONFIG_PRINT_HEADER)
        fprintf(stream, "#\n# %s\n#\n", title);
    for (size_t i = 0; flags & UCS_CONFIG_PRINT_CONFIG && i < COUNT; i++) {
        if (flags & UCS_CONFIG_PRINT_DOC)
            fprintf(stream, "# The default of %s\n", variables[i].setting);
        fprintf(stream, "UCX_%s=%s\n", variables[i].name,
                config->values[i] ? config->values[i] : "");
    }
}

/* Makes "WEFT_NAME=value", or leaves NULL where Weft's default or its own variable holds. */
static ucs_status_t translate(const struct variable *variable, const char *value, char **text)
{
    const char *own = getenv(variable->setting);
    size_t length;
    FILE *out;

    if (!value || (own && *own))
        return UCS_OK;
    out = open_memstream(text, &length);
    if (!out)
        return UCS_ERR_NO_MEMORY;
    fprintf(out, "%s=", variable->setting);
    variable->rewrite(value, out);
    if (fclose(out))
        return UCS_ERR_NO_MEMORY;
    if (length == strlen(variable->setting) + 1) {
        free(*text);
        *text = NULL;
    }
    return UCS_OK;
}

/* The user knows UCX's name for a setting that an error names. */
static void name_sources(const ucp_config_t *config, char *const texts[COUNT])
{
    for (size_t i = 0; i < COUNT; i++)
        if (texts[i] && strstr(weft_last_error(), variables[i].setting))
            weft_set_error("UCX_%s=%.100s stands for %.100s, and: %s", variables[i].name,
                           config->values[i], texts[i], weft_last_error());
}

static ucs_status_t open_with(const ucp_config_t *config, weft_context_t **context)
{
    const char *defaults[MAX_CROWD_DEFAULTS + COUNT + 1] = {NULL};
    const char *const *crowd = weft_crowd_defaults();
    char *texts[COUNT] = {NULL};
    ucs_status_t result = UCS_OK;
    size_t count = 0;

    while (*crowd && count < MAX_CROWD_DEFAULTS)
        defaults[count++] = *crowd++;
    for (size_t i = 0; i < COUNT && !result; i++) {
        result = translate(&variables[i], config->values[i], &texts[i]);
        if (texts[i])
            defaults[count++] = texts[i];
    }
    if (!result) {
        int status =
            weft_open(&(weft_params_t){sizeof(weft_params_t), .defaults = defaults}, context);

        if (status)
            name_sources(config, texts);
        result = ucx_status(status);
    }
    for (size_t i = 0; i < COUNT; i++)
        free(texts[i]);
    return result;
}

ucs_status_t ucx_config_open(const ucp_config_t *config, weft_context_t **context)
{
    ucp_config_t *own = NULL;
    ucs_status_t status = config ? UCS_OK : ucp_config_read(NULL, NULL, &own);

    if (!status)
        status = open_with(config ? config : own, context);
    ucp_config_release(own);
    return status;
}
