/* Opens and ends an RC interface, and puts it to sleep. */
#include <errno.h>
#include <stdlib.h>

#include "rc/private.h"

enum {
    MAX_READS = 16,
    RNDV_MIN = 128 << 10, /* where the receiver's copy takes about as long as two round trips */
};

int weft_rc_adopt_device(weft_tl_device_t *device, bool own_rings)
{
    const weft_ib_card_t *card = ((weft_ib_port_t *)device->data)->card;
    const struct ibv_device_attr *attr = &card->attr;

    if (card->confidential && !own_rings)
        return weft_fail(-EOPNOTSUPP, "the card reaches only shared memory, where libibverbs "
                                      "makes no shared receive queue; rc_mlx5 serves it");
    if (attr->max_srq == 0 || attr->max_ah == 0 || attr->max_qp_rd_atom == 0)
        return weft_fail(-EOPNOTSUPP, "the card lacks shared receive queues, datagrams or reads");
    device->max_inline = WEFT_RC_MAX_INLINE;
    device->max_segment = WEFT_RC_SEGMENT;
    device->rndv_min = RNDV_MIN;
    device->caps |= WEFT_CAP_RMA;
    if (attr->atomic_cap != IBV_ATOMIC_NONE) {
        device->atomics = own_rings ? WEFT_TL_ATOMICS_ALL : WEFT_TL_ATOMICS_BASIC;
        device->caps |= WEFT_CAP_ATOMIC64 | (own_rings ? WEFT_CAP_ATOMIC_ALL : 0);
    }
    return 0;
}

int weft_rc_reach(weft_tl_iface_t *tl, const void *bytes, size_t length)
{
    weft_rc_address_t address;
    int status = weft_rc_address_unpack(bytes, length, &address);

    return status ? status : weft_ib_reach(&weft_rc_iface(tl)->port, &address.place);
}

/* A sender that waits for a grant needs the receive side too, so both queues are armed. */
static int arm(weft_tl_iface_t *tl)
{
    weft_rc_iface_t *iface = weft_rc_iface(tl);
    struct ibv_cq *cq;
    void *unused;
    int status;

    while (iface->channel && ibv_get_cq_event(iface->channel, &cq, &unused) == 0) {
        ibv_ack_cq_events(cq, 1);
        *(cq == iface->rx_cq ? &iface->rx_events : &iface->tx_events) += 1;
    }
    status = iface->layer->arm(iface);
    return status ? status : weft_rc_may_wake(iface) ? -EBUSY : 0;
}

static void destroy(weft_tl_iface_t *tl)
{
    weft_rc_iface_t *iface = weft_rc_iface(tl);
    weft_env_t *env = weft_rc_env(iface);

    for (size_t i = 0; i < WEFT_RC_WATCHERS; i++)
        weft_waiter_cancel(&iface->watchers[i].waiter);
    weft_rc_loss_stop(iface);
    weft_async_lock(env);
    weft_rc_datagrams_stop(iface);
    weft_timer_stop(env, &iface->tick);
    /* These are requests to connect that the worker has not looked at. */
    weft_list_each (peer_node, &iface->peers) {
        weft_rc_peer_t *peer = weft_container_of(peer_node, weft_rc_peer_t, node);

        peer->references++;
        weft_list_each (node, &peer->links)
            weft_rc_link_free(weft_container_of(node, weft_rc_link_t, peer_node));
        weft_rc_peer_put(peer);
    }
    weft_async_unlock(env);
    weft_rc_datagrams_close(iface);
    weft_rc_resources_free(iface);
    weft_hash_free(&iface->by_qp);
    weft_hash_free(&iface->by_request);
    weft_hash_free(&iface->peers_by_name);
    free(iface);
}

static const weft_tl_ops_t shared_ops = {
    .size = sizeof(shared_ops),
    .send_zcopy = weft_rc_send_zcopy,
    .reserve = weft_rc_reserve_segment,
    .commit = weft_rc_commit_segment,
    .room = weft_rc_room,
    .flush = weft_rc_flush,
    .arm = arm,
    .reach = weft_rc_reach,
    .connect = weft_rc_connect,
    .close = weft_rc_close,
    .destroy = destroy,
    .attach = weft_rc_attach,
    .put = weft_rc_put,
    .get = weft_rc_get,
    .atomic = weft_rc_atomic,
    .fence = weft_rc_fence,
    .rouse = weft_rc_rouse,
    .halt = weft_rc_halt,
};

static int set_up(weft_rc_iface_t *iface)
{
    weft_env_t *env = weft_rc_env(iface);
    const weft_ib_card_t *card = iface->port.card;
    weft_rc_address_t *address = &iface->address;
    int status = weft_ib_port_refresh(&iface->port);

    address->place = iface->port.place;
    address->max_segment = WEFT_RC_SEGMENT;
    address->max_reads =
        card->attr.max_qp_rd_atom < MAX_READS ? card->attr.max_qp_rd_atom : MAX_READS;
    address->pids = weft_host(env)->pids;
    address->pid = weft_host(env)->pid;
    address->memory = card->memory.id;
    iface->max_inline = WEFT_RC_MAX_INLINE;
    iface->tx_depth = (uint32_t)weft_setting_number(env, "WEFT_RC_TX_DEPTH");
    if (!status)
        status = weft_random(&address->name, sizeof(address->name));
    if (!status)
        status = weft_rc_resources_make(iface);
    if (status)
        return status;
    weft_async_lock(env);
    status = weft_rc_datagrams_open(iface, weft_rc_take_datagram);
    weft_rc_address_pack(address, iface->tl.address);
    weft_async_unlock(env);
    if (status)
        return status;
    weft_rc_heartbeats_start(iface);
    weft_rc_watch_iface(iface);
    return 0;
}

int weft_rc_open(const weft_rc_layer_t *layer, weft_tl_worker_t *worker,
                 const weft_tl_device_t *device, weft_tl_iface_t **result)
{
    weft_rc_iface_t *iface = calloc(1, layer->iface_size);
    int status;

    if (!iface)
        return weft_fail(-ENOMEM, "out of memory for an interface");
    iface->tl = (weft_tl_iface_t){.ops = &iface->ops, .worker = worker, .device = device, .fd = -1};
    iface->tl.address_length = WEFT_RC_ADDRESS_LENGTH;
    iface->layer = layer;
    iface->ops = shared_ops;
    iface->ops.send = layer->send;
    iface->ops.progress = layer->progress;
    iface->ops.sendv = layer->sendv ? layer->sendv : weft_rc_sendv;
    iface->ops.recall = layer->recall;
    iface->port = *(weft_ib_port_t *)device->data;
    weft_list_init(&iface->waking);
    weft_list_init(&iface->free_bounces);
    weft_list_init(&iface->free_records);
    weft_list_init(&iface->peers);
    weft_list_init(&iface->callers);
    weft_list_init(&iface->watched);
    weft_list_init(&iface->resting);
    weft_hash_init(&iface->by_qp);
    weft_hash_init(&iface->by_request);
    weft_hash_init(&iface->peers_by_name);
    weft_timer_init(&iface->tick, NULL);
    weft_rc_loss_init(iface);
    weft_rc_budget_init(iface);
    status = set_up(iface);
    if (status)
        destroy(&iface->tl);
    else
        *result = &iface->tl;
    return status;
}
