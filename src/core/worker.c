/* Creates and destroys a worker. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/version.h"
#include "core/ep/background.h"
#include "core/ep/close.h"
#include "core/ep/life.h"
#include "core/subscribe.h"
#include "core/table.h"
#include "core/wireup/ifaces.h"

static void free_worker(weft_worker_t *worker)
{
    weft_background_stop(worker);
    weft_ifaces_close(worker);
    if (worker->fd >= 0)
        close(worker->fd);
    weft_worker_announce(worker, WEFT_WORKER_FREED);
    weft_copier_destroy(&worker->copier);
    weft_scratch_free(&worker->spare);
    free(worker->stage);
    weft_queue_destroy(&worker->queue);
    if (worker->gate.bell >= 0)
        close(worker->gate.bell);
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
    if (params.flags & ~(uint64_t)WEFT_WORKER_THREAD_SAFE)
        return weft_fail(-EINVAL, "a worker's only flag is WEFT_WORKER_THREAD_SAFE");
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
    worker->gpus = weft_has_gpus(context);
    worker->on_error = params.on_error;
    worker->error_arg = params.error_arg;
    worker->zcopy_min = threshold(&context->env, "WEFT_ZCOPY_MIN");
    worker->rndv_min = weft_setting_number(&context->env, "WEFT_RNDV_MIN");
    worker->tl =
        (weft_tl_worker_t){&context->env, &worker->queue, &weft_upcalls, 0, sched_getcpu()};
    worker->accept_limit = weft_setting_number(&context->env, "WEFT_ACCEPT_LIMIT");
    worker->max_lanes = (uint32_t)weft_setting_number(&context->env, "WEFT_MAX_LANES");
    weft_gate_init(&worker->gate, params.flags & WEFT_WORKER_THREAD_SAFE, worker->gpus);
    weft_copier_init(&worker->copier, &worker->queue);
    weft_list_init(&worker->chores);
    weft_list_init(&worker->eps);
    weft_list_init(&worker->used);
    weft_list_init(&worker->subscriptions);
    memcpy(worker->handlers, table->open, sizeof(worker->handlers));
    weft_worker_announce(worker, WEFT_WORKER_MADE);

    status = weft_queue_init(&worker->queue);
    if (!status)
        status = weft_background_init(worker);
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
    if (weft_worker_in_progress(worker)) {
        weft_log(WEFT_LOG_ERROR, "a worker is not destroyed, as that was asked for in one of its "
                                 "callbacks: do it after weft_progress() returns");
        return;
    }
    weft_background_stop(worker);
    worker->ending = true;
    weft_worker_announce(worker, WEFT_WORKER_STOPPING);
    weft_list_each (node, &worker->eps)
        weft_ep_abort(weft_container_of(node, weft_ep_t, node));
    weft_progress(worker); /* for the operations that belong to no endpoint */
    for (unsigned idle = 0; !weft_list_empty(&worker->eps) || !weft_list_empty(&worker->chores) ||
                            worker->copier.open;) {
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
