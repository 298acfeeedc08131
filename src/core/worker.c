/* Creates and destroys a worker, makes its progress, and lets it sleep. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/version.h"
#include "core/ep/close.h"
#include "core/ep/life.h"
#include "core/subscribe.h"
#include "core/table.h"
#include "core/wireup/ifaces.h"

static void free_worker(weft_worker_t *worker)
{
    weft_ifaces_close(worker);
    if (worker->fd >= 0)
        close(worker->fd);
    weft_worker_announce(worker, WEFT_WORKER_FREED);
    weft_scratch_free(&worker->spare);
    free(worker->stage);
    weft_queue_destroy(&worker->queue);
    free(worker);
}

/* A threshold, for which "off" is never. */
static size_t threshold(const weft_env_t *env, const char *name)
{
    uint64_t value = weft_setting_number(env, name);

    return value ? (size_t)value : SIZE_MAX;
}

int weft_worker_create(weft_context_t *context, const weft_worker_params_t *given,
                       weft_worker_t **result)
{
    const weft_protocol_table_t *table = weft_protocols();
    weft_worker_params_t params;
    weft_worker_t *worker;
    int status = weft_params_read(&params, sizeof(params), given, "weft_worker_params_t");

    if (status)
        return status;
    if (!context || !result)
        return weft_fail(-EINVAL, "weft_worker_create needs a context and a place for the worker");
    if (context->env.async.forked)
        return weft_fail(-EINVAL, "this context is the parent's: call weft_open() after fork()");
    if (!table)
        return -EEXIST;
    worker = calloc(1, table->worker_size);
    if (!worker)
        return weft_fail(-ENOMEM, "out of memory for a worker");
    worker->context = context;
    worker->table = table;
    worker->fd = -1;
    worker->on_error = params.on_error;
    worker->error_arg = params.error_arg;
    worker->zcopy_min = threshold(&context->env, "WEFT_ZCOPY_MIN");
    worker->rndv_min = weft_setting_number(&context->env, "WEFT_RNDV_MIN");
    worker->tl =
        (weft_tl_worker_t){&context->env, &worker->queue, &weft_upcalls, 0, sched_getcpu()};
    worker->accept_limit = weft_setting_number(&context->env, "WEFT_ACCEPT_LIMIT");
    weft_list_init(&worker->eps);
    weft_list_init(&worker->used);
    weft_list_init(&worker->subscriptions);
    memcpy(worker->handlers, table->open, sizeof(worker->handlers));
    weft_worker_announce(worker, WEFT_WORKER_MADE);

    status = weft_queue_init(&worker->queue);
    if (!status)
        status = weft_random(&worker->tl.id, sizeof(worker->tl.id));
    if (!status)
        status = weft_ifaces_open(worker);
    if (status) {
        weft_settings_locate_error(&context->env.settings);
        free_worker(worker);
        return status;
    }
    weft_async_lock(&context->env);
    weft_list_append(&context->workers, &worker->node);
    weft_async_unlock(&context->env);
    *result = worker;
    return 0;
}

void weft_worker_destroy(weft_worker_t *worker)
{
    if (!worker || worker->context->env.async.forked)
        return;
    if (worker->in_progress) {
        weft_log(WEFT_LOG_ERROR, "a worker is not destroyed, as that was asked for in one of its "
                                 "callbacks: do it after weft_progress() returns");
        return;
    }
    worker->ending = true;
    weft_worker_announce(worker, WEFT_WORKER_STOPPING);
    weft_list_each (node, &worker->eps)
        weft_ep_abort(weft_container_of(node, weft_ep_t, node));
    weft_progress(worker); /* for the operations that belong to no endpoint */
    for (unsigned idle = 0; !weft_list_empty(&worker->eps);) {
        if (weft_progress(worker))
            continue;
        if (idle++ < 1000)
            sched_yield();
        else
            poll(NULL, 0, 1);
    }
    weft_subscriptions_cancel(worker);
    weft_async_lock(worker->tl.env);
    weft_list_remove(&worker->node);
    weft_async_unlock(worker->tl.env);
    free_worker(worker);
}

int weft_worker_address(weft_worker_t *worker, const void **address, size_t *length)
{
    if (!address || !length)
        return weft_fail(-EINVAL,
                         "weft_worker_address needs places for the address and its length");
    *address = worker->address.bytes;
    *length = worker->address.length;
    return 0;
}

int weft_progress(weft_worker_t *worker)
{
    int count = 0;

    if (__builtin_expect(worker->in_progress, 0))
        return weft_fail(-EDEADLK, "weft_progress() was called in a callback of the same worker");
    worker->in_progress = true;
    for (uint32_t i = 0; i < worker->poller_count; i++)
        count += worker->pollers[i].progress(worker->pollers[i].iface);
    if (__builtin_expect(weft_queue_pending(&worker->queue), 0))
        count += weft_queue_run(&worker->queue);
    worker->in_progress = false;
    return count;
}

int weft_worker_fd(weft_worker_t *worker)
{
    int status;

    if (worker->fd >= 0)
        return worker->fd;
    worker->fd = epoll_create1(EPOLL_CLOEXEC);
    if (worker->fd < 0)
        return weft_fail_errno("make a worker's descriptor");
    status = weft_worker_join(worker, worker->queue.fd);
    for (size_t i = 0; i < worker->iface_count && !status; i++)
        status = weft_worker_join(worker, worker->ifaces[i].tl->fd);
    if (!status)
        return worker->fd;
    close(worker->fd);
    worker->fd = -1;
    return status;
}

int weft_worker_arm(weft_worker_t *worker)
{
    for (size_t i = 0; i < worker->iface_count; i++) {
        weft_iface_t *iface = &worker->ifaces[i];
        int status = iface->tl->ops->arm(iface->tl);

        /* One without links is not polled. It is armed only to clear its descriptor. */
        if (status && iface->links)
            return status;
    }
    return weft_queue_arm(&worker->queue);
}

int weft_worker_signal(weft_worker_t *worker)
{
    weft_queue_signal(&worker->queue);
    return 0;
}
