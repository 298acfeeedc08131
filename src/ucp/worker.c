/* Creates and destroys workers, makes their progress, and lets them sleep. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "crowd/crowd.h"
#include "ucp/am.h"
#include "ucp/bypass.h"
#include "ucp/ep.h"
#include "ucp/request.h"
#include "ucp/stream.h"

enum { LOOK_AGAIN = 10 }; /* milliseconds */

/* The empty polls that may still come before a yield. A thread may poll several workers in turn. */
static __thread __attribute__((tls_model("initial-exec"))) int32_t patience;
static __thread __attribute__((tls_model("initial-exec"))) int32_t full_patience = WEFT_CROWD_SPINS;

static void read_params(ucp_worker_h worker, const ucp_worker_params_t *params)
{
    uint64_t fields = params->field_mask;

    if (fields & UCP_WORKER_PARAM_FIELD_THREAD_MODE)
        worker->thread_mode = params->thread_mode;
    worker->threaded = worker->thread_mode == UCS_THREAD_MODE_MULTI;
    worker->am_alignment = 8;
    if (fields & UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT && params->am_alignment > 8)
        worker->am_alignment = params->am_alignment;
    if (fields & UCP_WORKER_PARAM_FIELD_CLIENT_ID)
        worker->client_id = params->client_id;
    if (fields & UCP_WORKER_PARAM_FIELD_NAME && params->name)
        snprintf(worker->name, sizeof(worker->name), "%s", params->name);
    else
        snprintf(worker->name, sizeof(worker->name), "weft:%d", (int)getpid());
}

/* Adds the worker's descriptor to the caller's epoll set. */
static int join_set(ucp_worker_h worker, const ucp_worker_params_t *params)
{
    struct epoll_event event = {.events = EPOLLIN};
    int fd = weft_worker_fd(worker->weft);

    if (params->field_mask & UCP_WORKER_PARAM_FIELD_USER_DATA)
        event.data.ptr = params->user_data;
    if (params->field_mask & UCP_WORKER_PARAM_FIELD_EVENTS && params->events & UCP_WAKEUP_EDGE)
        event.events |= EPOLLET;
    worker->foreign_fd = true;
    if (fd >= 0 && epoll_ctl(params->event_fd, EPOLL_CTL_ADD, fd, &event))
        return weft_fail(-EINVAL, "cannot add a worker to its event_fd, an epoll descriptor: %s",
                         strerror(errno));
    return fd < 0 ? fd : 0;
}

static int start(ucp_worker_h worker, const ucp_worker_params_t *given)
{
    weft_worker_params_t params = {sizeof(params), ucx_ep_failed, worker,
                                   worker->threaded ? WEFT_WORKER_THREAD_SAFE : 0};
    int status;

    if (worker->am_alignment & (worker->am_alignment - 1))
        return weft_fail(-EINVAL, "a worker's am_alignment must be a power of two");
    status = weft_worker_create(worker->context->weft, &params, &worker->weft);
    if (!status)
        status = ucx_ams_start(worker);
    if (!status)
        status = ucx_streams_start(worker);
    if (!status && given->field_mask & UCP_WORKER_PARAM_FIELD_EVENT_FD)
        status = join_set(worker, given);
    return status;
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *result)
{
    ucp_worker_h worker = calloc(1, sizeof(*worker));
    ucs_status_t status;

    if (!worker)
        return UCS_ERR_NO_MEMORY;
    worker->context = context;
    weft_list_init(&worker->eps);
    weft_list_init(&worker->unfenced);
    weft_list_init(&worker->readable);
    weft_list_init(&worker->listeners);
    weft_list_init(&worker->held);
    weft_list_init(&worker->postponed);
    weft_hash_init(&worker->unclaimed);
    read_params(worker, params);
    status = ucx_status(start(worker, params));
    if (status) {
        ucp_worker_destroy(worker);
        return status;
    }
    ucx_note_use();
    *result = worker;
    return UCS_OK;
}

