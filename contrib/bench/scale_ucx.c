/* scale.h on UCX, at its cheapest: with no error handling, and so with no heartbeats. */
#include <ucp/api/ucp.h>

#include "bench.h"
#include "scale.h"

static void check(ucs_status_t status)
{
    if (status != UCS_OK)
        need(false, ucs_status_string(status));
}

static ucs_status_t on_message(void *greeting, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    (void)header, (void)header_length;
    scale_on_message(greeting ? param->reply_ep : NULL, data, length);
    return UCS_OK;
}

static void set_handler(ucp_worker_h worker, unsigned id, void *arg)
{
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .id = id,
                                      .cb = on_message,
                                      .arg = arg};

    check(ucp_worker_set_am_recv_handler(worker, &handler));
}

void *scale_open(void)
{
    static ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    ucp_worker_h worker;

    if (!context)
        check(ucp_init(&params, NULL, &context));
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    set_handler(worker, SCALE_GREETING, worker);
    set_handler(worker, SCALE_ANSWER, NULL);
    return worker;
}

size_t scale_address(void *worker, const void **address)
{
    ucp_address_t *packed;
    size_t length;

    check(ucp_worker_get_address(worker, &packed, &length));
    *address = packed;
    return length;
}

int scale_fd(void *worker)
{
    int fd;

    check(ucp_worker_get_efd(worker, &fd));
    return fd;
}

bool scale_poll(void *worker)
{
    return !ucp_worker_progress(worker) && ucp_worker_arm(worker) == UCS_OK;
}

void *scale_connect(void *worker, const void *address, size_t length, void *name)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h ep;

    (void)length, (void)name;
    check(ucp_ep_create(worker, &params, &ep));
    return ep;
}

static void sent(void *request, ucs_status_t status, void *copy)
{
    check(status);
    free(copy);
    if (request)
        ucp_request_free(request);
}

void scale_send(void *ep, uint32_t id, uint64_t value)
{
    uint64_t *copy = malloc(sizeof(value));
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = id == SCALE_GREETING ? UCP_AM_SEND_FLAG_REPLY : 0,
                                 .cb.send = sent,
                                 .user_data = copy};
    ucs_status_ptr_t request;

    need(copy, "allocating");
    *copy = value;
    request = ucp_am_send_nbx(ep, id, NULL, 0, copy, sizeof(value), &param);
    if (!UCS_PTR_IS_PTR(request))
        sent(NULL, UCS_PTR_STATUS(request), copy);
} // NOLINT(clang-analyzer-unix.Malloc): UCX passes the copy to `sent`
