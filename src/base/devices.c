/* Asks each allowed component for its devices, and explains a choice that cannot work. */
#include "base/devices.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/env.h"
#include "base/text.h"

typedef struct search {
    weft_tl_probe_t probe;
    weft_devices_t *devices;
    const weft_component_t *component; /* the one being asked */
    bool out_of_memory;
} search_t;

weft_tl_device_t *weft_tl_device_add(weft_tl_probe_t *probe, const char *name)
{
    search_t *search = weft_container_of(probe, search_t, probe);
    weft_devices_t *devices = search->devices;
    weft_tl_device_t **all = realloc(devices->all, (devices->count + 1) * sizeof(void *));
    weft_tl_device_t *device = all ? calloc(1, sizeof(*device)) : NULL;
    size_t place = devices->count;

    if (all)
        devices->all = all;
    if (!device) {
        search->out_of_memory = true;
        weft_set_error("out of memory for the device table");
        return NULL;
    }
    device->component = search->component->tl;
    snprintf(device->name, sizeof(device->name), "%s", name);
    for (; place > 0 && all[place - 1]->component->rank > device->component->rank; place--)
        all[place] = all[place - 1];
    all[place] = device;
    devices->count++;
    return device;
}

bool weft_tl_device_wanted(weft_tl_probe_t *probe, const char *name)
{
    bool wanted = false;

    for (size_t i = 0; i < probe->wanted_count; i++)
        if (strcmp(probe->wanted[i], name) == 0)
            wanted = probe->matched[i] = true;
    return wanted;
}

void weft_device_append_name(char *text, size_t size, const weft_tl_device_t *device)
{
    weft_append(text, size, "%s%s%s", device->component->name, device->name[0] ? " on " : "",
                device->name);
}

static void add_unusable(search_t *search, const weft_component_t *component, const char *why)
{
    weft_tl_device_t *device;

    search->component = component;
    device = weft_tl_device_add(&search->probe, "");
    if (device)
        snprintf(device->why, sizeof(device->why), "%s", why);
}

/* Asks the components that WEFT_TLS allows, or else those that it excludes. */
static void ask(search_t *search, bool allowed)
{
    weft_components_t *components = search->devices->components;

    for (size_t i = 0; i < components->count; i++) {
        weft_component_t *component = &components->all[i];

        if (component->allowed != allowed)
            continue;
        search->component = component;
        if (weft_env_load(search->probe.env, component) || component->tl->probe(&search->probe))
            add_unusable(search, component, weft_last_error());
    }
}

/* Appends the usable devices of a component (of all, for NULL), or the others with their reasons.
 * Returns their number. */
static size_t list(const weft_devices_t *devices, const weft_component_t *component, bool usable,
                   char text[WEFT_MAX_ERROR])
{
    size_t count = 0;

    for (size_t i = 0; i < devices->count; i++) {
        const weft_tl_device_t *device = devices->all[i];

        if (weft_device_usable(device) != usable ||
            (component && device->component != component->tl))
            continue;
        weft_append(text, WEFT_MAX_ERROR, "%s", count++ ? "; " : "");
        weft_device_append_name(text, WEFT_MAX_ERROR, device);
        if (!usable)
            weft_append(text, WEFT_MAX_ERROR, " (%s)", device->why);
    }
    return count;
}

/* Adds to the last error what the user could have chosen. Every component has been asked. */
static int explain(const weft_devices_t *devices, int status)
{
    char usable[WEFT_MAX_ERROR] = "", others[WEFT_MAX_ERROR] = "";

    list(devices, NULL, true, usable);
    list(devices, NULL, false, others);
    return weft_fail(status, "%s. Available: %s%s%s", weft_last_error(),
                     usable[0] ? usable : "none", others[0] ? ". Not available: " : "", others);
}

static const char *first_unmatched(const weft_tl_probe_t *probe)
{
    for (size_t i = 0; i < probe->wanted_count; i++)
        if (!probe->matched[i])
            return probe->wanted[i];
    return NULL;
}

