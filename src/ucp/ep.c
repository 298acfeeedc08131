/* Creates, describes, flushes and closes endpoints, and reports their failures. */
#include "ucp/ep.h"

#include <endian.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "ucp/newer.h"
#include "ucp/peer.h"
#include "ucp/request.h"
#include "ucp/stream.h"

int ucx_socket_name(const ucs_sock_addr_t *address, char host[NI_MAXHOST], uint32_t *port)
{
    char service[NI_MAXSERV];

    if (!address->addr ||
        (address->addr->sa_family != AF_INET && address->addr->sa_family != AF_INET6) ||
        getnameinfo(address->addr, address->addrlen, host, NI_MAXHOST, service, sizeof(service),
                    NI_NUMERICHOST | NI_NUMERICSERV))
        return weft_fail(-EINVAL, "a socket address must be a whole one of IPv4 or IPv6");
    *port = (uint32_t)strtoul(service, NULL, 10);
    return 0;
}

void ucx_socket_copy(struct sockaddr_storage *to, const struct sockaddr *from)
{
    memcpy(to, from,
           from->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
}

/* ---- Creating ---- */

static int create(ucp_worker_h worker, weft_ep_params_t *params, ucp_ep_h *result)
{
    ucp_ep_h ep = ucx_ep_new(worker);
    int status;

    if (!ep)
        return weft_fail(-ENOMEM, "out of memory for an endpoint");
    params->size = sizeof(*params);
    params->user_data = ep;
    ep->by_listener = !params->address;
    status = weft_ep_create(worker->weft, params, &ep->weft);
    if (status)
        ucx_ep_free(ep);
    else
        *result = ep;
    return status;
}

/* An address comes without its length, but Weft reads no further than its end. */
static int create_by_address(ucp_worker_h worker, const ucp_address_t *address, ucp_ep_h *result)
{
    weft_ep_params_t params = {.address = address, .address_length = WEFT_MAX_ADDRESS};
    uint64_t peer;

    if (weft_address_id(address, WEFT_MAX_ADDRESS, &peer))
        return weft_fail(-EINVAL, "every peer must run on Weft too, as under weft-run: %s",
                         weft_last_error());
    *result = ucx_ep_claim(worker, peer);
    return *result ? 0 : create(worker, &params, result);
}

static int create_by_socket(ucp_worker_h worker, const ucp_ep_params_t *given, ucp_ep_h *result)
{
    uint64_t client_id = htole64(worker->client_id);
    char host[NI_MAXHOST];
    weft_ep_params_t params = {.host = host};
    int status = ucx_socket_name(&given->sockaddr, host, &params.port);

    if (given->flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID) {
        params.private_data = &client_id;
        params.private_length = sizeof(client_id);
    }
    return status ? status : create(worker, &params, result);
}

/* As in UCX, an endpoint has one word for its user data and for its error handler's argument. */
static void adjust(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE)
        ep->watches_peer = params->err_mode != UCP_ERR_HANDLING_MODE_NONE;
    if (params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLER) {
        ep->on_error = params->err_handler.cb;
        ep->user_data = params->err_handler.arg;
    }
    if (params->field_mask & UCP_EP_PARAM_FIELD_USER_DATA)
        ep->user_data = params->user_data;
    if (params->field_mask & UCP_EP_PARAM_FIELD_NAME && params->name)
        snprintf(ep->name, sizeof(ep->name), "%s", params->name);
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *result)
{
    uint64_t fields = params->field_mask;
    ucp_ep_h ep = NULL;
    int status;

    ucx_lock(worker);
    if (fields & UCP_EP_PARAM_FIELD_FLAGS && params->flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER &&
        fields & UCP_EP_PARAM_FIELD_SOCK_ADDR)
        status = create_by_socket(worker, params, &ep);
    else if (fields & UCP_EP_PARAM_FIELD_CONN_REQUEST)
        status = create(worker, &(weft_ep_params_t){.caller = (void *)params->conn_request}, &ep);
    else if (fields & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS && params->address)
        status = create_by_address(worker, params->address, &ep);
    else
        status = weft_fail(-EINVAL, "ucp_ep_create needs a worker's address, a connection request, "
                                    "or a socket address with UCP_EP_PARAMS_FLAGS_CLIENT_SERVER");
    if (!status) {
        ep->claimed = true;
        adjust(ep, params);
        ucx_stream_announce(ep);
        *result = ep;
    }
    ucx_unlock(worker);
    return ucx_status(status);
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (params->field_mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                              UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE))
        return UCS_STATUS_PTR(ucx_refuse(UCS_ERR_INVALID_PARAM,
                                         "an endpoint's peer and error mode cannot be changed"));
    ucx_lock(ep->worker);
    adjust(ep, params);
    ucx_unlock(ep->worker);
    return NULL;
}

