/* Loads and chooses a back end, and turns the card's events into a lasting failure. */
#include "capture/front.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

#include "base/modules.h"
#include "builtin/builtin.h"
#include "capture/settings.h"

static const char *const names[] = {"mlx5", "verbs", "socket"}; /* the best first */
enum { BACKENDS = sizeof(names) / sizeof(names[0]), SOCKET = BACKENDS - 1 };

static const weft_backend_t socket_backend = {WEFT_BACKEND_ABI, weft_socket_open_receiver,
                                              weft_socket_open_transmitter, NULL};

int weft_front_init(weft_front_t *front, const char *interface, const char *const *endpoints,
                    const char *const *settings)
{
    int status = weft_env_init(&front->env, weft_builtin, weft_capture_settings,
                               &(weft_params_t){.settings = settings});

    if (status)
        return status;
    front->site.env = &front->env;
    status = weft_queue_init(&front->queue);
    if (!status)
        status = weft_site_read(&front->site, interface, endpoints);
    if (status)
        weft_front_destroy(front);
    return status;
}

void weft_front_destroy(weft_front_t *front)
{
    for (size_t i = 0; i < sizeof(front->alarms) / sizeof(front->alarms[0]); i++)
        weft_waiter_cancel(&front->alarms[i].waiter);
    weft_env_release_shared(&front->env);
    weft_env_destroy(&front->env);
    weft_queue_destroy(&front->queue);
    free(front->site.endpoints);
}

/* ---- Failures ---- */

int weft_front_fail(weft_front_t *front, int status)
{
    if (!front->failure) {
        front->failure = status;
        snprintf(front->failure_text, sizeof(front->failure_text), "%s", weft_last_error());
    }
    return status;
}

int weft_front_report(weft_front_t *front)
{
    weft_queue_run(&front->queue, true);
    return front->failure ? weft_fail(front->failure, "%s", front->failure_text) : 0;
}

static void alarm_fired(weft_waiter_t *waiter, const weft_event_t *event)
{
    weft_front_t *front = weft_container_of(waiter, weft_alarm_t, waiter)->front;

    if (event->type == WEFT_EVENT_DEVICE_FATAL)
        weft_front_fail(front,
                        weft_fail(-ENODEV, "%s: the card has failed or was removed (see dmesg)",
                                  event->device));
    else
        weft_front_fail(front,
                        weft_fail(-EIO, "%s: a queue of the card has failed: close, and open again",
                                  event->device));
}

/* The card is open for this front alone, so any queue that fails is its own. */
static int watch_card(weft_front_t *front)
{
    static const weft_event_type_t types[] = {WEFT_EVENT_CQ_ERROR, WEFT_EVENT_QP_ERROR};

    for (size_t i = 0; i < sizeof(types) / sizeof(types[0]); i++) {
        front->alarms[i] = (weft_alarm_t){
            {.key = {types[i], NULL, WEFT_ANY_RESOURCE}, .fired = alarm_fired}, front};
        weft_waiter_add(&front->env, &front->queue, &front->alarms[i].waiter);
    }
    return weft_async_start(&front->env);
}

/* ---- Modules ---- */

typedef struct wanted {
    char file[32], path[PATH_MAX];
} wanted_t;

static int match(void *arg, const char *folder, const char *file)
{
    wanted_t *wanted = arg;

    if (strcmp(file, wanted->file) != 0)
        return 0;
    snprintf(wanted->path, sizeof(wanted->path), "%s/%s", folder, file);
    return 1;
}

static int load(weft_env_t *env, const char *name, const weft_backend_t **backend)
{
    wanted_t wanted;
    void *module;
    int status;

    snprintf(wanted.file, sizeof(wanted.file), "weft_capture_%s.so", name);
    status = weft_modules_search(weft_setting_text(env, "WEFT_MODULE_PATH"), match, &wanted);
    if (status >= 0)
        status = weft_module_open(wanted.file, status ? wanted.path : NULL, &module);
    if (status)
        return status;
    *backend = dlsym(module, "weft_capture_backend");
    dlclose(module);
    if (!*backend || (*backend)->abi != WEFT_BACKEND_ABI)
        return weft_fail(-ENOEXEC, "%s is not of this version of Weft: rebuild it", wanted.path);
    return weft_settings_add(&env->settings, (*backend)->settings);
}

/* ---- The choice ---- */

static int try_backend(weft_front_t *front, size_t index,
                       int (*try_open)(weft_front_t *front, const weft_backend_t *backend))
{
    const weft_backend_t *backend = &socket_backend;
    int status = index == SOCKET ? 0 : load(&front->env, names[index], &backend);

    if (!status)
        status = try_open(front, backend);
    if (status) {
        weft_env_release_shared(&front->env);
        return status;
    }
    front->backend = names[index];
    return 0;
}

static void add_reason(weft_front_t *front, const char *name)
{
    size_t used = strlen(front->why);

    if (strstr(front->why, weft_last_error()))
        snprintf(front->why + used, sizeof(front->why) - used, "; %s: likewise", name);
    else
        snprintf(front->why + used, sizeof(front->why) - used, "%s%s: %s", used ? "; " : "", name,
                 weft_last_error());
}

int weft_front_choose(weft_front_t *front,
                      int (*try_open)(weft_front_t *front, const weft_backend_t *backend))
{
    size_t named = weft_setting_number(&front->env, "WEFT_CAPTURE"), index = named ? named - 1 : 0;
    bool curable = false; /* the card is there, and only a limit keeps it out of reach */
    int status;

    while ((status = try_backend(front, index, try_open))) {
        if (named)
            return weft_fail(status, "WEFT_CAPTURE=%s: %s", names[index], weft_last_error());
        if (index == SOCKET)
            return status;
        curable = curable || status == -EPERM || status == -ENOMEM || status == -EACCES;
        add_reason(front, names[index++]);
    }
    if (!front->why[0])
        snprintf(front->why, sizeof(front->why),
                 named ? "WEFT_CAPTURE names it" : "it is the best");
    weft_log(curable ? WEFT_LOG_WARN : WEFT_LOG_INFO, "UDP on %s uses the %s back end: %s",
             front->site.text, front->backend, front->why);
    return index == SOCKET ? 0 : watch_card(front);
}