static int refuse_device(const weft_devices_t *devices, const char *name)
{
    weft_nearest_t nearest = {.word = name};

    for (size_t i = 0; i < devices->count; i++)
        if (devices->all[i]->name[0])
            weft_nearest_offer(&nearest, devices->all[i]->name);
    weft_set_error("WEFT_NET_DEVICES: '%.100s' is no RDMA port, interface or address of this host",
                   name);
    if (nearest.best)
        weft_set_error("%s; the nearest is '%s'", weft_last_error(), nearest.best);
    return explain(devices, -ENODEV);
}

static void release(weft_tl_device_t *device)
{
    if (device->component->release && device->data)
        device->component->release(device);
    free(device);
}

/* Leaves one entry for each excluded component, whatever was learnt about it. */
static void mark_excluded(search_t *search)
{
    weft_devices_t *devices = search->devices;

    for (size_t i = 0; i < devices->components->count; i++) {
        const weft_component_t *component = &devices->components->all[i];
        size_t kept = 0;

        if (component->allowed)
            continue;
        for (size_t j = 0; j < devices->count; j++) {
            if (devices->all[j]->component == component->tl)
                release(devices->all[j]);
            else
                devices->all[kept++] = devices->all[j];
        }
        devices->count = kept;
        add_unusable(search, component,
                     component->on_request ? "it is used only when WEFT_TLS names it"
                                           : "WEFT_TLS excludes it");
    }
}

static void warn_of_missing(const weft_devices_t *devices)
{
    for (size_t i = 0; i < devices->components->count; i++) {
        const weft_component_t *component = &devices->components->all[i];
        char text[WEFT_MAX_ERROR] = "";

        if (component->named && !list(devices, component, true, text)) {
            list(devices, component, false, text);
            weft_log(WEFT_LOG_WARN, "WEFT_TLS names a transport that is not available: %s", text);
        }
    }
}

static int search_all(search_t *search, const char *choice)
{
    weft_devices_t *devices = search->devices;
    char text[WEFT_MAX_ERROR] = "";
    int status = weft_components_choose(devices->components, choice);

    if (status)
        weft_append(text, sizeof(text), "%s", weft_last_error());
    ask(search, true);
    if (!status && search->probe.refusal[0])
        return weft_fail(-EOPNOTSUPP, "%s", search->probe.refusal);
    if (!status && !list(devices, NULL, true, text)) {
        weft_append(text, sizeof(text), "WEFT_TLS=%.200s leaves no usable transport", choice);
        status = -ENODEV;
    }
    /* A device of an excluded transport is no mistake, so that one list can serve every job. */
    if (status || first_unmatched(&search->probe))
        ask(search, false);
    if (status)
        return explain(devices, weft_fail(status, "%s", text));
    if (first_unmatched(&search->probe))
        return refuse_device(devices, first_unmatched(&search->probe));
    mark_excluded(search);
    warn_of_missing(devices);
    return 0;
}

int weft_devices_open(weft_devices_t *devices, weft_env_t *env)
{
    const char *wanted = weft_setting_text(env, "WEFT_NET_DEVICES");
    search_t search = {.probe.env = env, .devices = devices};
    weft_tl_probe_t *probe = &search.probe;
    int status = 0;

    devices->components = &env->components;
    probe->wanted = weft_split(strcasecmp(wanted, "all") == 0 ? "" : wanted, &probe->wanted_count);
    probe->matched = calloc(probe->wanted_count + 1, sizeof(bool));
    if (probe->wanted && probe->matched)
        status = search_all(&search, weft_setting_text(env, "WEFT_TLS"));
    if (!probe->wanted || !probe->matched || search.out_of_memory)
        status = weft_fail(-ENOMEM, "out of memory for the device table");
    free(probe->matched);
    free(probe->wanted);
    return status;
}

void weft_devices_close(weft_devices_t *devices, weft_env_t *env)
{
    while (devices->count)
        release(devices->all[--devices->count]);
    free(devices->all);
    weft_env_release_shared(env);
}
