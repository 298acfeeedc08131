/* The rc_mlx5 component: its rings come from the firmware, or else from libmlx5. */
#include <errno.h>
#include <stdio.h>

#include "rc_mlx5/devx.h"

static int adopt(weft_rc_link_t *rc)
{
    weft_mlx5_sq_t *sq = &weft_mlx5_link(rc)->sq;
    int status = weft_mlx5_take_sq(weft_rc_iface(rc->tl.iface), rc->qp, sq);

    rc->depth = sq->mask + 1;
    return status;
}

static const weft_rc_layer_t dv_layer = {
    .qp_ops = &weft_rc_own_qps,
    .iface_size = sizeof(weft_mlx5_iface_t),
    .link_size = sizeof(weft_mlx5_link_t),
    .max_units = WEFT_MLX5_MAX_BLOCKS,
    .send = weft_mlx5_send,
    .progress = weft_mlx5_progress,
    .create_cq = weft_mlx5_create_cq,
    .start = weft_mlx5_start,
    .adopt = adopt,
    .post = weft_mlx5_post,
    .sendv = weft_mlx5_sendv,
    .recall = weft_mlx5_recall,
    .arm = weft_mlx5_arm,
};

static const weft_rc_layer_t devx_layer = {
    .qp_ops = &weft_mlx5_devx_qps,
    .iface_size = sizeof(weft_mlx5_devx_iface_t),
    .link_size = sizeof(weft_mlx5_devx_link_t),
    .max_units = WEFT_MLX5_MAX_BLOCKS,
    .send = weft_mlx5_send,
    .progress = weft_mlx5_progress,
    .post = weft_mlx5_post,
    .sendv = weft_mlx5_sendv,
    .recall = weft_mlx5_recall,
    .arm = weft_mlx5_devx_arm,
};

/* What the ports of one probe came to. A probe runs on the thread that opens the context. */
static _Thread_local struct {
    bool usable;
    const char *disobedient; /* the refusal of a card that lacks a feature which is `on` */
} found;

static int adopt_device(weft_tl_device_t *device)
{
    weft_ib_card_t *ib = ((weft_ib_port_t *)device->data)->card;
    weft_mlx5_card_t *card;
    int status = weft_mlx5_check_device(device);

    if (status)
        return status;
    status = weft_mlx5_card_get(ib, &card);
    if (status)
        return status;
    device->features = card->report;
    if (card->disobeys)
        found.disobedient = card->refusal;
    if (card->refusal[0])
        return weft_fail(-EOPNOTSUPP, "%s", card->refusal);
    status = weft_rc_adopt_device(device, true);
    found.usable |= !status;
    return status;
}

/* A feature that is `on` rules out the cards that lack it. If none is left, the context fails. */
static int mlx5_probe(weft_tl_probe_t *probe)
{
    const char *insistent = weft_mlx5_insistent_setting(probe->env);
    int status;

    found.usable = false;
    found.disobedient = NULL;
    status = weft_ib_probe(probe, adopt_device);
    if (!insistent || found.usable)
        return status;
    if (found.disobedient)
        snprintf(probe->refusal, sizeof(probe->refusal), "%s", found.disobedient);
    else if (status || !probe->wanted_count)
        snprintf(probe->refusal, sizeof(probe->refusal),
                 "%s=on cannot be met: no ConnectX card has an active port (try auto)", insistent);
    return status;
}

static int open_devx(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                     weft_tl_iface_t **result)
{
    weft_tl_iface_t *iface;
    int status = weft_rc_open(&devx_layer, worker, device, &iface);

    if (status)
        return status;
    status = weft_mlx5_devx_prepare(weft_mlx5_devx_iface(iface));
    if (status)
        iface->ops->destroy(iface);
    else
        *result = iface;
    return status;
}

/* No capability tells that a virtual function or a kernel will refuse a queue or its events. */
static int mlx5_open(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                     weft_tl_iface_t **iface)
{
    const weft_mlx5_card_t *card = weft_mlx5_card_of(device);
    bool needs_devx = card->insisted & (WEFT_MLX5_DEVX | WEFT_MLX5_NO_DBR | WEFT_MLX5_ASYNC) ||
                      card->features & WEFT_MLX5_CONFIDENTIAL;

    if (card->features & WEFT_MLX5_DEVX) {
        int status = open_devx(worker, device, iface);

        if (!status || status == -ENOMEM || needs_devx)
            return status;
        weft_log(WEFT_LOG_INFO, "%s; this worker takes the queues of verbs", weft_last_error());
    }
    return weft_rc_open(&dv_layer, worker, device, iface);
}

__attribute__((visibility("default"))) const weft_tl_component_t weft_tl_component = {
    .abi = WEFT_TL_ABI,
    .rank = 30,
    .name = "rc_mlx5",
    .wire = "rc",
    .purpose = "chosen for a peer on the same RDMA network",
    .probe = mlx5_probe,
    .release = weft_ib_release,
    .open = mlx5_open,
    .extension = &weft_mlx5_calls,
    .settings = {weft_ib_settings, weft_rc_settings, weft_mlx5_settings, weft_mlx5_paging_settings},
};
