/* The dc_mlx5 component: a layer on src/rc and src/connectx, with `qp_ops` of its own. */
#include <errno.h>

#include "dc_mlx5/dc.h"

static int progress(weft_tl_iface_t *tl)
{
    weft_dc_iface_t *iface = weft_dc_iface(tl);
    int count = weft_mlx5_progress(tl);

    return weft_list_empty(&iface->waiting) ? count : count + weft_dc_give_turns(iface);
}

static int arm(weft_rc_iface_t *rc)
{
    return weft_dc_give_turns(weft_dc_iface(&rc->tl)) ? -EBUSY : weft_mlx5_arm(rc);
}

/* An initiator has one MTU for all its targets. */
static int reach(weft_tl_iface_t *tl, const void *bytes, size_t length)
{
    uint8_t mtu = weft_rc_iface(tl)->port.place.mtu;
    int status = weft_rc_reach(tl, bytes, length);
    weft_rc_address_t peer;

    if (status || weft_rc_address_unpack(bytes, length, &peer) || peer.place.mtu == mtu)
        return status;
    return weft_fail(-EHOSTUNREACH,
                     "DC needs one MTU, and the peer's is %u where this port's is %u",
                     128U << peer.place.mtu, 128U << mtu);
}

static int open_queues(weft_rc_iface_t *rc)
{
    weft_dc_iface_t *iface = weft_dc_iface(&rc->tl);
    int status = weft_rc_srq_open(rc);

    weft_list_init(&iface->waiting);
    weft_list_init(&iface->initiators);
    weft_task_init(&iface->restart, rc->tl.worker->queue, weft_dc_initiators_restart);
    iface->max_initiators = (uint32_t)weft_setting_number(weft_rc_env(rc), "WEFT_DC_INITIATORS");
    iface->path_size = rc->port.needs_grh ? sizeof(struct mlx5_wqe_av) : WEFT_DC_SHORT_PATH;
    rc->ops.send = rc->port.needs_grh ? weft_dc_send_far : weft_dc_send_near;
    rc->ops.reach = reach;
    rc->max_inline = WEFT_DC_MAX_INLINE;
    if (status)
        return status;
    iface->target = weft_dc_target_make(&rc->port, rc->rx_cq, rc->srq, rc->address.name);
    return iface->target ? 0 : weft_ib_fail(rc->port.card, "make a DC target");
}

/* The last link took the last initiator with it. The kernel drains the target before it ends. */
static void stop_queues(weft_rc_iface_t *rc)
{
    weft_dc_iface_t *iface = weft_dc_iface(&rc->tl);

    if (!iface->target)
        return;
    weft_task_cancel(&iface->restart);
    weft_rc_qp_free(rc, iface->target);
}

static const weft_rc_qp_ops_t initiators = {
    .open = open_queues,
    .stop = stop_queues,
    .create = weft_dc_create,
    .connect = weft_dc_connect,
    .drain = weft_dc_drain,
    .destroy = weft_dc_destroy,
    .has_room = weft_dc_has_room,
};

static const weft_rc_layer_t layer = {
    .qp_ops = &initiators,
    .iface_size = sizeof(weft_dc_iface_t),
    .link_size = sizeof(weft_dc_link_t),
    .max_units = WEFT_DC_MAX_BLOCKS,
    .progress = progress,
    .create_cq = weft_mlx5_create_cq,
    .start = weft_mlx5_start,
    .post = weft_dc_post,
    .arm = arm,
};

/* A region serves every transport on its card. rc_mlx5 settles how, unless it is excluded. */
static bool reaches_all_regions(weft_ib_card_t *card)
{
    uint64_t wish = weft_setting_number(card->env, "WEFT_MLX5_ODP");
    struct mlx5dv_context caps = {.comp_mask = MLX5DV_CONTEXT_MASK_DC_ODP_CAPS};
    bool pages =
        mlx5dv_query_device(card->verbs, &caps) == 0 && weft_mlx5_pages_all(card, caps.dc_odp_caps);

    if (card->mlx5 || !wish)
        return pages || card->paging == WEFT_IB_PAGE_NONE;
    if (!pages || weft_mlx5_check_paging(card))
        return wish == WEFT_AUTO;
    card->paging = wish == WEFT_AUTO ? WEFT_IB_PAGE_PAST_LIMIT : WEFT_IB_PAGE_ALL;
    return true;
}

static const char *obstacle(const weft_ib_port_t *port)
{
    if (port->card->confidential || port->card->shared.pd)
        return "the card reaches only shared memory, where libmlx5 makes no DC queues";
    if (!weft_dc_is_offered(port))
        return "the card has no DC";
    if (!reaches_all_regions(port->card))
        return "on-demand paging is asked for, and DC lacks it (set WEFT_MLX5_ODP=off)";
    return NULL;
}

static int adopt_device(weft_tl_device_t *device)
{
    const weft_ib_port_t *port = device->data;
    int status = weft_mlx5_check_device(device);
    const char *why =
        status ? "it needs a ConnectX card, on a processor that rc_mlx5 knows" : obstacle(port);

    if (why)
        return weft_fail(-EOPNOTSUPP,
                         "%s. So each peer takes a queue pair, of which the card and the "
                         "locked-memory limit allow about %u",
                         why, weft_rc_most_qps(port->card));
    status = weft_rc_adopt_device(device, true);
    device->max_inline = WEFT_DC_MAX_INLINE;
    device->scales = true;
    /* The target outlives each link, and a key its send: a late read would get a reused buffer. */
    device->rndv_min = 0;
    return status;
}

static int dc_probe(weft_tl_probe_t *probe)
{
    return weft_ib_probe(probe, adopt_device);
}

static int dc_open(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                   weft_tl_iface_t **iface)
{
    return weft_rc_open(&layer, worker, device, iface);
}

/* clang-format off */
static const weft_tl_setting_t settings[] = {
    {"WEFT_DC_INITIATORS", "32", {WEFT_VALUE_COUNT, "1", "256", NULL},
     "The send queues that a worker's dc_mlx5 endpoints share"},
    {0},
};
/* clang-format on */

__attribute__((visibility("default"))) const weft_tl_component_t weft_tl_component = {
    .abi = WEFT_TL_ABI,
    .rank = 45,
    .name = "dc_mlx5",
    .wire = "dc",
    .purpose = "chosen for a peer on the same RDMA network, once this worker or that peer has as "
               "many RC connections as WEFT_RC_BUDGET allows",
    .probe = dc_probe,
    .release = weft_ib_release,
    .open = dc_open,
    .settings = {weft_ib_settings, weft_rc_settings, weft_mlx5_paging_settings, settings},
};
