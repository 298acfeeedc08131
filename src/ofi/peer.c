/*
 * An endpoint's peers, each made on first use.
 *
 * The side that comes first asks for the other's address, and then sends its own name. So the
 * other side need not ask, and can still name the source of a message whose sender has gone.
 */
#include <search.h>

#include "ofi/remote.h"

enum { MAX_DRAIN = 1000 }; /* polls: other peers may never stop sending */

static int compare_names(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(ofi_name_t));
}

static ofi_peer_t *find(ofi_ep_t *ep, const ofi_name_t *name)
{
    ofi_peer_t **found = tfind(name, &ep->by_name, compare_names);

    return found ? *found : NULL;
}

/* The name may be among the messages that are still unread. */
static ofi_peer_t *drain_and_find(ofi_ep_t *ep, const ofi_name_t *name)
{
    for (int i = 0; i < MAX_DRAIN && !find(ep, name) && weft_progress(ep->worker); i++)
        continue;
    return find(ep, name);
}

static int add(ofi_ep_t *ep, const ofi_name_t *name, const void *address, size_t length,
               ofi_peer_t **result)
{
    ofi_peer_t *peer = calloc(1, sizeof(*peer));
    weft_ep_params_t params = {sizeof(params), address, length, .user_data = peer};
    int status;

    if (!peer)
        return -FI_ENOMEM;
    peer->name = *name;
    peer->answer.ep = ep;
    status = tsearch(peer, &ep->by_name, compare_names) ? 0 : -FI_ENOMEM;
    if (!status && (status = weft_ep_create(ep->worker, &params, &peer->ep)))
        ofi_complain(status, weft_last_error());
    if (status) {
        tdelete(peer, &ep->by_name, compare_names);
        free(peer);
        return status;
    }
    peer->next = ep->peers;
    *result = ep->peers = peer;
    ep->peer_added(ep, peer);
    return 0;
}

static int connect_to(ofi_ep_t *ep, const ofi_name_t *name, bool may_be_gone, ofi_peer_t **peer)
{
    struct iovec own = {&ep->directory.name, sizeof(ofi_name_t)};
    uint8_t address[WEFT_MAX_ADDRESS];
    char why[OFI_WHY];
    int status, length = ofi_name_resolve(name, address, why);

    if (length < 0) {
        *peer = drain_and_find(ep, name);
        if (*peer || (may_be_gone && length == -ECONNREFUSED))
            return 0;
        return ofi_complain(-FI_EHOSTUNREACH, why);
    }
    status = add(ep, name, address, (size_t)length, peer);
    if (!status)
        ofi_tell(ep, (*peer)->ep, OFI_AM_NAME, &own, 1); /* a failure shows in what follows */
    return status;
}

int ofi_peer_meet(ofi_ep_t *ep, fi_addr_t address, bool may_be_gone, ofi_peer_t **peer)
{
    const ofi_av_t *av = ep->av;
    int status = 0;

    if (!ep->enabled)
        return -FI_EOPBADSTATE;
    if (!ofi_av_holds(av, address))
        return -FI_EINVAL;
    if (address >= ep->address_count) {
        ofi_peer_t **table = reallocarray(ep->by_address, av->size, sizeof(void *));

        if (!table)
            return -FI_ENOMEM;
        while (ep->address_count < av->size)
            table[ep->address_count++] = NULL;
        ep->by_address = table;
    }
    *peer = drain_and_find(ep, &av->names[address]);
    if (!*peer)
        status = connect_to(ep, &av->names[address], may_be_gone, peer);
    ep->by_address[address] = *peer;
    return status;
}

bool ofi_peer_left(ofi_peer_t *peer)
{
    weft_ep_info_t info = {.size = sizeof(info)};
    uint8_t address[WEFT_MAX_ADDRESS];
    char why[OFI_WHY];

    if (peer->judged || weft_ep_query(peer->ep, &info) || !info.status)
        return peer->left;
    peer->judged = true;
    /* One that closes before it has accepted the connection has no way to say so. */
    peer->left =
        info.status == -ESHUTDOWN || (!info.segments_received && info.status != -ETIMEDOUT &&
                                      ofi_name_resolve(&peer->name, address, why) == -ECONNREFUSED);
    return peer->left;
}

static void probed(weft_op_t *op, int status)
{
    (void)status;
    ((ofi_peer_t *)op->arg)->probing = false;
}

bool ofi_peer_has_room(ofi_peer_t *peer)
{
    int status;

    if (peer->probing)
        return false;
    peer->probe.done = probed;
    peer->probe.arg = peer;
    status = weft_ep_notify_writable(peer->ep, &peer->probe);
    peer->probing = status == WEFT_PENDING;
    return status == 0;
}

void ofi_on_name(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    weft_ep_info_t info = {.size = sizeof(info)};
    ofi_peer_t *peer;

    if (length == sizeof(ofi_name_t) && ofi_name_valid(data) && !weft_ep_user_data(from) &&
        !find(arg, data) && weft_ep_query(from, &info) == 0)
        add(arg, data, info.peer_address, info.peer_address_length, &peer);
}

void ofi_on_error(void *arg, weft_ep_t *from, int status, const char *why)
{
    ofi_peer_t *peer = weft_ep_user_data(from);

    (void)arg, (void)why;
    if (peer)
        ofi_keys_fail(peer, status);
}

static void free_peer(void *peer)
{
    ofi_keys_free(peer);
    free(peer);
}

void ofi_peers_free(ofi_ep_t *ep)
{
    tdestroy(ep->by_name, free_peer);
    free(ep->by_address);
}
