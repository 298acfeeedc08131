/*
 * Takes calls on the event thread, and shows them to the application in its progress.
 *
 * The dispatcher's lock guards listeners and callers, since any worker may accept a caller.
 */
#include "core/wireup/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "core/wireup/greeting.h"
#include "ip/door.h"
#include "ip/line.h"
#include "ip/resolve.h"

enum { DEFAULT_BACKLOG = 128 };

struct weft_listener {
    weft_worker_t *worker;
    weft_list_t node;
    weft_listener_params_t params;
    weft_door_t door;
    weft_task_t task;
    weft_list_t unseen, seen;
    uint32_t count; /* on those two */
    char name[WEFT_IP_HOST_PORT];
};

typedef struct caller {
    weft_caller_t shown;
    weft_env_t *env;
    weft_listener_t *listener; /* NULL once that is destroyed */
    weft_list_t node;
    bool seen;
    weft_line_t line;
    weft_ip_sockaddr_t address;
    char name[WEFT_IP_HOST_PORT];
    uint64_t private_data[];
} caller_t;

typedef struct worker_state {
    weft_list_t listeners, orphans;
} worker_state_t;

extern weft_protocol_t weft_listener_protocol;

static worker_state_t *state_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_listener_protocol);
}

static caller_t *caller_of(weft_list_t *node)
{
    return weft_container_of(node, caller_t, node);
}

/* ---- Callers ---- */

static void count(weft_listener_t *listener, int change)
{
    listener->count += (uint32_t)change;
    weft_door_hold(&listener->door, listener->count >= listener->params.backlog);
}

int weft_caller_take(weft_caller_t *shown)
{
    caller_t *caller = (caller_t *)shown;
    int fd;

    weft_async_lock(caller->env);
    fd = weft_line_release(&caller->line);
    weft_list_remove(&caller->node);
    if (caller->listener)
        count(caller->listener, -1);
    weft_async_unlock(caller->env);
    free(caller);
    return fd;
}

void weft_caller_reject(weft_caller_t *caller, const char *why)
{
    int fd = caller ? weft_caller_take(caller) : -1;

    if (fd < 0)
        return;
    weft_greeting_reject(fd, why ? why : "");
    close(fd);
}

static void hung_up(weft_line_t *line, int status, const char *why)
{
    caller_t *caller = weft_container_of(line, caller_t, line);

    (void)status, (void)why;
    if (!caller->seen)
        weft_caller_take(&caller->shown);
}

/* A caller has nothing to say before it is accepted. */
static void heard(weft_line_t *line, const uint8_t *bytes, size_t length)
{
    (void)bytes, (void)length;
    weft_line_close(line);
    hung_up(line, 0, NULL);
}

static const char *admit(weft_door_t *door, const weft_visit_t *visit)
{
    weft_listener_t *listener = weft_container_of(door, weft_listener_t, door);
    weft_greeting_t greeting = weft_greeting_parse(visit->greeting);
    size_t length = greeting.data.iov_len;
    caller_t *caller;

    if (greeting.purpose != WEFT_CALLS_LISTENER)
        return "it asks for a name";
    caller = malloc(sizeof(*caller) + length);
    if (!caller)
        return "out of memory";
    *caller = (caller_t){
        {sizeof(weft_caller_t), &caller->address.any, caller->name, caller->private_data, length},
        door->env,
        listener,
        .line = {heard, hung_up, .peer_tick = greeting.tick},
        .address = visit->from};
    memcpy(caller->private_data, greeting.data.iov_base, length);
    weft_ip_unmap(&caller->address);
    weft_ip_host_port(&caller->address, caller->name);
    if (!weft_greeting_answer(visit->fd, door->env, NULL) ||
        weft_line_open(&caller->line, door->env, visit->fd, false)) {
        free(caller);
        return "it cannot be answered";
    }
    weft_list_append(&listener->unseen, &caller->node);
    count(listener, 1);
    weft_task_post(&listener->task);
    return NULL;
}

/* One at a time, as the handler may destroy the listener. */
static void show_caller(weft_task_t *task)
{
    weft_listener_t *listener = weft_container_of(task, weft_listener_t, task);
    weft_env_t *env = listener->worker->tl.env;
    weft_list_t *node;

    if (listener->worker->ending)
        return;
    weft_async_lock(env);
    node = weft_list_pop(&listener->unseen);
    if (node) {
        caller_of(node)->seen = true;
        weft_list_append(&listener->seen, node);
    }
    if (!weft_list_empty(&listener->unseen))
        weft_task_post(task);
    weft_async_unlock(env);
    if (node)
        listener->params.on_caller(listener->params.arg, &caller_of(node)->shown);
}

/* ---- Listeners ---- */

