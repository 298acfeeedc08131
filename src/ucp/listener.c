/* Listeners. A connection request is Weft's caller. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ucp/ep.h"
#include "ucp/status.h"

struct ucp_listener {
    weft_list_t node; /* first, so that the worker can free those that are left */
    weft_listener_t *weft;
    ucp_worker_h worker;
    ucp_listener_conn_handler_t asks;
    ucp_listener_accept_handler_t accepts;
};

static void called(void *arg, weft_caller_t *caller)
{
    ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = (void *)caller};
    ucp_listener_h listener = arg;
    ucp_ep_h ep;

    if (listener->asks.cb)
        listener->asks.cb(params.conn_request, listener->asks.arg);
    else if (ucp_ep_create(listener->worker, &params, &ep) == UCS_OK)
        listener->accepts.cb(ep, listener->accepts.arg);
}

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *given,
                                 ucp_listener_h *result)
{
    bool asks = given->field_mask & UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    bool accepts = given->field_mask & UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
    char host[NI_MAXHOST];
    weft_listener_params_t params = {sizeof(params), host, .on_caller = called};
    ucp_listener_h listener;
    int status;

    if (!(given->field_mask & UCP_LISTENER_PARAM_FIELD_SOCK_ADDR) || asks == accepts ||
        (asks ? !given->conn_handler.cb : !given->accept_handler.cb))
        return ucx_refuse(UCS_ERR_INVALID_PARAM,
                          "ucp_listener_create needs a socket address, and exactly one handler");
    status = ucx_socket_name(&given->sockaddr, host, &params.port);
    if (status)
        return ucx_failure(status);
    params.arg = listener = calloc(1, sizeof(*listener));
    if (!listener)
        return UCS_ERR_NO_MEMORY;
    listener->worker = worker;
    if (asks)
        listener->asks = given->conn_handler;
    else
        listener->accepts = given->accept_handler;
    ucx_lock(worker);
    status = weft_listener_create(worker->weft, &params, &listener->weft);
    if (status) {
        free(listener);
    } else {
        weft_list_append(&worker->listeners, &listener->node);
        *result = listener;
    }
    ucx_unlock(worker);
    return ucx_status(status);
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    ucx_lock(listener->worker);
    weft_listener_destroy(listener->weft);
    weft_list_remove(&listener->node);
    ucx_unlock(listener->worker);
    free(listener);
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr)
{
    weft_listener_info_t info = {.size = sizeof(info)};
    int status = weft_listener_query(listener->weft, &info);

    if (!status && attr->field_mask & UCP_LISTENER_ATTR_FIELD_SOCKADDR)
        ucx_socket_copy(&attr->sockaddr, info.address);
    return ucx_status(status);
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h request, ucp_conn_request_attr_t *attr)
{
    const weft_caller_t *caller = (void *)request;

    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR)
        ucx_socket_copy(&attr->client_address, caller->address);
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID) {
        uint64_t id = 0;

        if (caller->private_length == sizeof(id))
            memcpy(&id, caller->private_data, sizeof(id));
        attr->client_id = le64toh(id);
    }
    return UCS_OK;
}

ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h request)
{
    (void)listener;
    weft_caller_reject((void *)request, NULL);
    return UCS_OK;
}