/* ---- Describing ---- */

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr)
{
    ucx_ep_attr_tail_t *tail = (void *)(&attr->remote_sockaddr + 1);
    weft_ep_info_t info = {.size = sizeof(info)};
    uint64_t fields = attr->field_mask;
    ucs_status_t status;

    ucx_lock(ep->worker);
    status = ucx_status(weft_ep_query(ep->weft, &info));
    if (!status &&
        fields & (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) &&
        !info.peer_socket)
        status = UCS_ERR_NOT_CONNECTED;
    if (status)
        goto unlock;
    if (fields & UCP_EP_ATTR_FIELD_NAME && *ep->name)
        snprintf(attr->name, sizeof(attr->name), "%s", ep->name);
    else if (fields & UCP_EP_ATTR_FIELD_NAME)
        snprintf(attr->name, sizeof(attr->name), "%p", (void *)ep);
    if (fields & UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR)
        ucx_socket_copy(&attr->local_sockaddr, info.local_socket);
    if (fields & UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)
        ucx_socket_copy(&attr->remote_sockaddr, info.peer_socket);
    if (fields & UCX_EP_TRANSPORTS && tail->entry_count) {
        const char *names[] = {info.transport, info.device};

        memcpy(tail->entries, names,
               tail->entry_size < sizeof(names) ? tail->entry_size : sizeof(names));
        tail->entry_count = 1;
    }
    if (fields & UCX_EP_USER_DATA)
        tail->user_data = ep->user_data;
unlock:
    ucx_unlock(ep->worker);
    return status;
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    weft_ep_info_t info = {.size = sizeof(info)};

    ucx_lock(ep->worker);
    if (weft_ep_query(ep->weft, &info) == 0)
        fprintf(stream,
                "#\n# UCP endpoint on Weft\n#\n#      peer: %s\n# transport: %s %s\n"
                "#       why: %s\n#  protocol: %s\n#\n",
                info.peer ? info.peer : "not known yet", info.transport, info.device, info.why,
                info.protocol);
    ucx_unlock(ep->worker);
}

/* ---- Flushing and closing ---- */

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucx_request_t *request = ucx_begin(ep->worker, param, ucx_done);

    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    return ucx_return(ep->worker, request, param, UCX_SEND, weft_ep_flush(ep->weft, &request->op));
}

static void closed(weft_op_t *op, int status)
{
    ucx_ep_free(op->arg);
    ucx_done(op, status);
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    uint32_t flags = ep->by_listener ? 0 : WEFT_CLOSE_LOCAL;
    ucp_worker_h worker = ep->worker;
    ucx_request_t *request = ucx_begin(worker, param, closed);
    void *handle;
    int status;

    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (ucx_flags(param) & UCP_EP_CLOSE_FLAG_FORCE)
        flags = WEFT_CLOSE_FORCE;
    request->op.arg = ep;
    weft_ep_set_user_data(ep->weft, NULL);
    status = weft_ep_close(ep->weft, flags, &request->op);
    if (status != WEFT_PENDING)
        return ucx_return(worker, request, param, UCX_SEND, status);
    handle = ucx_keep(worker, request, param, UCX_SEND);
    weft_list_remove(&ep->unfenced);
    weft_hash_remove(&worker->unclaimed, &ep->unclaimed);
    ep->on_error = NULL;
    ep->status = UCS_ERR_CANCELED;
    ucx_stream_drop(ep);
    ucx_stream_fail(ep);
    ucx_unlock(worker);
    return handle;
}

void ucx_ep_failed(void *arg, weft_ep_t *weft, int status, const char *why)
{
    ucp_ep_h ep = weft_ep_user_data(weft);
    bool heard =
        ep && ep->on_error && (status != -ESHUTDOWN || ep->watches_peer || ep->by_listener);

    (void)arg;
    if (status != -ESHUTDOWN)
        weft_log(heard || !ep || !ep->claimed ? WEFT_LOG_INFO : WEFT_LOG_WARN, "%s", why);
    if (!ep)
        return;
    ep->status = ucx_quiet_failure(status);
    if (!ep->claimed && weft_list_empty(&ep->chunks)) {
        weft_hash_remove(&ep->worker->unclaimed, &ep->unclaimed);
        if (!ep->shown) {
            weft_ep_close(weft, WEFT_CLOSE_FORCE, NULL);
            ucx_ep_free(ep);
            return;
        }
    }
    ucx_stream_fail(ep);
    if (heard && ep->on_error) /* unless a receive's callback has closed it */
        ep->on_error(ep->user_data, ep, ep->status);
}

void ucx_eps_end(ucp_worker_h worker)
{
    weft_list_each (node, &worker->eps) {
        ucp_ep_h ep = weft_container_of(node, struct ucp_ep, node);

        ep->status = UCS_ERR_CANCELED;
        ucx_stream_drop(ep);
        ucx_stream_fail(ep);
        ucx_ep_free(ep);
    }
}
