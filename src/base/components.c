/* The component table: those built in, then the modules found. */
#include "base/components.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/modules.h"
#include "base/settings.h"

static const char prefix[] = "weft_tl_", suffix[] = ".so";

/* The entry of that name, which it makes if need be. NULL if the table is full. */
static weft_component_t *entry(weft_components_t *components, const char *name, int32_t rank)
{
    weft_component_t *component = components->all;

    for (; component < components->all + components->count; component++)
        if (strcmp(component->name, name) == 0)
            return component;
    if (components->count == WEFT_MAX_COMPONENTS)
        return NULL;
    components->count++;
    snprintf(component->name, sizeof(component->name), "%s", name);
    component->stand_in = (weft_tl_component_t){.name = component->name, .rank = rank};
    component->tl = &component->stand_in;
    return component;
}

static int add_module(void *arg, const char *folder, const char *file)
{
    weft_components_t *components = arg;
    size_t length = strlen(file), around = strlen(prefix) + strlen(suffix);
    weft_component_t *component;
    char name[sizeof(component->name)];

    if (length <= around || length - around >= sizeof(name) ||
        strncmp(file, prefix, strlen(prefix)) != 0 ||
        strcmp(file + length - strlen(suffix), suffix) != 0)
        return 0;
    snprintf(name, sizeof(name), "%.*s", (int)(length - around), file + strlen(prefix));
    component = entry(components, name, INT32_MAX);
    if (!component)
        return weft_fail(-E2BIG, "%s/%s: more than %d components: remove some modules", folder,
                         file, WEFT_MAX_COMPONENTS);
    if (component->path || component->tl->probe)
        return 0; /* the first one found wins */
    if (asprintf(&component->path, "%s/%s", folder, file) < 0) {
        component->path = NULL;
        return weft_fail(-ENOMEM, "out of memory for the component table");
    }
    return 0;
}

int weft_components_find(weft_components_t *components, const weft_builtin_t *builtin,
                         const char *module_path)
{
    for (; builtin->name; builtin++) {
        weft_component_t *component;

        if (builtin->gpu) {
            components->gpus[components->gpu_count++] = builtin->gpu;
            continue;
        }
        component = entry(components, builtin->name, builtin->rank);
        if (builtin->tl)
            component->tl = builtin->tl;
        component->on_request = builtin->on_request;
        component->prefixes = builtin->prefixes;
    }
    return weft_modules_search(module_path, add_module, components);
}

int weft_component_load(weft_component_t *component)
{
    const weft_tl_component_t *tl;
    char file[NAME_MAX];
    int status;

    if (component->tl->probe)
        return 0;
    snprintf(file, sizeof(file), "%s%s%s", prefix, component->name, suffix);
    status = component->module ? 0 : weft_module_open(file, component->path, &component->module);
    if (status)
        return status;
    tl = dlsym(component->module, "weft_tl_component");
    if (!tl)
        return weft_fail(-ENOEXEC, "%s does not export weft_tl_component", component->path);
    if (tl->abi != WEFT_TL_ABI)
        return weft_fail(-ENOEXEC,
                         "%s has interface version %u, and this library has %d: rebuild it",
                         component->path, tl->abi, WEFT_TL_ABI);
    if (!tl->name || strcmp(tl->name, component->name) != 0 || !tl->wire || !tl->wire[0] ||
        strlen(tl->wire) > WEFT_TL_MAX_WIRE || !tl->purpose || !tl->probe || !tl->open)
        return weft_fail(-ENOEXEC, "%s does not describe a whole component named %s",
                         component->path, component->name);
    for (size_t i = 0; i < WEFT_TL_MAX_TABLES; i++)
        if (weft_settings_check_table(tl->settings[i]))
            return weft_fail(-ENOEXEC, "%s: %s", component->path, weft_last_error());
    component->tl = tl;
    return 0;
}

void weft_components_free(weft_components_t *components)
{
    for (size_t i = 0; i < components->count; i++) {
        if (components->all[i].module)
            dlclose(components->all[i].module);
        free(components->all[i].path);
    }
}
