/* Sets up and ends a context's environment, and keeps the objects that components share. */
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

int weft_env_init(weft_env_t *env, const char *const *overrides)
{
    int status = weft_settings_read(&env->settings, overrides);

    if (status)
        return status;
    weft_log_set_level((weft_log_level_t)weft_setting_number(env, "WEFT_LOG_LEVEL"));
    weft_settings_warn_of_unknown();
    status = weft_async_init(env);
    if (status) {
        weft_settings_free(&env->settings);
        return status;
    }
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
    weft_settings_free(&env->settings);
}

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
