/* An endpoint's own address, and the listener by which clients reach it at a host and a port. */
#include <endian.h>

#include "ofi/peer.h"

/* A caller shows the id of its own address, by which it is found once that is inserted. */
static void on_caller(void *arg, weft_caller_t *caller)
{
    ofi_ep_t *ep = arg;
    weft_ep_params_t params = {.size = sizeof(params), .caller = caller};
    weft_ep_t *connection;
    uint64_t id;

    if (caller->private_length != sizeof(id)) {
        weft_caller_reject(caller,
                           "this port is a libfabric endpoint's: call it through libfabric");
        return;
    }
    memcpy(&id, caller->private_data, sizeof(id));
    if (weft_ep_create(ep->worker, &params, &connection) == 0)
        ofi_peer_add(ep, connection, le64toh(id), ofi_is_place(&ep->address));
}

static int listen_at(ofi_ep_t *ep, const char *host, uint16_t port)
{
    weft_listener_params_t params = {sizeof(params), host, port, .on_caller = on_caller, .arg = ep};
    weft_listener_info_t info = {.size = sizeof(info)};
    weft_listener_t *listener;
    int status = weft_listener_create(ep->worker, &params, &listener);

    if (status)
        return ofi_complain(status, weft_last_error());
    if (ep->listener)
        weft_listener_destroy(ep->listener);
    ep->listener = listener;
    if (ep->domain->format != FI_FORMAT_UNSPEC && weft_listener_query(listener, &info) == 0)
        ofi_place_of(info.address, &ep->address);
    return 0;
}

int ofi_service_open(ofi_ep_t *ep, const void *source, size_t length)
{
    bool named = ep->domain->format == FI_FORMAT_UNSPEC;
    char host[OFI_HOST] = "";
    ofi_address_t place;
    const void *name;
    uint16_t port = 0;

    if (source || !named) {
        if (!ofi_address_read(ep->domain->format, source, length, &place) || !ofi_is_place(&place))
            return ofi_complain(-FI_EINVAL, "an endpoint's source must be a src_addr from "
                                            "fi_getinfo: it cannot take another's name");
        port = ofi_place_split(&place, host);
    }
    if (named) {
        int status = weft_worker_name(ep->worker, &name);

        if (status)
            return ofi_complain(status, weft_last_error());
        memcpy(&ep->address, name, sizeof(ep->address));
    }
    return port || !named ? listen_at(ep, host, port) : 0;
}

static int set_name(fid_t fid, void *address, size_t length)
{
    ofi_ep_t *ep = (ofi_ep_t *)fid;
    int status;

    ofi_lock(ep->domain);
    status = ep->enabled ? -FI_EOPBADSTATE : ofi_service_open(ep, address, length);
    ofi_unlock(ep->domain);
    return status;
}

static int get_name(fid_t fid, void *address, size_t *length)
{
    const ofi_ep_t *ep = (ofi_ep_t *)fid;

    return ofi_address_give(ep->domain->format, &ep->address, address, length) ? 0 : -FI_ETOOSMALL;
}

/* ---- What an endpoint without connections does not do ---- */

static int no_get_peer(struct fid_ep *ep, void *name, size_t *length)
{
    (void)ep, (void)name, (void)length;
    return -FI_ENOSYS;
}

static int no_connect(struct fid_ep *ep, const void *name, const void *data, size_t length)
{
    (void)ep, (void)name, (void)data, (void)length;
    return -FI_ENOSYS;
}

static int no_accept(struct fid_ep *ep, const void *data, size_t length)
{
    return no_connect(ep, NULL, data, length);
}

static int no_shutdown(struct fid_ep *ep, uint64_t flags)
{
    (void)ep, (void)flags;
    return -FI_ENOSYS;
}

struct fi_ops_cm ofi_cm_ops = {
    .size = sizeof(ofi_cm_ops),
    .setname = set_name,
    .getname = get_name,
    .getpeer = no_get_peer,
    .connect = no_connect,
    .accept = no_accept,
    .shutdown = no_shutdown,
};
