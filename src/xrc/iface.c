/* The xrc component: a layer on src/rc, with `qp_ops` of its own. */
#include <errno.h>
#include <stdlib.h>

#include "xrc/xrc.h"

/* It bounds what a busy worker keeps for one link, and is still a send queue's usual depth. */
enum { MAX_AUTO_WINDOW = 64 };

static int xrc_progress(weft_tl_iface_t *tl)
{
    weft_rc_iface_t *rc = weft_rc_iface(tl);
    weft_xrc_iface_t *iface = weft_xrc_iface(rc);
    int received, sent;

    /* Ahead of the task, so that a handler finds its link joined. */
    if (__atomic_load_n(&iface->has_news, __ATOMIC_RELAXED))
        weft_xrc_take_news(iface);
    received = weft_xrc_receive(iface);
    sent = weft_verbs_poll_sends(&iface->verbs);
    for (int i = 0; i < sent; i++)
        weft_xrc_complete(iface, &iface->verbs.tx[i]);
    return received + sent + (weft_list_empty(&rc->waking) ? 0 : weft_rc_wake(rc));
}

static void run(weft_task_t *task)
{
    weft_xrc_take_news(weft_container_of(task, weft_xrc_iface_t, task));
}

static int open_qps(weft_rc_iface_t *rc)
{
    weft_xrc_iface_t *iface = weft_xrc_iface(rc);
    int status;

    iface->entries = calloc(WEFT_RC_CQ_ROOM, sizeof(*iface->entries));
    if (!iface->entries)
        return weft_fail(-ENOMEM, "out of memory for an interface");
    iface->file = -1;
    weft_list_init(&iface->free_entries);
    weft_list_init(&iface->news);
    weft_hash_init(&iface->recv_qps);
    weft_hash_init(&iface->send_qps);
    weft_task_init(&iface->task, rc->tl.worker->queue, run);
    weft_xrc_overflow_init(iface);
    if (rc->address.window > MAX_AUTO_WINDOW &&
        weft_setting_number(weft_rc_env(rc), "WEFT_RC_WINDOW") == WEFT_AUTO)
        rc->address.window = MAX_AUTO_WINDOW;
    /* This queue may get a dead worker's number, and with it sends that bear that worker's
     * connection ids. */
    status = weft_random(&rc->next_conn_id, sizeof(rc->next_conn_id));
    return status ? status : weft_xrc_domain_open(iface);
}

static void stop_qps(weft_rc_iface_t *rc)
{
    if (weft_xrc_iface(rc)->entries)
        weft_xrc_overflow_end(weft_xrc_iface(rc));
}

static void close_qps(weft_rc_iface_t *rc)
{
    weft_xrc_iface_t *iface = weft_xrc_iface(rc);

    if (!iface->entries)
        return;
    weft_task_cancel(&iface->task);
    weft_hash_free(&iface->recv_qps);
    weft_xrc_domain_close(iface);
    weft_hash_free(&iface->send_qps);
    free(iface->entries);
}

static const weft_rc_qp_ops_t send_qps = {
    .open = open_qps,
    .stop = stop_qps,
    .close = close_qps,
    .create = weft_xrc_create,
    .connect = weft_xrc_connect,
    .drain = weft_xrc_drain,
    .destroy = weft_xrc_destroy,
    .has_room = weft_xrc_has_room,
    .join = weft_xrc_join,
    .joined = weft_xrc_joined,
};

static const weft_rc_layer_t layer = {
    .qp_ops = &send_qps,
    .iface_size = sizeof(weft_xrc_iface_t),
    .link_size = sizeof(weft_xrc_link_t),
    .max_units = 1,
    .send = weft_rc_send,
    .progress = xrc_progress,
    .create_cq = weft_verbs_create_cq,
    .start = weft_xrc_start,
    .post = weft_xrc_post,
    .arm = weft_xrc_arm,
};

static int adopt_device(weft_tl_device_t *device)
{
    int status;

    if (!(((weft_ib_port_t *)device->data)->card->attr.device_cap_flags & IBV_DEVICE_XRC))
        return weft_fail(-EOPNOTSUPP, "the card lacks XRC; rc_verbs serves it");
    status = weft_rc_adopt_device(device, false);
    /* A receive QP outlives each link, and a key its send: a late read would get a reused buffer.
     */
    device->rndv_min = 0;
    return status;
}

static int xrc_probe(weft_tl_probe_t *probe)
{
    return weft_ib_probe(probe, adopt_device);
}

static int xrc_open(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                    weft_tl_iface_t **iface)
{
    return weft_rc_open(&layer, worker, device, iface);
}

/* clang-format off */
static const weft_tl_setting_t settings[] = {
    {"WEFT_XRC_FILE", "", {WEFT_VALUE_TEXT, NULL, NULL, NULL},
     "The file by which a host's processes share an XRC domain; empty for one for each user"},
    {0},
};
/* clang-format on */

__attribute__((visibility("default"))) const weft_tl_component_t weft_tl_component = {
    .abi = WEFT_TL_ABI,
    .rank = 50,
    .name = "xrc",
    .wire = "xrc",
    .purpose = "chosen for a peer on the same RDMA network, if WEFT_TLS names it and no rc",
    .probe = xrc_probe,
    .release = weft_ib_release,
    .open = xrc_open,
    .settings = {weft_ib_settings, weft_rc_settings, settings},
};