void ucp_worker_destroy(ucp_worker_h worker)
{
    worker->ending = true;
    if (ucx_any_due(worker))
        ucx_complete_due(worker);
    weft_worker_destroy(worker->weft);
    ucx_eps_end(worker);
    ucx_ams_end(worker);
    weft_list_each (listener, &worker->listeners)
        free(listener);
    weft_hash_free(&worker->unclaimed);
    ucx_pool_destroy(worker);
    free(worker);
}

/* ---- Addresses ---- */

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address, size_t *length)
{
    const void *bytes;
    int status = weft_worker_address(worker->weft, &bytes, length);

    if (status)
        return ucx_failure(status);
    *address = malloc(*length);
    if (!*address)
        return UCS_ERR_NO_MEMORY;
    memcpy(*address, bytes, *length);
    return UCS_OK;
}

void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address)
{
    (void)worker;
    free(address);
}

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr)
{
    if (!(attr->field_mask & UCP_WORKER_ADDRESS_ATTR_FIELD_UID))
        return UCS_OK;
    return ucx_status(weft_address_id(address, WEFT_MAX_ADDRESS, &attr->worker_uid));
}

/* An address for other hosts only is the whole one, which is short. */
ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr)
{
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_THREAD_MODE)
        attr->thread_mode = worker->thread_mode;
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER)
        attr->max_am_header = UCX_MAX_HEADER;
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_NAME)
        snprintf(attr->name, sizeof(attr->name), "%s", worker->name);
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING)
        attr->max_debug_string = 64;
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS)
        return ucp_worker_get_address(worker, &attr->address, &attr->address_length);
    return UCS_OK;
}

void ucp_worker_print_info(ucp_worker_h worker, FILE *stream)
{
    const void *address;
    size_t length = 0;

    weft_worker_address(worker->weft, &address, &length);
    fprintf(stream, "#\n# UCP worker '%s' on Weft\n#\n# address: %zu bytes\n#\n", worker->name,
            length);
}

/* ---- Progress ---- */

static __attribute__((noinline)) unsigned yield(void)
{
    patience = full_patience = (int32_t)weft_crowd_yield();
    return 0;
}

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    int count = ucx_any_due(worker) ? (int)ucx_complete_due(worker) : 0;

    count += ucx_is_paced(worker) && ucx_am_catch_up(worker) ? 1 : weft_progress(worker->weft);
    if (count > 0) {
        patience = full_patience;
        return (unsigned)count;
    }
    return __builtin_expect(--patience < 0, 0) ? yield() : 0;
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    ucx_request_t *request = ucx_begin(worker, param, ucx_done);

    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    return ucx_return(worker, request, param, UCX_SEND,
                      weft_worker_flush(worker->weft, &request->op));
}

/* ---- Sleeping ---- */

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *result)
{
    int fd = weft_worker_fd(worker->weft);

    if (worker->foreign_fd)
        return UCS_ERR_UNSUPPORTED; /* the caller's own set serves for it */
    if (fd < 0)
        return ucx_failure(fd);
    *result = fd;
    return UCS_OK;
}

static int arm(ucp_worker_h worker)
{
    return ucx_any_due(worker) || ucx_is_paced(worker) ? -EBUSY : weft_worker_arm(worker->weft);
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    return ucx_status(arm(worker));
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    return ucx_status(weft_worker_signal(worker->weft));
}

/* A peer changes mapped memory without an event, and programs sleep here until it has. */
ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    int timeout = __atomic_load_n(&worker->context->maps, __ATOMIC_RELAXED) ? LOOK_AGAIN : -1;
    struct pollfd wanted = {weft_worker_fd(worker->weft), POLLIN, 0};
    int status = wanted.fd < 0 ? wanted.fd : arm(worker);

    while (!status && poll(&wanted, 1, timeout) < 0)
        if (errno != EINTR)
            status = weft_fail(-EIO, "cannot sleep on a worker: %s", strerror(errno));
    return status == -EBUSY ? UCS_OK : ucx_status(status);
}

/* It is a hint that the caller is polling memory, and may return at any time. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address)
{
    (void)worker, (void)address;
    if (--patience < 0)
        yield();
}
