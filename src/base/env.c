/* Sets up and ends a context's environment: the settings of all its components, and their shared
 * objects. */
#include "base/env.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"

typedef struct shared {
    weft_list_t node;
    void *object;
    void (*destroy)(void *object);
    char name[];
} shared_t;

/* ---- Settings ---- */

static int add_tables(weft_env_t *env, const weft_component_t *component)
{
    int status = 0;

    for (size_t i = 0; i < WEFT_TL_MAX_TABLES && !status; i++)
        status = weft_settings_add(&env->settings, component->tl->settings[i]);
    return status;
}

int weft_env_load(weft_env_t *env, weft_component_t *component)
{
    int status = weft_component_load(component);

    return status ? status : add_tables(env, component);
}

/* Loads modules until one has the setting; all of them, for NULL. One that does not load is passed
 * over here, and is reported with the devices if it is wanted. */
static int load_owner(weft_env_t *env, const char *name)
{
    int status = 0;

    for (size_t i = 0; i < env->components.count && !status; i++) {
        weft_component_t *component = &env->components.all[i];

        if (name && weft_settings_find(&env->settings, name))
            break;
        if (component->path && !weft_component_load(component))
            status = add_tables(env, component);
    }
    return status;
}

static bool has_prefix(const char *name, const char *prefix)
{
    return prefix && strncmp(name, prefix, strlen(prefix)) == 0;
}

static bool any_has_prefix(const weft_settings_t *settings, const char *prefix)
{
    const weft_setting_t *setting = settings->first;

    while (setting && !has_prefix(setting->name, prefix))
        setting = weft_setting_next(setting);
    return setting;
}

/* The module of Weft's own that would have the setting, if it were there; or NULL. */
static const char *missing_owner(const weft_env_t *env, const char *name)
{
    for (size_t i = 0; i < env->components.count; i++) {
        const char *const *prefixes = env->components.all[i].prefixes;

        for (size_t j = 0; prefixes && j < WEFT_TL_MAX_TABLES; j++)
            if (has_prefix(name, prefixes[j]) && !any_has_prefix(&env->settings, prefixes[j]))
                return env->components.all[i].name;
    }
    return NULL;
}

/* Checks each value that was given, even for a transport that is excluded. A missing module's are
 * forgiven, so that one file can serve hosts with and without a card. */
static int check_given(weft_env_t *env)
{
    weft_list_each (node, &env->settings.given) {
        const weft_given_t *given = weft_container_of(node, weft_given_t, node);
        int status = load_owner(env, given->name);
        const char *owner;

        if (status)
            return status;
        if (weft_settings_find(&env->settings, given->name))
            continue;
        owner = missing_owner(env, given->name);
        if (owner)
            weft_log(WEFT_LOG_INFO, "%s is ignored, as %s is not available", given->name, owner);
        else if (weft_settings_refuse(&env->settings, given))
            return -EINVAL;
    }
    return 0;
}

static int read_settings(weft_env_t *env, const weft_builtin_t *builtin,
                         const weft_tl_setting_t *more, const weft_params_t *params)
{
    int status = weft_settings_read(&env->settings, params);

    if (status)
        return status;
    weft_log_set_level((weft_log_level_t)weft_setting_number(env, "WEFT_LOG_LEVEL"));
    status =
        weft_components_find(&env->components, builtin, weft_setting_text(env, "WEFT_MODULE_PATH"));
    for (size_t i = 0; i < env->components.count && !status; i++)
        status = add_tables(env, &env->components.all[i]);
    for (size_t i = 0; i < env->components.gpu_count && !status; i++)
        status = weft_settings_add(&env->settings, env->components.gpus[i]->settings);
    if (!status)
        status = weft_settings_add(&env->settings, more);
    return status ? status : check_given(env);
}

static const weft_setting_t *setting_at(const weft_settings_t *settings, size_t index)
{
    const weft_setting_t *setting = settings->first;

    for (; setting && index; index--)
        setting = weft_setting_next(setting);
    return setting;
}

const weft_setting_t *weft_env_setting(weft_env_t *env, size_t index)
{
    const weft_setting_t *setting = setting_at(&env->settings, index);

    if (setting)
        return setting;
    pthread_mutex_lock(&env->listing);
    env->listed = env->listed || load_owner(env, NULL) == 0;
    pthread_mutex_unlock(&env->listing);
    setting = setting_at(&env->settings, index);
    if (!setting)
        weft_set_error("there is no setting number %zu", index);
    return setting;
}

uint64_t weft_setting_number(const weft_env_t *env, const char *name)
{
    const weft_setting_t *setting = weft_settings_find(&env->settings, name);

    return setting ? setting->number : 0;
}

const char *weft_setting_text(const weft_env_t *env, const char *name)
{
    const weft_setting_t *setting = weft_settings_find(&env->settings, name);

    return setting ? setting->text : "";
}

/* ---- Start and end ---- */

int weft_env_init(weft_env_t *env, const weft_builtin_t *builtin, const weft_tl_setting_t *more,
                  const weft_params_t *params)
{
    int status = read_settings(env, builtin, more, params);

    if (!status)
        status = weft_async_init(env);
    if (status) {
        weft_components_free(&env->components);
        weft_settings_free(&env->settings);
        return status;
    }
    pthread_mutex_init(&env->listing, NULL);
    weft_host_init(&env->host);
    weft_events_init(&env->events);
    weft_topology_init(&env->topology);
    weft_list_init(&env->shared);
    return 0;
}

void weft_env_release_shared(weft_env_t *env)
{
    weft_list_each (node, &env->shared) {
        shared_t *shared = weft_container_of(node, shared_t, node);

        shared->destroy(shared->object);
        free(shared);
    }
    weft_list_init(&env->shared);
}

void weft_env_destroy(weft_env_t *env)
{
    weft_async_destroy(env);
    weft_topology_destroy(&env->topology);
    weft_events_destroy(&env->events);
    pthread_mutex_destroy(&env->listing);
    weft_components_free(&env->components);
    weft_settings_free(&env->settings);
}

/* ---- Shared objects ---- */

void *weft_shared_find(weft_env_t *env, const char *name)
{
    weft_list_each (node, &env->shared) {
        shared_t *shared = weft_container_of(node, shared_t, node);

        if (strcmp(shared->name, name) == 0)
            return shared->object;
    }
    return NULL;
}

int weft_shared_add(weft_env_t *env, const char *name, void *object, void (*destroy)(void *object))
{
    size_t size = strlen(name) + 1;
    shared_t *shared = malloc(sizeof(*shared) + size);

    if (!shared)
        return weft_fail(-ENOMEM, "out of memory for %s", name);
    shared->object = object;
    shared->destroy = destroy;
    memcpy(shared->name, name, size);
    weft_list_append(env->shared.next, &shared->node); /* newest first */
    return 0;
}
