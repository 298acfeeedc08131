/* Makes UCP's endpoints for Weft's, also for those that only the peer has asked for yet. */
#include "ucp/peer.h"

#include <stdlib.h>

ucp_ep_h ucx_ep_new(ucp_worker_h worker)
{
    ucp_ep_h ep = calloc(1, sizeof(*ep));

    if (!ep)
        return NULL;
    ep->worker = worker;
    weft_list_init(&ep->unfenced);
    weft_list_init(&ep->readable);
    weft_list_init(&ep->chunks);
    weft_list_init(&ep->receives);
    weft_list_append(&worker->eps, &ep->node);
    return ep;
}

void ucx_ep_free(ucp_ep_h ep)
{
    weft_hash_remove(&ep->worker->unclaimed, &ep->unclaimed);
    weft_list_remove(&ep->unfenced);
    weft_list_remove(&ep->node);
    free(ep);
}

ucp_ep_h ucx_ep_of(ucp_worker_h worker, weft_ep_t *from)
{
    ucp_ep_h ep = weft_ep_user_data(from);
    weft_ep_info_t info = {.size = sizeof(info)};
    uint64_t peer;

    if (ep)
        return ep;
    if (weft_ep_query(from, &info) ||
        weft_address_id(info.peer_address, info.peer_address_length, &peer))
        return NULL;
    ep = ucx_ep_new(worker);
    if (!ep)
        return NULL;
    ep->weft = from;
    weft_ep_adopt(from);
    weft_ep_set_user_data(from, ep);
    weft_hash_add(&worker->unclaimed, &ep->unclaimed, peer);
    return ep;
}

ucp_ep_h ucx_ep_claim(ucp_worker_h worker, uint64_t peer)
{
    weft_hash_node_t *node = weft_hash_find(&worker->unclaimed, peer, NULL);

    if (!node)
        return NULL;
    weft_hash_remove(&worker->unclaimed, node);
    return weft_container_of(node, struct ucp_ep, unclaimed);
}
