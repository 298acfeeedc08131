/* Makes endpoints: the application's from an address, and a worker's loops. */
#include "core/wireup/create.h"

#include <errno.h>

#include "base/version.h"
#include "core/ep/life.h"
#include "core/wireup/handshake.h"
#include "core/wireup/ifaces.h"

/* With `loop`, that interface is the only way. */
static int create(weft_worker_t *worker, const void *bytes, const weft_address_t *address,
                  weft_iface_t *loop, weft_ep_t **result)
{
    weft_ep_t *ep = weft_ep_new(worker, WEFT_EP_IDLE);
    int status;

    if (!ep)
        return weft_fail(-ENOMEM, "out of memory for an endpoint");
    status = weft_wireup_set_peer(ep, bytes, address);
    if (!status && !loop)
        status = weft_route_find(ep, &weft_wireup(ep)->route);
    if (status) {
        weft_ep_free(ep);
        return status;
    }
    if (loop) {
        weft_wireup(ep)->route.loop = loop;
        ep->lane.device = loop->tl->device;
        ep->closing = true;
    }
    *result = ep;
    return 0;
}

int weft_ep_create(weft_worker_t *worker, const weft_ep_params_t *given, weft_ep_t **ep)
{
    weft_ep_params_t params;
    weft_address_t address;
    weft_ep_t *made;
    int status = weft_params_read(&params, sizeof(params), given, "weft_ep_params_t");

    if (status)
        return status;
    if (!worker || !ep)
        return weft_fail(-EINVAL, "weft_ep_create needs a worker and a place for the endpoint");
    if (worker->ending)
        return weft_fail(-ECANCELED, "the worker is being destroyed");
    status = weft_address_parse(params.address, params.address_length, &address);
    if (status)
        return status;
    made = weft_wireup_claim(worker, address.id);
    status = made ? 0 : create(worker, params.address, &address, NULL, &made);
    if (status)
        return status;
    made->user_data = params.user_data;
    *ep = made;
    return 0;
}

int weft_loop_on(weft_worker_t *worker, const weft_tl_device_t *device, weft_ep_t **loop)
{
    weft_address_t address;
    weft_iface_t *iface;
    int status;

    if (worker->ending)
        return weft_fail(-ECANCELED, "the worker is being destroyed");
    status = weft_iface_on(worker, device, &iface);
    if (!status && !iface->loop) {
        weft_address_parse(worker->address.bytes, worker->address.length, &address);
        status = create(worker, worker->address.bytes, &address, iface, &iface->loop);
    }
    if (!status)
        *loop = iface->loop;
    return status;
}
