/* side.h on UCX, at its fastest: one thread, no error handling, requests that the caller owns. */
#include <ucp/api/ucp.h>

#include "bench.h"
#include "side.h"

struct side {
    ucp_worker_h worker;
    ucp_ep_h ep;
    uint64_t open, sent, posted;
    ucp_request_param_t sends[SIDE_WINDOW], receives[SIDE_WINDOW];
};

static inline void check(ucs_status_t status)
{
    if (status != UCS_OK)
        need(false, ucs_status_string(status));
}

static inline void started(side_t *side, ucs_status_ptr_t request)
{
    if (!request)
        return;
    if (UCS_PTR_IS_ERR(request))
        check(UCS_PTR_STATUS(request));
    side->open++;
}

static void sent(void *request, ucs_status_t status, void *arg)
{
    (void)request;
    check(status);
    ((side_t *)arg)->open--;
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *arg)
{
    (void)request, (void)info;
    check(status);
    ((side_t *)arg)->open--;
}

/* UCX keeps its state before the address that it is given. */
static ucp_request_param_t parameters(side_t *side, size_t request_size)
{
    char *request = calloc(1, request_size);

    need(request, "allocating");
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST |
                                                 UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA,
                                 .request = request + request_size,
                                 .user_data = side};
}

side_t *side_open(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_worker_params_t worker_params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                         .thread_mode = UCS_THREAD_MODE_SINGLE};
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    side_t *side = calloc(1, sizeof(*side));
    ucp_context_h context;

    need(side, "allocating");
    check(ucp_init(&params, NULL, &context));
    check(ucp_context_query(context, &attr));
    check(ucp_worker_create(context, &worker_params, &side->worker));
    for (size_t i = 0; i < SIDE_WINDOW; i++) {
        side->sends[i] = parameters(side, attr.request_size);
        side->sends[i].cb.send = sent;
        side->receives[i] = parameters(side, attr.request_size);
        side->receives[i].cb.recv = received;
    }
    return side;
}

size_t side_address(side_t *side, const void **address)
{
    ucp_address_t *packed;
    size_t length;

    check(ucp_worker_get_address(side->worker, &packed, &length));
    *address = packed;
    return length;
}

void side_connect(side_t *side, const void *address, size_t length)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};

    (void)length;
    check(ucp_ep_create(side->worker, &params, &side->ep));
}

void side_send(side_t *side)
{
    started(side, ucp_tag_send_nbx(side->ep, side_out, side_length, 0,
                                   &side->sends[side->sent++ % SIDE_WINDOW]));
}

void side_receive(side_t *side)
{
    started(side, ucp_tag_recv_nbx(side->worker, side_in, side_length, 0, UINT64_MAX,
                                   &side->receives[side->posted++ % SIDE_WINDOW]));
}

int side_progress(side_t *side)
{
    return (int)ucp_worker_progress(side->worker);
}

uint64_t side_open_operations(const side_t *side)
{
    return side->open;
}