static int open_door(weft_listener_t *listener, const weft_ip_path_t *path)
{
    static const weft_door_kind_t kind = {"listener", WEFT_MAX_GREETING, weft_greeting_measure,
                                          admit};
    weft_ip_sockaddr_t address;
    char why[WEFT_TL_WHY] = "";
    int status;

    weft_ip_sockaddr(&path->ip, (uint16_t)listener->params.port, &address);
    if (address.any.sa_family == AF_INET6)
        address.v6.sin6_scope_id = path->scope;
    status = weft_door_open(&listener->door, listener->worker->tl.env, &kind, &address, NULL);
    weft_ip_host_port(status ? &address : &listener->door.address, listener->name);
    if (!status)
        return 0;
    weft_append(why, sizeof(why), "%s", weft_last_error());
    return weft_fail(status, "no listener on %s: %s%s", listener->name, why,
                     status == -EADDRNOTAVAIL ? " (give an address of this host)"
                     : listener->params.port  ? " (try another port, or 0 for any)"
                                              : "");
}

/* Of a name's addresses it takes the first of IPv4, which the most callers reach. */
static const weft_ip_path_t *choose(const weft_ip_path_t *paths, int count)
{
    for (int i = 0; i < count; i++)
        if (IN6_IS_ADDR_V4MAPPED(&paths[i].ip))
            return &paths[i];
    return paths;
}

int weft_listener_create(weft_worker_t *worker, const weft_listener_params_t *given,
                         weft_listener_t **result)
{
    weft_ip_path_t paths[WEFT_MAX_RESOLVED];
    weft_listener_params_t params;
    weft_listener_t *listener;
    int status = weft_params_read(&params, sizeof(params), given, "weft_listener_params_t"), found;

    if (status)
        return status;
    if (!worker || !result || !params.on_caller)
        return weft_fail(
            -EINVAL,
            "weft_listener_create needs a worker, `on_caller` and a place for the listener");
    if (!params.host || params.port > UINT16_MAX)
        return weft_fail(-EINVAL, "a listener needs a `host`, such as \"127.0.0.1\", or \"::\" for "
                                  "every address, and a `port` below 65536");
    found = weft_ip_resolve(params.host, paths);
    if (found < 0)
        return found;
    listener = calloc(1, sizeof(*listener));
    if (!listener)
        return weft_fail(-ENOMEM, "out of memory for a listener");
    params.backlog = params.backlog ? params.backlog : DEFAULT_BACKLOG;
    *listener = (weft_listener_t){worker, .params = params};
    weft_list_init(&listener->unseen);
    weft_list_init(&listener->seen);
    weft_task_init_callback(&listener->task, &worker->queue, show_caller);

    WEFT_ENTER(worker);
    weft_async_lock(worker->tl.env);
    status = open_door(listener, choose(paths, found));
    weft_async_unlock(worker->tl.env);
    if (status) {
        free(listener);
        return status;
    }
    weft_list_append(&state_of(worker)->listeners, &listener->node);
    *result = listener;
    return 0;
}

static void reject_all(weft_list_t *callers)
{
    weft_list_each (node, callers)
        weft_caller_reject(&caller_of(node)->shown, "it has stopped listening");
}

void weft_listener_destroy(weft_listener_t *listener)
{
    weft_worker_t *worker = listener ? listener->worker : NULL;
    weft_list_t *node;

    if (!worker || worker->context->env.async.forked)
        return;
    WEFT_ENTER(worker);
    weft_async_lock(worker->tl.env);
    reject_all(&listener->unseen);
    while ((node = weft_list_pop(&listener->seen))) {
        caller_of(node)->listener = NULL;
        weft_list_append(&state_of(worker)->orphans, node);
    }
    weft_door_close(&listener->door);
    weft_async_unlock(worker->tl.env);
    weft_task_cancel(&listener->task);
    weft_list_remove(&listener->node);
    free(listener);
}

int weft_listener_query(weft_listener_t *listener, weft_listener_info_t *given)
{
    weft_listener_info_t info = {sizeof(info), &listener->door.address.any, listener->name,
                                 weft_door_port(&listener->door)};

    return weft_info_write(given, &info, sizeof(info), "weft_listener_info_t");
}

/* ---- The row ---- */

static void make_worker(weft_worker_t *worker)
{
    weft_list_init(&state_of(worker)->listeners);
    weft_list_init(&state_of(worker)->orphans);
}

static void free_worker(weft_worker_t *worker)
{
    weft_list_each (node, &state_of(worker)->listeners)
        weft_listener_destroy(weft_container_of(node, weft_listener_t, node));
    weft_async_lock(worker->tl.env);
    reject_all(&state_of(worker)->orphans);
    weft_async_unlock(worker->tl.env);
}

weft_protocol_t weft_listener_protocol = {
    .worker_size = sizeof(worker_state_t),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker, [WEFT_WORKER_FREED] = free_worker},
};
