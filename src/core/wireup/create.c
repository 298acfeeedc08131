/* Makes endpoints: the application's, from an address, a name, a host or a caller; and a worker's
 * loops. */
#include "core/wireup/create.h"

#include <errno.h>
#include <stdio.h>

#include "base/version.h"
#include "core/ep/life.h"
#include "core/wireup/ifaces.h"
#include "core/wireup/listener.h"
#include "core/wireup/meeting.h"
#include "core/wireup/name.h"
#include "ip/resolve.h"

static int make(weft_worker_t *worker, weft_ep_state_t state, weft_ep_t **ep)
{
    if (worker->ending)
        return weft_fail(-ECANCELED, "the worker is being destroyed");
    *ep = weft_ep_new(worker, state);
    return *ep ? 0 : weft_fail(-ENOMEM, "out of memory for an endpoint");
}

/* ---- By an address or a name ---- */

int weft_address_id(const void *bytes, size_t length, uint64_t *id)
{
    weft_address_t address;
    int status;

    if (!id)
        return weft_fail(-EINVAL, "weft_address_id needs a place for the number");
    if (weft_name_parse(bytes, length, id))
        return 0;
    status = weft_address_parse(bytes, length, &address);
    if (!status)
        *id = address.id;
    return status;
}

/* The bytes are sound. With `loop`, that interface is the only way. */
static int set_peer(weft_ep_t *ep, const void *bytes, size_t length, weft_iface_t *loop)
{
    weft_route_t *route = &weft_wireup(ep)->route;
    weft_address_t address;
    int status;

    if (weft_name_parse(bytes, length, &address.id))
        return weft_name_set(ep, bytes);
    weft_address_parse(bytes, length, &address);
    status = weft_peer_set(ep, bytes, &address);
    if (status || !loop)
        return status ? status : weft_route_find(ep, route);
    route->loop = loop;
    ep->lane.device = loop->tl->device;
    ep->closing = true;
    return 0;
}

static int make_idle(weft_worker_t *worker, const weft_ep_params_t *params, weft_iface_t *loop,
                     weft_ep_t **result)
{
    weft_ep_t *ep;
    int status = make(worker, WEFT_EP_IDLE, &ep);

    if (status)
        return status;
    status = set_peer(ep, params->address, params->address_length, loop);
    if (status) {
        weft_ep_free(ep);
        return status;
    }
    /* An endpoint from a worker to itself never shares its connection. */
    if (params->flags & WEFT_EP_SEPARATE && weft_wireup(ep)->peer_id != worker->tl.id)
        weft_wireup(ep)->ticket = WEFT_SEPARATE_TICKET;
    weft_peer_enlist(weft_wireup(ep));
    *result = ep;
    return 0;
}

static int by_address(weft_worker_t *worker, weft_ep_params_t *params, weft_ep_t **ep)
{
    uint64_t id;
    int status = weft_address_id(params->address, params->address_length, &id);

    if (status)
        return status;
    if (id == worker->tl.id && weft_name_parse(params->address, params->address_length, &id)) {
        params->address = worker->address.bytes;
        params->address_length = worker->address.length;
    }
    *ep = params->flags & WEFT_EP_SEPARATE ? NULL : weft_peer_claim(worker, id);
    return *ep ? 0 : make_idle(worker, params, NULL, ep);
}

/* ---- Through a listener ---- */

static int make_unmet(weft_worker_t *worker, const char *label, weft_ep_t **ep)
{
    int status = make(worker, WEFT_EP_MEETING, ep);

    if (status)
        return status;
    (*ep)->unmet = true;
    (*ep)->peer = strdup(label);
    if ((*ep)->peer)
        return 0;
    weft_ep_free(*ep);
    return weft_fail(-ENOMEM, "out of memory for an endpoint");
}

static int by_host(weft_worker_t *worker, const weft_ep_params_t *params,
                   const weft_dial_target_t *target, weft_ep_t **ep)
{
    bool bare_v6 = params->host[0] != '[' && strchr(params->host, ':');
    char label[WEFT_TL_WHY];
    int status;

    snprintf(label, sizeof(label), bare_v6 ? "[%.255s]:%u" : "%.255s:%u", params->host,
             params->port);
    status = make_unmet(worker, label, ep);
    if (!status)
        weft_meeting_call(*ep, target,
                          (struct iovec){(void *)params->private_data, params->private_length},
                          NULL);
    return status;
}

static int by_caller(weft_worker_t *worker, weft_caller_t *caller, weft_ep_t **ep)
{
    int status = make_unmet(worker, caller->name, ep);

    if (status)
        weft_caller_reject(caller, weft_last_error());
    else
        weft_meeting_accept(*ep, weft_caller_take(caller));
    return status;
}

/* ---- The calls ---- */

static int check(const weft_ep_params_t *params)
{
    if (!!params->address + !!params->host + !!params->caller > 1)
        return weft_fail(-EINVAL, "an endpoint takes only one of `address`, `host` and `caller`");
    if (params->flags & ~WEFT_EP_SEPARATE)
        return weft_fail(-EINVAL, "an endpoint's only flag is WEFT_EP_SEPARATE");
    if (params->host && (!params->port || params->port > UINT16_MAX))
        return weft_fail(-EINVAL, "a listener's `port` is from 1 to 65535, and not %u",
                         params->port);
    if (params->private_length && !(params->host && params->private_data))
        return weft_fail(-EINVAL,
                         "a `private_length` needs `private_data`, and a `host` to show it to");
    if (params->private_length > WEFT_MAX_PRIVATE_DATA)
        return weft_fail(-EMSGSIZE,
                         "%zu bytes of private data are more than the %d that a call takes: send "
                         "the rest as a message",
                         params->private_length, WEFT_MAX_PRIVATE_DATA);
    return 0;
}

int weft_ep_create(weft_worker_t *worker, const weft_ep_params_t *given, weft_ep_t **ep)
{
    weft_ip_path_t paths[WEFT_MAX_RESOLVED];
    weft_ep_params_t params;
    weft_ep_t *made;
    int status = weft_params_read(&params, sizeof(params), given, "weft_ep_params_t"), count;

    if (status || (status = check(&params)))
        return status;
    if (!worker || !ep)
        return weft_fail(-EINVAL, "weft_ep_create needs a worker and a place for the endpoint");
    count = params.host ? weft_ip_resolve(params.host, paths) : 0; /* it may wait, so it is first */
    if (count < 0)
        return count;

    WEFT_ENTER(worker);
    if (params.caller)
        status = by_caller(worker, params.caller, &made);
    else if (params.host)
        status =
            by_host(worker, &params,
                    &(weft_dial_target_t){0, (uint16_t)params.port, paths, (uint32_t)count}, &made);
    else
        status = by_address(worker, &params, &made);
    if (status)
        return status;
    weft_ep_set_user_data(made, params.user_data);
    *ep = made;
    return 0;
}

int weft_loop_on(weft_worker_t *worker, const weft_tl_device_t *device, weft_ep_t **loop)
{
    weft_ep_params_t params = {sizeof(params), worker->address.bytes,
                               .address_length = worker->address.length};
    weft_iface_t *iface;
    int status;

    if (worker->ending)
        return weft_fail(-ECANCELED, "the worker is being destroyed");
    status = weft_iface_on(worker, device, &iface);
    if (!status && !iface->loop)
        status = make_idle(worker, &params, iface, &iface->loop);
    if (!status)
        *loop = iface->loop;
    return status;
}
